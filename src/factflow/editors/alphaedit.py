"""AlphaEdit (Fang et al., 2024): (P (K Kᵀ + S) + ridge I) ΔWᵀ = P K Rᵀ.

P projects onto the null space of the keys of ordinary text, and S is the sum of earlier rounds' K Kᵀ.
"""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.editors.parts import scales
from factflow.editors.parts.search import AdamSearch
from factflow.editors.parts.spreading import SpreadingEditor
from factflow.editors.settings import NullSpace, NullSpaceSettings

S = TypeVar("S", bound=NullSpaceSettings)


@dataclass(frozen=True)
class Settings(NullSpaceSettings):
    pass


class AlphaEdit(AdamSearch[S], SpreadingEditor[S]):
    """Writes only in the directions that ordinary text leaves unused, and spares the keys of earlier edits."""

    def freedom(self, layer: int) -> Tensor:
        split = self.supply(NullSpace(layer, self.settings.threshold))
        used, null_values = split["used"].to(self.model.device), split["eigenvalues"][: -len(split["used"]) or None]
        ridge = self.settings.ridge or scales.ridge(null_values)
        if ridge <= 0:
            raise FactflowError(f"layer {layer} has too few distinct keys to derive a ridge. Raise statistics.tokens.")
        for name, value in (("threshold", scales.rounded(null_values[-1].item())), ("ridge", ridge)):
            if getattr(self.settings, name) is None:
                self.derived.setdefault(name, {})[layer] = value
        return torch.eye(used.shape[1], dtype=used.dtype, device=used.device).addmm_(used.T, used, alpha=-1).div_(ridge)
