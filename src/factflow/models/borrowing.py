"""Work on a network that belongs to the caller, and hand it back with nothing changed but the edited weights."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.models.base import Model
from factflow.models.loading import adopt


@contextmanager
def borrowed(
    network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, prompt_format: str, system_prompt: str | None = None
) -> Iterator[Model]:
    """After an error or an interrupt the weights too are as they were. The caller's torch modes do not matter."""
    with ExitStack() as always, ExitStack() as on_error:
        always.enter_context(torch.inference_mode(False))
        always.enter_context(torch.enable_grad())
        always.enter_context(torch.autocast(network.device.type, enabled=False))
        products = torch.backends.cuda.matmul
        always.callback(setattr, products, "fp32_precision", products.fp32_precision)
        products.fp32_precision = "ieee"  # the caller may have chosen TF32
        for part in [*network.modules(), network.config]:  # with their kernels, hooks, buffers and training mode
            for table in [vars(part), *(value for value in vars(part).values() if isinstance(value, dict))]:
                always.callback(_refill, table, table.copy())
        for weight in network.parameters():
            always.callback(setattr, weight, "requires_grad", weight.requires_grad)
            always.callback(setattr, weight, "grad", weight.grad)
            on_error.callback(setattr, weight, "data", weight.data)
            weight.grad = None

        model = adopt(network, tokenizer, network.device, "mixed", prompt_format, system_prompt)
        on_error.callback(model.undo)
        yield model
        model.narrow()
        on_error.pop_all()


def _refill(table: dict[Any, Any], content: dict[Any, Any]) -> None:
    """In place, since the handle of a user's hook refers to its table."""
    table.clear()
    table.update(content)
