"""Where a network keeps its blocks and their MLPs' matrices, found from its structure and not its name."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from factflow.common.errors import FactflowError
from factflow.models.products import LINEAR, matrix_of


@dataclass(frozen=True)
class Layout:
    blocks: list[nn.Module]
    mlps: list[dict[str, Any]]  # per block, the MLP's `gate`, `up` and `down` maps. With no gate, `gate` is `up`
    paths: dict[nn.Module, str]  # every module's name in the checkpoint
    last_mlp: nn.Module  # or its `down` alone, where the MLP is no module of its own
    extras: int | None  # how many values a block returns after its hidden states; None if it returns no tuple

    def linear(self, layer: int, role: str = "down") -> Any:
        return self.mlps[layer][role]

    def name(self, layer: int, role: str = "down") -> str:
        """Of the weight, as in the checkpoint."""
        return f"{self.paths[self.linear(layer, role)]}.weight"

    def matrix(self, layer: int, role: str = "down") -> Tensor:
        """A view of the weight as (d_out, d_in)."""
        return matrix_of(self.linear(layer, role))

    def linears(self, layer: int) -> list[Any]:
        """All the block's linear maps, of attention and MLP."""
        return [module for module in self.blocks[layer].modules() if isinstance(module, LINEAR)]

    def as_block_output(self, hidden: Tensor) -> Any:
        return hidden if self.extras is None else (hidden, *[None] * self.extras)


def find_layout(network: PreTrainedModel) -> Layout:
    """The blocks are the list as long as the model is deep. A block's last linear map is its MLP's `down`."""
    depth = network.config.num_hidden_layers
    lists = [module for module in network.modules() if isinstance(module, nn.ModuleList) and len(module) == depth]
    if not lists or any(weight.ndim > 2 for weight in lists[0].parameters()):
        raise FactflowError("the model is not a stack of blocks with one dense MLP each. Choose a dense decoder model.")
    blocks = list(lists[0])

    called: list[list[nn.Module]] = [[] for _ in blocks]
    outputs: list[Any] = []
    with ExitStack() as hooks, torch.no_grad():
        hooks.enter_context(blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output)))
        for layer, block in enumerate(blocks):

            def note(module: nn.Module, _: Any, layer: int = layer) -> None:
                called[layer].append(module)

            for module in block.modules():
                if isinstance(module, LINEAR):
                    hooks.enter_context(module.register_forward_pre_hook(note))
        network.base_model(input_ids=torch.zeros(1, 1, dtype=torch.long, device=network.device), use_cache=False)

    paths = {module: name for name, module in network.named_modules()}
    mlps = []
    for *earlier, down in called:
        siblings = [module for module in earlier if paths[module].rpartition(".")[0] == paths[down].rpartition(".")[0]]
        mlps.append({"gate": siblings[0], "up": siblings[-1], "down": down})
    extras = len(outputs[0]) - 1 if isinstance(outputs[0], tuple) else None
    last_mlp = next(child for child in blocks[-1].children() if mlps[-1]["down"] in child.modules())
    return Layout(blocks, mlps, paths, last_mlp, extras)
