"""RECT (Gu et al., 2024): of MEMIT's change, only the entries that are largest relative to the weight they change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from factflow.editors.base import Part, Saved
from factflow.editors.changes import Dense, norm
from factflow.editors.memit import covariance_write
from factflow.editors.parts.contexts import Contexts
from factflow.editors.parts.least_squares import LeastSquares
from factflow.editors.parts.locate import LocateThenEdit, Target
from factflow.editors.parts.search import AdamSearch
from factflow.editors.settings import ContextSettings, CovarianceSettings, LayerSettings, SearchSettings, bounded
from factflow.models.runners.base import FactRows
from factflow.models.shape import Shape


@dataclass(frozen=True)
class Settings(CovarianceSettings, SearchSettings, ContextSettings, LayerSettings):
    keep: float = bounded(0.4, gt=0, le=1)  # the share of each matrix's entries that a round changes

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protect:
            raise ValueError("protect does not apply to rect, which drops most of what would spare the keys. Remove it")

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + 3 * len(self.edited_layers) * shape.matrix_bytes


class Rect(LocateThenEdit[Settings]):
    def compose(self) -> None:
        self.contexts = Contexts(self.model, self.settings, self.seed)
        self.search = AdamSearch(self.model, self.settings)
        self.write = SparseWrite(covariance_write(self, self.settings), self.settings.keep)


class SparseWrite(Part):
    def __init__(self, unmasked: LeastSquares, keep: float) -> None:
        self.unmasked, self.keep, self.kept = unmasked, keep, Dense(unmasked.model.weights)

    def __call__(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> float:
        model = self.unmasked.model
        before = {name: model.weights.current(name) for name in map(model.architecture.name, self.unmasked.layers)}
        self.unmasked(facts, targets)  # all layers. Each is then set anew from the changes that were kept
        factors, masked = self.unmasked.save().tensors, []
        for name, weight in before.items():
            change = (factors[f"{name}.left"].T @ factors[f"{name}.right"]).to(weight.device)
            relative = (change / (weight + 1e-8)).abs()
            dropped = relative.numel() - max(round(self.keep * relative.numel()), 1)
            masked.append(torch.where(relative >= relative.flatten().kthvalue(dropped + 1).values, change, 0))
            self.kept.add(name, masked[-1])
        return norm(masked)

    def prepare(self) -> dict[str, Any]:
        return self.unmasked.prepare()

    def reset(self) -> None:
        self.unmasked.reset()
        self.kept.reset()

    def save(self) -> Saved:
        return self.kept.save()

    def restore(self, saved: Saved) -> None:
        self.kept.restore(saved)
