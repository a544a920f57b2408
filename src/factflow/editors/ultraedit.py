"""UltraEdit (Gu et al., 2025): one backward pass and one ridge regression for a whole round, with no search.

At the tokens that predict the answers, H holds a matrix's inputs and G the gradients of its outputs. H' and G' are
these, standardised by the mean and deviation of all the rows so far. Each token asks for V = −η ‖H'‖² G', and

    ΔWᵀ = (HᵀH + I)⁻¹ Hᵀ V
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Saved
from factflow.editors.changes import LowRank
from factflow.editors.parts.answer_gradients import answer_gradients
from factflow.editors.parts.solver import shortened, solve
from factflow.editors.parts.standardising import power_sums, standardised
from factflow.editors.settings import LayerSettings, bounded, within
from factflow.models.shape import Shape


@dataclass(frozen=True)
class Settings(LayerSettings):
    # The blocks whose MLP's gate is edited. `layers` are those whose MLP's output matrix is.
    gate_layers: tuple[int, ...] = ()
    # The blocks whose MLP's input matrix is edited.
    up_layers: tuple[int, ...] = ()
    # The size η of an edit. The default is as published for models of 7B, and GPT-2 needs hundreds of times that.
    learning_rate: float = bounded(1e-6, gt=0)
    # How many facts' tokens share one mean loss.
    mini_batch: int = bounded(10, ge=1)

    def usual_layers(self, depth: int) -> Sequence[int]:
        first = depth * 2 // 3
        return [] if self.gate_layers or self.up_layers else range(first, max(depth - 1, first + 1))

    def fitted(self, shape: Shape) -> Self:
        return replace(
            self,
            layers=within("layers", self.layers or self.usual_layers(shape.depth), shape) or None,
            gate_layers=within("gate_layers", self.gate_layers, shape),
            up_layers=within("up_layers", self.up_layers, shape),
        )

    def matrices(self) -> list[tuple[int, str]]:
        by_role = {"gate": self.gate_layers, "up": self.up_layers, "down": self.layers or ()}
        return sorted((layer, role) for role, layers in by_role.items() for layer in layers)

    def held_bytes(self, shape: Shape) -> int:
        return len(self.matrices()) * shape.matrix_bytes


class UltraEdit(Editor[Settings]):
    def compose(self) -> None:
        self.changes = LowRank(self.model.weights)

    def start(self) -> None:
        self.sums: dict[str, Tensor] = {}  # by the matrices' shape: the `power_sums` of [H, G]

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        pairs, loss = answer_gradients(
            self.model, self.settings.matrices(), requests, self.settings.mini_batch, progress
        )
        for inputs, gradients in pairs.values():
            rows, kind = torch.cat([inputs, gradients], dim=1).cpu(), _kind(inputs, gradients)
            self.sums[kind] = self.sums.get(kind, 0) + power_sums(rows)

        squared_norm, widest = 0.0, max(inputs.shape[1] for inputs, _ in pairs.values())
        for name, (inputs, gradients) in pairs.items():
            standard = standardised(torch.cat([inputs, gradients], dim=1), self.sums[_kind(inputs, gradients)])
            standard_inputs, standard_gradients = standard.split([inputs.shape[1], gradients.shape[1]], dim=1)
            wanted = -self.settings.learning_rate * standard_inputs.square().sum(1, keepdim=True) * standard_gradients
            keys, wanted = shortened(inputs, wanted, widest)
            self.changes.add(name, change := solve(keys, keys, wanted))
            squared_norm += change.squared_norm()
        return Outcome(squared_norm**0.5, {"loss": loss})

    def save(self) -> Saved:
        return super().save() | Saved(self.sums, {})

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self.sums = {key: value for key, value in saved.tensors.items() if key.startswith("sums.")}


def _kind(inputs: Tensor, gradients: Tensor) -> str:
    return f"sums.{gradients.shape[1]}x{inputs.shape[1]}"
