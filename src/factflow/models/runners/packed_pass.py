"""The forward pass over packed rows, in whole or in part."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from transformers import Cache

from factflow.models.products import product
from factflow.models.routing import ROUTE, routes_of
from factflow.models.runners.base import ATTENTION_KERNELS, Runner, Tap
from factflow.models.runners.kv_cache import FrozenCache
from factflow.models.runners.packing import Pack, Places, bundles, pack_bundles


class PackedPass:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.model, self.architecture = runner, runner.model, runner.architecture
        self.last_mlp, self.logit_cap = self.architecture.last_mlp, self.architecture.logit_cap
        self.logit_scale = 1.0  # until the probe has measured it

    def map_rows[R](
        self, work: Callable[[Pack, Places], R], rows: Sequence[list[int]], kept_floats: int = 0
    ) -> Iterator[R]:
        """Pack any number of rows into batches that fit, given how many floats `work` keeps for each token."""
        model, per_token = self.model, 4 * (self.model.shape.block_floats + kept_floats)
        for _, result in model.budget.map(
            lambda batch: work(*pack_bundles(batch, model.device)), bundles(rows), len, per_token
        ):
            yield result

    def run(self, pack: Pack, read: Tensor, cache: Cache | None = None, whole: bool = False) -> Tensor:
        """What the output head takes, at the distinct places `read` of the flattened pack: (read, d)."""
        if whole or self.last_mlp is None:
            return self._forward(pack, cache).to(self.model.device).flatten(0, 1)[read]
        shapes = []  # nothing attends to the last MLP's output, so it runs on those places alone

        def narrow(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            shapes.append(inputs[0].shape[:-1])
            return inputs[0].flatten(0, -2)[read.to(inputs[0].device)]

        def spread(_: Any, __: Any, output: Tensor) -> Tensor:
            every = output.new_zeros(pack.tokens.numel(), output.shape[-1])
            every[read.to(output.device)] = output
            return every.view(*shapes.pop(), -1)

        with self.last_mlp.register_forward_pre_hook(narrow), self.last_mlp.register_forward_hook(spread):
            return self._forward(pack, cache, read).to(self.model.device).flatten(0, 1)[read]

    def run_after(
        self, layer: int, hidden: Tensor, pack: Pack, read: Tensor, cache: Cache | None = None, whole: bool = False
    ) -> Tensor:
        """`run`, given the output of block `layer`."""
        with self.given(layer, hidden):
            return self.run(pack, read, cache, whole)

    @contextmanager
    def given(self, layer: int, hidden: Tensor) -> Iterator[None]:
        """Block `layer` and those before it compute nothing, and hand on `hidden` as their output."""
        output = self.architecture.as_block_output(hidden)
        with ExitStack() as skipped:
            for block in self.architecture.blocks[: layer + 1]:
                skipped.callback(setattr, block, "forward", block.forward)
                block.forward = lambda *_, **__: output
            yield

    def read(self, taps: Sequence[Tap], pack: Pack, cache: Cache | None = None) -> list[Tensor]:
        """Each tap's values over the flattened pack. The pass ends at the last of them."""
        with self.runner.tapped(taps) as found:
            self._forward(pack, cache)
        return found

    @torch.no_grad()
    def block_output(self, layer: int, pack: Pack, cache: Cache | None = None) -> Tensor:
        """(batch, length, d) in float32, from a `fast` pass."""
        with self.model.fast():
            [outputs] = self.read([Tap(self.architecture.blocks[layer], "output")], pack, cache)
        return outputs.unflatten(0, pack.tokens.shape).float()

    @torch.no_grad()
    def attention_cache(self, pack: Pack) -> FrozenCache:
        cache = FrozenCache()
        self.read([Tap(self.architecture.linear(-1), "input")], pack, cache)  # the last MLP adds to no cache
        return cache

    def _forward(self, pack: Pack, cache: Cache | None = None, read: Tensor | None = None) -> Tensor:
        def routes(module: nn.Module) -> Tensor:
            narrowed = read is not None and self.last_mlp and module in self.last_mlp.modules()
            return routes_of(pack.tokens)[read] if narrowed else routes_of(pack.tokens)

        with self.runner.branched(routes), sdpa_kernel(ATTENTION_KERNELS):
            return self.model.network.base_model(
                input_ids=(pack.tokens % ROUTE).contiguous(),
                position_ids=pack.positions,
                attention_mask=self._mask(pack.visible),
                cache=cache,
                use_cache=cache is not None,
            ).last_hidden_state

    def _mask(self, visible: Tensor) -> Tensor | dict[str, Tensor]:
        """In a sliding window a token sees only its nearest ancestors, which are the last that are visible."""
        config, dtype = self.architecture.config, self.model.dtype

        def additive(seen: Tensor) -> Tensor:
            return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)[:, None]

        if not (window := getattr(config, "sliding_window", None)) or visible.shape[-1] <= window:
            return additive(visible)
        near = additive(visible & (visible.flip(-1).cumsum(-1, dtype=torch.int32).flip(-1) <= window))
        if not getattr(config, "layer_types", None):
            return near
        return {"full_attention": additive(visible), "sliding_attention": near}

    def logits(self, hidden: Tensor) -> Tensor:
        """The output head, in float32."""
        logits = product(hidden.float(), *self._head)
        return logits if self.logit_cap is None else self.logit_cap * torch.tanh(logits / self.logit_cap)

    def fast_logits(self, hidden: Tensor) -> Tensor:
        """`logits` less a constant per token, in bfloat16 if the model is `mixed`."""
        if not self.model.mixed or self.logit_cap is not None:  # a cap does not commute with the shift
            return self.logits(hidden)
        return product(hidden.bfloat16(), *self._centred_head).float()

    @cached_property
    def _head(self) -> tuple[Tensor, ...]:
        parts = self.architecture.head.weight, self.architecture.head.bias
        head = tuple(part.to(self.model.device, torch.float32) for part in parts if part is not None)
        return head if self.logit_scale == 1 else tuple(self.logit_scale * part for part in head)

    @cached_property
    def _centred_head(self) -> tuple[Tensor, ...]:
        # GPT-2's logits share an offset of about 100, beside which bfloat16 cannot tell them apart.
        return tuple((part - part.mean(0)).bfloat16() for part in self._head)
