"""A decoder from transformers, run in whole or in part on packed rows, and changed in place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel, PreTrainedTokenizerBase

from factflow.models.base import Model
from factflow.models.layout import find_layout
from factflow.models.packing import Pack, Places, bundles, pack_bundles
from factflow.models.products import product
from factflow.models.routing import ROUTE, Branch, Routed, take_branch
from factflow.models.tokens import Tokens

R = TypeVar("R")


class _Enough(Exception):
    """Ends a forward pass once the wanted activations are in hand."""


class LanguageModel(Model):
    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        precision: str | None = None,
        prompt_format: str = "plain",
    ) -> None:
        super().__init__(network, precision)
        self.layout = find_layout(network)
        self.tokens = Tokens(tokenizer, self.shape.context, prompt_format)
        self._logit_cap: float | None = getattr(network.config, "final_logit_softcapping", None)
        self.branches: dict[nn.Module, Branch] = {}
        self.stand_in: LanguageModel | None = None  # answers the prompts that a router hands over

    @contextmanager
    def branching(self, branches: dict[nn.Module, Branch]) -> Iterator[None]:
        """Run with these branches in the place of the model's own, as when they are being trained."""
        before, self.branches = self.branches, branches
        try:
            yield
        finally:
            self.branches = before

    def route(self, prompts: Sequence[list[int]], following: Sequence[int]) -> list[Routed]:
        """How to read each prompt, leaving room for the tokens that are fed after it."""
        if self.router is None or not prompts:
            return [Routed(prompt) for prompt in prompts]
        return self.router(prompts, [self.shape.context - count for count in following])

    def by_reader(self, prompts: Sequence[Routed]) -> dict[tuple["LanguageModel", tuple[int, ...]], list[int]]:
        """The numbers of the prompts that each model reads after each lead."""
        groups: dict[tuple[LanguageModel, tuple[int, ...]], list[int]] = {}
        for number, prompt in enumerate(prompts):
            reader = self.stand_in if prompt.handed_over and self.stand_in else self
            groups.setdefault((reader, prompt.lead), []).append(number)
        return groups

    @contextmanager
    def short_sequences(self) -> Iterator[None]:
        """For backward passes over a few dozen tokens, where the CPU's fused attention is slower than the plain one."""
        before = self.network.config._attn_implementation
        self.network.set_attn_implementation("eager" if self.device.type == "cpu" else before)
        try:
            yield
        finally:
            self.network.set_attn_implementation(before)

    def map_rows(
        self, work: Callable[[Pack, Places], R], rows: Sequence[list[int]], kept_floats: int = 0
    ) -> Iterator[R]:
        """Pack any number of rows into batches that fit, given how many floats `work` keeps for each token."""
        per_token = 4 * (self.shape.block_floats + kept_floats)
        for _, result in self.budget.map(
            lambda batch: work(*pack_bundles(batch, self.device)), bundles(rows), len, per_token
        ):
            yield result

    def run(self, pack: Pack, read: Tensor, past: Cache | None = None) -> Tensor:
        """What the output head takes, at the distinct places `read` of the flattened pack: (read, d)."""
        shapes = []  # nothing attends to the last MLP's output, so it runs on those places alone

        def narrow(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            shapes.append(inputs[0].shape[:-1])
            return inputs[0].flatten(0, -2)[read.to(inputs[0].device)]

        def spread(_: Any, __: Any, output: Tensor) -> Tensor:
            whole = output.new_zeros(pack.tokens.numel(), output.shape[-1])
            whole[read.to(output.device)] = output
            return whole.view(*shapes.pop(), -1)

        with self.layout.last_mlp.register_forward_pre_hook(narrow), self.layout.last_mlp.register_forward_hook(spread):
            return self._forward(pack, past, read).to(self.device).flatten(0, 1)[read]

    def _forward(self, pack: Pack, past: Cache | None = None, read: Tensor | None = None) -> Tensor:
        def branch(module: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
            routes = pack.tokens.flatten() // ROUTE - 1
            narrowed = read is not None and module in self.layout.last_mlp.modules()
            return take_branch(self.branches[module], routes[read] if narrowed else routes, inputs[0], outputs)

        mask = torch.zeros_like(pack.visible, dtype=self.dtype).masked_fill_(~pack.visible, torch.finfo(self.dtype).min)
        with ExitStack() as hooks:
            for module in self.branches:
                hooks.enter_context(module.register_forward_hook(branch, prepend=True))
            return self.network.base_model(
                input_ids=(pack.tokens % ROUTE).contiguous(),
                position_ids=pack.positions,
                attention_mask=mask[:, None],
                cache=past,
                use_cache=past is not None,
            ).last_hidden_state

    def run_after(self, layer: int, hidden: Tensor, pack: Pack, read: Tensor, past: Cache | None = None) -> Tensor:
        """`run`, given the output of block `layer`. That block and those before it hand it on and compute nothing."""
        output = self.layout.as_block_output(hidden)
        with ExitStack() as skipped:
            for block in self.layout.blocks[: layer + 1]:
                skipped.callback(setattr, block, "forward", block.forward)
                block.forward = lambda *_, **__: output
            return self.run(pack, read, past)

    def block_output(self, layer: int, pack: Pack, past: Cache | None = None) -> Tensor:
        """(batch, length, d). No later block runs."""
        found: list[Tensor] = []

        def keep(_: Any, __: Any, output: Any) -> None:
            found.append(output[0] if isinstance(output, tuple) else output)
            raise _Enough

        with self.layout.blocks[layer].register_forward_hook(keep), suppress(_Enough):
            self._forward(pack, past)
        return found[0].to(self.device)

    def around(self, linear: nn.Module, pack: Pack) -> tuple[Tensor, ...]:
        """A linear map's inputs and outputs in float32, each (batch, length, size). The pass ends there."""
        found: list[Tensor] = []

        def keep(_: Any, inputs: tuple[Tensor, ...], outputs: Tensor) -> None:
            found.extend((inputs[0], outputs))
            raise _Enough

        with linear.register_forward_hook(keep), suppress(_Enough):
            self._forward(pack)
        return tuple(each.reshape(*pack.tokens.shape, -1).to(self.device, torch.float32) for each in found)

    def keys(self, layers: Sequence[int], pack: Pack, past: Cache | None = None) -> dict[int, Tensor]:
        """Per layer, the input of the MLP's output matrix: (batch, length, d_in). The pass ends at the last of them."""
        found: dict[int, Tensor] = {}

        def keep(layer: int, _: Any, inputs: tuple[Tensor, ...]) -> None:
            found[layer] = inputs[0].reshape(*pack.tokens.shape, -1).to(self.device)
            if layer == max(layers):
                raise _Enough

        with ExitStack() as hooks, suppress(_Enough):
            for layer in layers:
                hooks.enter_context(self.layout.linear(layer).register_forward_pre_hook(partial(keep, layer)))
            self._forward(pack, past)
        return found

    def logits(self, hidden: Tensor) -> Tensor:
        """The output head, in float32."""
        logits = product(hidden.float(), *self._head)
        return logits if self._logit_cap is None else self._logit_cap * torch.tanh(logits / self._logit_cap)

    def fast_logits(self, hidden: Tensor) -> Tensor:
        """`logits` less a constant per token, in bfloat16 if the model is `mixed`."""
        if not self.mixed or self._logit_cap is not None:  # a cap does not commute with the shift
            return self.logits(hidden)
        return product(hidden.bfloat16(), *self._centred_head).float()

    @cached_property
    def _head(self) -> tuple[Tensor, ...]:
        head = self.network.get_output_embeddings()
        return tuple(part.to(self.device, torch.float32) for part in (head.weight, head.bias) if part is not None)

    @cached_property
    def _centred_head(self) -> tuple[Tensor, ...]:
        # GPT-2's logits share an offset of about 100, beside which bfloat16 cannot tell them apart.
        return tuple((part - part.mean(0)).bfloat16() for part in self._head)

    def undo(self) -> None:
        super().undo()
        self.branches, self.stand_in = {}, None
