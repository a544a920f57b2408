"""MEMIT (Meng et al., 2023): ΔW = R Kᵀ (λC + K Kᵀ)⁻¹, with C the covariance of the keys of ordinary text.

With `protect`, the K Kᵀ of earlier rounds is added inside the inverse.
"""

from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

from factflow.editors.parts.search import AdamSearch
from factflow.editors.parts.spreading import SpreadingEditor
from factflow.editors.settings import MemitSettings

S = TypeVar("S", bound=MemitSettings)


@dataclass(frozen=True)
class Settings(MemitSettings):
    pass


class Memit(AdamSearch[S], SpreadingEditor[S]):
    def protects_earlier_edits(self) -> bool:
        return self.settings.protect

    def freedom(self, layer: int) -> Tensor:
        inverse = self.inverse_covariance(layer)
        if self.settings.covariance_weight is None:
            self.derived["covariance_weight"] = len(inverse)
        return inverse.div_(self.settings.covariance_weight or len(inverse))
