"""Where a network keeps its blocks, its head and its editable matrices, found from its structure and not its name.

`Shape` is the other half: the sizes, which planning reads from the config alone.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import ACT2FN

from factflow.common.errors import FactflowError
from factflow.models.products import LINEAR, matrix_of
from factflow.models.shape import Shape

Matrices = Literal["block", "mlp", "mlp_output"]  # of a block: all its linear maps, those of its MLP, or the MLP's last
PROBE_TOKENS = 8  # some encoders pool several into one
ACTIVATION_KEYS = ("hidden_act", "hidden_activation", "activation_function")


@dataclass(frozen=True)
class Architecture:
    config: Any
    stacks: list[list[nn.Module]]  # of blocks: a decoder has one, and an encoder-decoder two
    mlps: dict[nn.Module, dict[str, Any]]  # by block, its MLP's `gate`, `up` and `down`. With no gate, `gate` is `up`
    head: Any
    paths: dict[nn.Module, str]  # every module's name in the checkpoint
    extras: int | None  # how many values a block returns after its hidden states; None if it returns no tuple

    @classmethod
    def of(cls, network: PreTrainedModel, shape: Shape) -> Self:
        """From a pass over a few tokens. The last linear map that a block calls is its MLP's `down`."""
        lists, paths = _outermost_lists(network), {module: name for name, module in network.named_modules()}
        called, outputs = _watch_a_pass(network, [block for blocks in lists for block in blocks])
        stacks = [list(blocks) for blocks in lists if all(len(called[block]) > 1 for block in blocks)]
        has_experts = shape.kind == "decoder" and any(
            weight.ndim > 2 for blocks in lists for weight in blocks.parameters()
        )
        if max(map(len, stacks), default=0) != shape.depth or has_experts:
            raise FactflowError(
                f"this {network.config.model_type} model is not a stack of blocks with one dense MLP each. "
                "Choose one such as GPT-2, Llama, BERT or T5."
            )
        mlps = {}
        for block in (block for stack in stacks for block in stack):
            *earlier, down = called[block]
            siblings = [each for each in earlier if paths[each].rpartition(".")[0] == paths[down].rpartition(".")[0]]
            ups = siblings or earlier[-1:]  # BERT keeps its two in modules of their own
            mlps[block] = {"gate": ups[0], "up": ups[-1], "down": down}
        head = network.get_output_embeddings() or _linears(network)[-1]
        extras = len(outputs[-1]) - 1 if isinstance(outputs[-1], tuple) else None
        return cls(network.config, stacks, mlps, head, paths, extras)

    def linears(self, block: nn.Module, which: Matrices) -> list[Any]:
        mlp = self.mlps[block]
        return {"block": _linears(block), "mlp": list(mlp.values()), "mlp_output": [mlp["down"]]}[which]

    # The rest is for decoders.

    @property
    def blocks(self) -> list[nn.Module]:
        return self.stacks[-1]

    def linear(self, layer: int, role: str = "down") -> Any:
        return self.mlps[self.blocks[layer]][role]

    def name(self, layer: int, role: str = "down") -> str:
        """Of the weight, as in the checkpoint."""
        return f"{self.paths[self.linear(layer, role)]}.weight"

    def matrix(self, layer: int, role: str = "down") -> Tensor:
        """A view of the weight as (d_out, d_in)."""
        return matrix_of(self.linear(layer, role))

    @property
    def last_mlp(self) -> nn.Module:
        """Or its `down` alone, where the MLP is no module of its own."""
        return next(child for child in self.blocks[-1].children() if self.linear(-1) in child.modules())

    @property
    def activation(self) -> Callable[[Tensor], Tensor]:
        """The MLP's."""
        if not (name := next(filter(None, (getattr(self.config, key, None) for key in ACTIVATION_KEYS)), None)):
            raise FactflowError(
                "this editor needs the MLP's activation, which the config does not name. Choose another."
            )
        return ACT2FN[name]

    @property
    def logit_cap(self) -> float | None:
        return getattr(self.config, "final_logit_softcapping", None)

    def as_block_output(self, hidden: Tensor) -> Any:
        return hidden if self.extras is None else (hidden, *[None] * self.extras)


def hidden_of(output: Any) -> Tensor:
    """From what a block returns."""
    return output[0] if isinstance(output, tuple) else output


@torch.no_grad()
def _watch_a_pass(network: PreTrainedModel, blocks: list[nn.Module]) -> tuple[dict[nn.Module, list[Any]], list[Any]]:
    """The linear maps that each block calls, in order, and what the blocks return."""
    called: dict[nn.Module, list[Any]] = defaultdict(list)
    outputs: list[Any] = []
    token = torch.ones(1, PROBE_TOKENS, dtype=torch.long, device=network.device)

    def note(block: nn.Module, linear: nn.Module, _: Any) -> None:
        called[block].append(linear)

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(lambda _, __, output: outputs.append(output)))
            for linear in _linears(block):
                hooks.enter_context(linear.register_forward_pre_hook(partial(note, block)))
        inputs = ["input_ids", "decoder_input_ids"] if network.config.is_encoder_decoder else ["input_ids"]
        network.base_model(**dict.fromkeys(inputs, token), attention_mask=torch.ones_like(token))
    return called, outputs


def _linears(module: nn.Module) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, LINEAR)]


def _outermost_lists(module: nn.Module) -> list[nn.ModuleList]:
    if isinstance(module, nn.ModuleList):
        return [module]
    return [found for child in module.children() for found in _outermost_lists(child)]
