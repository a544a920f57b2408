"""Edits that wrap a model: a router reads each prompt, and says what the model reads in its place and by which route.

A route is a number, such as that of a codebook's entry. A token on a route carries it in its high bits, so packed rows
share a token only where their routes agree too. The tokens on a route pass through the model's branches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

ROUTE = 2**32


def on_route(tokens: Sequence[int], route: int | None) -> list[int]:
    return list(tokens) if route is None else [token + (route + 1) * ROUTE for token in tokens]


def routes_of(tokens: Tensor) -> Tensor:
    """Flattened, with -1 for a token on none."""
    return tokens.flatten() // ROUTE - 1


@dataclass(frozen=True)
class Routed:
    """A prompt as the model is to read it."""

    prompt: list[int]
    held: int | None = None  # the route of the tokens that follow, whether they are given or generated
    prefix: tuple[int, ...] = ()  # goes in front. Prompts with one prefix share its attention cache
    delegated: bool = False  # whether the model's delegate reads it instead

    @classmethod
    def whole(cls, prompt: list[int], route: int | None) -> Self:
        return cls(on_route(prompt, route), route)

    @classmethod
    def at_end(cls, prompt: list[int], route: int | None, held: int | None = None) -> Self:
        return cls(prompt[:-1] + on_route(prompt[-1:], route), held)

    def inputs(self, answer: list[int]) -> list[int]:
        """The tokens to feed after the prefix. The last len(answer) of them predict the answer."""
        return self.prompt + on_route(answer[:-1], self.held)


# Prompts, and the most tokens that each may take with its prefix. A router is never shown an answer.
Router = Callable[[Sequence[list[int]], Sequence[int]], list[Routed]]

# A linear map's inputs (n, d_in) and outputs (n, d_out) in float32, and the tokens' routes (n,) -> its new outputs
Branch = Callable[[Tensor, Tensor, Tensor], Tensor]


def take_branch(branch: Branch, routes: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
    """`routes` has one entry for each token, -1 for those on none, whose outputs stay exactly as they are."""
    routes, flat = routes.to(outputs.device), outputs.flatten(0, -2)
    [routed] = (routes >= 0).nonzero(as_tuple=True)
    if not len(routed):
        return outputs
    changed = branch(inputs.flatten(0, -2)[routed].float(), flat[routed].float(), routes[routed])
    return flat.index_put((routed,), changed.to(flat)).view_as(outputs)
