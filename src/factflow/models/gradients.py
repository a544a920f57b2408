"""Each example's gradient for a linear map as two thin factors, and changes in that form tried on a batch.

A map's gradient is Σ g uᵀ over the tokens, with u its input and g the gradient of its output. So no d_out × d_in
matrix is ever built, and every example of a batch can have a change of its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from factflow.models.base import Reader, answer_losses
from factflow.models.tokens import Example

# By the map's name: left (examples, rank, d_out) and right (examples, rank, d_in). An example's matrix is leftᵀ right.
Factors = dict[str, tuple[Tensor, Tensor]]


@torch.enable_grad()
def gradient_factors(
    linears: Mapping[str, nn.Module], read: Reader, examples: Sequence[Example]
) -> tuple[Tensor, Factors]:
    """Each answer's mean negative log-likelihood, and its gradients, detached. A token that adds nothing is zero."""
    inputs, zeros = {}, {}

    def watch(name: str, _: Any, given: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
        inputs[name], zeros[name] = given[0].detach(), torch.zeros_like(outputs, requires_grad=True)
        return outputs + zeros[name]

    with ExitStack() as hooks:
        for name, linear in linears.items():
            hooks.enter_context(linear.register_forward_hook(partial(watch, name)))
        losses = answer_losses(read(examples), examples)
    factors = {}
    for name, gradient in zip(zeros, torch.autograd.grad(losses.sum(), list(zeros.values())), strict=True):
        left, right = (_by_example(each, len(examples)).to(losses) for each in (gradient, inputs[name]))
        counts = left.any(-1, keepdim=True) & right.any(-1, keepdim=True)
        used = counts.any(0)[:, 0]
        factors[name] = (left * counts)[:, used], (right * counts)[:, used]
    return losses.detach(), factors


@contextmanager
def adding(terms: Mapping[nn.Module, Callable[[Tensor], Tensor]]) -> Iterator[None]:
    """Each linear map's output gains its term, a function of its inputs. So a change can be trained beside a weight."""

    def add(linear: nn.Module, given: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
        return outputs + terms[linear](given[0].float()).reshape(outputs.shape).to(outputs)

    with ExitStack() as hooks:
        for linear in terms:
            hooks.enter_context(linear.register_forward_hook(add))
        yield


def trying(linears: Mapping[str, nn.Module], changes: Factors) -> AbstractContextManager[None]:
    """With n changes, the first n-th of a batch's examples is read with the first, and so on."""

    def term(left: Tensor, right: Tensor, inputs: Tensor) -> Tensor:
        return _by_example(inputs, len(left)).to(right) @ right.mT @ left

    return adding({linear: partial(term, *changes[name]) for name, linear in linears.items()})


def _by_example(values: Tensor, count: int) -> Tensor:
    return values.reshape(count, -1, values.shape[-1])
