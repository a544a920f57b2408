"""The hardware that a model runs on."""

import resource
import sys
from functools import cache

import torch

from factflow.common.errors import FactflowError, first_line


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise FactflowError(
            f"device is '{name}', but must be auto, cpu or cuda. CUDA_VISIBLE_DEVICES chooses among GPUs, and Apple's "
            "MPS is not supported."
        )
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    try:
        torch.cuda.init()  # unlike `is_available`, it says why not
    except (AssertionError, RuntimeError) as error:
        raise FactflowError(
            f"PyTorch finds no GPU that it can use: {first_line(error)}. Install a build of torch that suits the GPU "
            "and its driver, or set device to 'cpu'."
        ) from error
    return torch.device("cuda")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda: {torch.cuda.get_device_name(device)}"
    return f"cpu: {torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"


def peak_memory_mb(device: torch.device) -> float:
    """The most that this process has held on the device so far."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
