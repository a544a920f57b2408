"""The matrix products of frozen linear maps, in which nearly all the time goes.

A product runs in its input's type, or in bfloat16 under autocast, whatever type the weight is stored in. So a 16-bit
checkpoint stays 16-bit in memory while a search over it runs in float32.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from factflow.models.device import has_avx512, has_bfloat16

LINEAR = (nn.Linear, Conv1D)
VOCABULARY_SIZED = 2**14


def matrix_of(module: Any) -> Tensor:
    """A linear map's weight as (d_out, d_in). Conv1D stores the transpose. It is a view, except for experts."""
    if module.weight.ndim == 3:
        return module.view.flatten(1)
    return module.weight.detach().T if isinstance(module, Conv1D) else module.weight.detach()


def multiply(inputs: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """inputs @ matrixᵀ + bias in the inputs' type. For a gradient, use `product`."""
    dtype = inputs.dtype
    if inputs.is_cpu and not (dtype == torch.bfloat16 and has_bfloat16(inputs.device)):
        inputs = inputs.float()  # emulated 16-bit products take many times as long, and also sum in float32
    matrix, bias = matrix.to(inputs.dtype), None if bias is None else bias.to(inputs.dtype)
    if inputs.is_cpu and _suits_onednn(matrix):
        return torch.ops.mkldnn._linear_pointwise(inputs, matrix, bias, "none", [], "").to(dtype)
    return nn.functional.linear(inputs, matrix, bias).to(dtype)


def _suits_onednn(matrix: Tensor) -> bool:
    """Whether to call the kernel that torch.compile uses. Eager float32 goes to MKL, which on AMD is a third slower.

    But with no AVX-512, MKL is up to 1.8 times as fast on a block's matrices. On the head it is not, and there its sums
    over the vocabulary lose two digits if a batch has very few rows.
    """
    return torch.backends.mkldnn.is_available() and (has_avx512() or max(matrix.shape) > VOCABULARY_SIZED)


class _Product(torch.autograd.Function):
    """Keeps for the backward pass only the stored weight, and no converted copy of it."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.matrix = matrix
        return multiply(inputs, matrix, bias).detach()  # or it would be a view, which no model could add to in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return multiply(gradient, context.matrix.T), None, None


def product(inputs: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`multiply`, with a gradient for the inputs."""
    if inputs.is_cuda and inputs.dtype == matrix.dtype:  # torch's gradient serves, and a GPU would wait for Python's
        return multiply(inputs, matrix, bias)
    return _Product.apply(inputs, matrix, bias)


class FastForward:
    """Stands in for a linear module's `forward`."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.narrowed: tuple[int, Tensor] | None = None  # the weight's version, and its copy in bfloat16

    def __call__(self, inputs: Tensor) -> Tensor:
        module, matrix = self.module, matrix_of(self.module)
        if module.weight.requires_grad:
            return type(module).forward(module, inputs)
        if torch.is_autocast_enabled(inputs.device.type):
            inputs = inputs.bfloat16()
            if matrix.dtype == torch.float32:
                if self.narrowed is None or self.narrowed[0] != matrix._version:
                    self.narrowed = matrix._version, matrix.bfloat16()
                matrix = self.narrowed[1]
        return product(inputs, matrix, module.bias)
