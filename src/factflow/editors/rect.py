"""RECT (Gu et al., 2024): of MEMIT's change, only the entries that are largest relative to the weight they change."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from factflow.editors.base import Saved
from factflow.editors.changes import Dense
from factflow.editors.memit import covariance_write
from factflow.editors.parts.contexts import Contexts
from factflow.editors.parts.locate import LocateThenEdit, Target
from factflow.editors.parts.search import AdamSearch
from factflow.editors.settings import ContextSettings, CovarianceSettings, LayerSettings, SearchSettings, bounded
from factflow.models.runners.base import FactRows
from factflow.models.shape import Shape


@dataclass(frozen=True)
class Settings(CovarianceSettings, SearchSettings, ContextSettings, LayerSettings):
    # The share of each matrix's entries that a round changes.
    keep: float = bounded(0.4, gt=0, le=1)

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
        self.unmasked = covariance_write(self, self.settings)
        self.changes = Dense(self.model.weights)

    def write(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> float:
        before = self.edited_weights()
        self.unmasked(facts, targets)  # all layers. Each is then set anew from the changes that were kept
        factors, masked = self.unmasked.save().tensors, {}
        for name, weight in before.items():
            change = (factors[f"{name}.left"].T @ factors[f"{name}.right"]).to(weight.device)
            relative = (change / (weight + 1e-8)).abs()
            dropped = relative.numel() - max(round(self.settings.keep * relative.numel()), 1)
            masked[name] = torch.where(relative >= relative.flatten().kthvalue(dropped + 1).values, change, 0)
        return self.changes.add_all(masked)

    def save(self) -> Saved:
        return self.contexts.save() | self.changes.save()  # nothing of the unmasked write lasts
