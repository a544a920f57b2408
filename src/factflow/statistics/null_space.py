"""The directions of a layer's keys that ordinary text leaves unused."""

import torch
from torch import Tensor

from factflow.common.errors import FactflowError

FREE_SHARE = 0.8  # about what the published threshold leaves on GPT-2


def split_directions(covariance: Tensor, threshold: float | None) -> dict[str, Tensor]:
    """`used` holds the orthonormal rows U for which I − UᵀU projects onto the null space. `eigenvalues` ascend."""
    values, vectors = torch.linalg.eigh(covariance.double())
    threshold = threshold or values[int(FREE_SHARE * len(values))].item()
    if values[0] >= threshold:
        raise FactflowError(
            f"the null space is empty, so no edit could be written: the covariance's smallest eigenvalue is "
            f"{values[0]:.3g} and its median {values.median():.3g}. Raise threshold from {threshold:g}, or omit it."
        )
    return {"used": vectors[:, values >= threshold].T.contiguous(), "eigenvalues": values}
