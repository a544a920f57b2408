"""Standardise rows by the mean and deviation of all the rows that were seen, which three sums are enough to give."""

import torch
from torch import Tensor


def power_sums(rows: Tensor) -> Tensor:
    """Each feature's count, sum and sum of squares: (3, features), in float64. Those of several batches add up."""
    return torch.stack([(rows.double() ** power).sum(0) for power in range(3)])


def standardised(rows: Tensor, sums: Tensor) -> Tensor:
    count, total, squares = sums.to(rows.device)
    deviation = ((squares - total**2 / count).clamp(min=0) / (count - 1).clamp(min=1)).sqrt()
    return (rows - (total / count).to(rows)) / (deviation.to(rows) + 1e-7)
