"""RECT (Gu et al., 2024): of MEMIT's change, only the entries that are largest relative to the weight they change."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from factflow.editors.base import Saved
from factflow.editors.changes import Dense, norm
from factflow.editors.memit import Memit
from factflow.editors.parts.contexts import Rows
from factflow.editors.parts.live import Target
from factflow.editors.settings import MemitSettings, bounded
from factflow.models.shape import Shape


@dataclass(frozen=True)
class Settings(MemitSettings):
    keep: float = bounded(0.4, gt=0, le=1)  # the share of each matrix's entries that a round changes

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protect:
            raise ValueError("protect does not apply to rect, which drops most of what would spare the keys. Remove it")

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + 3 * len(self.edited_layers) * shape.matrix_bytes


class Rect(Memit[Settings]):
    def start(self) -> None:
        super().start()
        self.kept = Dense(self.model.weights)

    def write(self, facts: Sequence[Rows], targets: Sequence[Target]) -> float:
        before = {name: self.model.weights.current(name) for name in map(self.model.layout.name, self.layers)}
        super().write(facts, targets)  # all layers unmasked. Each is then set anew from the changes that were kept
        masked = []
        for name, weight in before.items():
            [(left, right)] = self.changes.unsaved.pop(name)
            change = (left.T @ right).to(weight.device)
            relative = (change / (weight + 1e-8)).abs()
            dropped = relative.numel() - max(round(self.settings.keep * relative.numel()), 1)
            masked.append(torch.where(relative >= relative.flatten().kthvalue(dropped + 1).values, change, 0))
            self.kept.add(name, masked[-1])
        return norm(masked)

    def save(self) -> Saved:
        return Saved(self.kept.save().tensors, super().save().notes)

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self.kept.restore(saved)
