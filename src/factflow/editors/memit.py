"""MEMIT (Meng et al., 2023): ΔW = R Kᵀ (λC + K Kᵀ)⁻¹, with C the covariance of the keys of ordinary text."""

from dataclasses import dataclass

import torch
from torch import Tensor

from factflow.editors.base import Statistics
from factflow.editors.locate import LocateThenEdit
from factflow.editors.settings import Covariance, LocateSettings, Statistic, bounded
from factflow.errors import FactflowError


@dataclass(frozen=True)
class Settings(LocateSettings):
    covariance_weight: float | None = bounded(None, gt=0)  # λ. None: d_in, near which published values lie

    def statistics(self) -> list[Statistic]:
        return [Covariance(layer) for layer in self.edited_layers]


class Memit(LocateThenEdit[Settings]):
    protects_earlier_edits = False

    def freedom(self, layer: int, statistics: Statistics) -> Tensor:
        covariance = statistics(Covariance(layer))["covariance"].to(self.model.device, torch.float64)
        lower, singular = torch.linalg.cholesky_ex(covariance)
        if singular:
            raise FactflowError(
                f"the covariance of layer {layer} cannot be inverted. Raise statistics.tokens to several times the "
                f"layer's {len(covariance):,} dimensions, or use a more varied corpus."
            )
        if self.settings.covariance_weight is None:
            self.derived["covariance_weight"] = len(covariance)
        return torch.cholesky_inverse(lower).div_(self.settings.covariance_weight or len(covariance))
