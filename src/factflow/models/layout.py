"""Where a network keeps its blocks and their MLP output matrices, found from its structure and not its name."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from factflow.errors import FactflowError
from factflow.models.products import LINEAR, matrix_of


@dataclass(frozen=True)
class Layout:
    blocks: list[nn.Module]
    projections: list[Any]  # per block, the MLP's output module
    names: list[str]  # of the projections' weights, as in the checkpoint
    last_mlp: nn.Module  # or its projection alone, where the MLP is no module of its own
    extras: int | None  # how many values a block returns after its hidden states; None if it returns no tuple

    def matrix(self, layer: int) -> Tensor:
        """A view of the layer's weight as (d_out, d_in)."""
        return matrix_of(self.projections[layer])

    def as_block_output(self, hidden: Tensor) -> Any:
        return hidden if self.extras is None else (hidden, *[None] * self.extras)


def find_layout(network: PreTrainedModel) -> Layout:
    """The blocks are the list as long as the model is deep. A block's projection is its last linear map."""
    depth = network.config.num_hidden_layers
    lists = [module for module in network.modules() if isinstance(module, nn.ModuleList) and len(module) == depth]
    if not lists or any(weight.ndim > 2 for weight in lists[0].parameters()):
        raise FactflowError("the model is not a stack of blocks with one dense MLP each. Choose a dense decoder model.")
    blocks = list(lists[0])

    last_called: dict[int, nn.Module] = {}
    outputs: list[Any] = []
    with ExitStack() as hooks, torch.no_grad():
        hooks.enter_context(blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output)))
        for layer, block in enumerate(blocks):

            def note(module: nn.Module, _: Any, layer: int = layer) -> None:
                last_called[layer] = module

            for module in block.modules():
                if isinstance(module, LINEAR):
                    hooks.enter_context(module.register_forward_pre_hook(note))
        network.base_model(input_ids=torch.zeros(1, 1, dtype=torch.long, device=network.device), use_cache=False)

    projections = [last_called[layer] for layer in range(depth)]
    names = {module: f"{name}.weight" for name, module in network.named_modules()}
    extras = len(outputs[0]) - 1 if isinstance(outputs[0], tuple) else None
    last_mlp = next(child for child in blocks[-1].children() if projections[-1] in child.modules())
    return Layout(blocks, projections, [names[module] for module in projections], last_mlp, extras)
