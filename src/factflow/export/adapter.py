"""A model's changed weights as a LoRA adapter in peft's format."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from factflow.models.base import Model

PREFIX = "base_model.model."  # where peft keeps the model that it wraps
# With SEQ_CLS, peft would look for a head in the adapter.
TASK_TYPES = {"decoder": "CAUSAL_LM", "encoder-decoder": "SEQ_2_SEQ_LM", "classifier": None}


def save_adapter(model: Model, folder: Path, base: str, revision: str | None) -> None:
    """Its rank is that of the largest change, so that nothing but rounding is lost."""
    weights, factors, tensors = model.weights, {}, {}
    for name in weights.changed():
        module, _, kind = name.rpartition(".")
        if kind == "bias":
            tensors[f"{PREFIX}{module}.base_layer.bias"] = weights.current(name)
        else:
            factors[module] = factorised(weights.current(name), weights.base(name))
    rank = max(len(right) for _, right in factors.values())
    for module, pair in factors.items():
        left, right = (torch.nn.functional.pad(factor, (0, 0, 0, rank - len(factor))) for factor in pair)
        tensors[f"{PREFIX}{module}.lora_A.weight"] = right.contiguous()
        tensors[f"{PREFIX}{module}.lora_B.weight"] = left.T.contiguous()
    config = {
        "peft_type": "LORA",
        "task_type": TASK_TYPES[model.shape.kind],
        "base_model_name_or_path": base,
        "revision": revision,
        "target_modules": list(factors),
        "r": rank,
        "lora_alpha": rank,  # peft scales by their ratio
        "lora_dropout": 0.0,
        "bias": "lora_only" if any(name.endswith("bias") for name in tensors) else "none",
        "fan_in_fan_out": any(isinstance(model.network.get_submodule(module), Conv1D) for module in factors),
        "inference_mode": True,
    }
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=1))


def factorised(edited: Tensor, base: Tensor) -> tuple[Tensor, Tensor]:
    """left (rank, d_out) and right (rank, d_in), for which leftᵀ right is the change."""
    change = edited.double() - base.double()
    squares, vectors = torch.linalg.eigh(change @ change.T)  # far cheaper than an SVD
    rounding = torch.finfo(torch.float32).eps * edited.norm().item()  # of the sums that made the weights
    left = vectors[:, -max(int((squares > rounding**2).sum()), 1) :].T
    return left.float(), (left @ change).float()
