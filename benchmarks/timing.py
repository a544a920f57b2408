"""Clocks, the machine's matrix-product rate, and a count of the products that factflow runs."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import torch

from factflow.models import products
from factflow.statistics import covariance


@dataclass
class Cost:
    seconds: float = 0
    flops: int = 0  # of linear maps and the covariance, padding included; not attention, solves or a GPU's gradients

    def share_of(self, rate):
        return f"{self.flops / self.seconds / rate:.0%}"


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def measured():
    cost, multiply = Cost(), products.multiply

    def counting(inputs, matrix, bias=None):
        cost.flops += 2 * inputs.numel() * len(matrix)
        return multiply(inputs, matrix, bias)

    with patch.object(products, "multiply", counting), patch.object(covariance, "multiply", counting):
        started = now()
        yield cost
        cost.seconds = now() - started


def product_rate(device, dtype):
    """Operations a second on large matrices: the faster of torch's default kernel and ours, each over a second."""
    size = 8192 if device.type == "cuda" else 2048
    left, right = torch.randn(2, size, size, device=device).to(dtype)
    rates = []
    for multiply in (torch.nn.functional.linear, products.multiply):
        multiply(left, right)
        started, count = now(), 0
        while now() - started < 1:
            multiply(left, right)
            count += 1
        rates.append(count * 2 * size**3 / (now() - started))
    return max(rates)


def report(name, figure):
    print(f"{name:<58}{figure}", flush=True)
