"""O-Edit (Cai and Cao, 2024): MEMIT a fact at a time, with each change at right angles to what must stay.

Two subspaces lie in a matrix's outputs. U holds the left singular vectors of its change so far. At edit t, G holds the
first ⌊γt⌋ of those of its gradient on ordinary text, less their parts in U. The search is charged for δ's cosines with
both, and O-Edit+ also takes them out of each layer's change. This is a reading of summaries, as no code is published.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Outcome, Saved
from factflow.editors.memit import covariance_write
from factflow.editors.parts.contexts import Contexts
from factflow.editors.parts.locate import LocateThenEdit, Target, in_turn
from factflow.editors.parts.search import AdamSearch, Objective
from factflow.editors.settings import (
    ContextSettings,
    Covariance,
    CovarianceSettings,
    LayerSettings,
    Need,
    SearchSettings,
    bounded,
)
from factflow.models.runners.base import FactRows, SearchBatch
from factflow.models.shape import Shape

NOISE = 1e-4  # a direction that is this much shorter than the longest comes from rounding


@dataclass(frozen=True)
class Settings(CovarianceSettings, SearchSettings, ContextSettings, LayerSettings):
    # The paper's λ₁: what the search is charged for δ's mean absolute cosine with earlier changes, in the last edited
    # layer.
    edit_weight: float = bounded(50, ge=0)
    # The paper's λ₂: the same charge for the directions of the gradient on ordinary text.
    text_weight: float = bounded(50, ge=0)
    # The paper's γ: how many more of those directions count with each edit.
    text_directions: float = bounded(1, ge=0)
    # Whether both sets of directions are also taken out of each layer's change, as in O-Edit+. With a hidden size d,
    # that stops with an error after about d / (1 + γ) edits, when no direction is left.
    strict: bool = False

    @property
    def guarded_layers(self) -> Sequence[int]:
        return self.edited_layers if self.strict else self.edited_layers[-1:]

    def needs(self) -> list[Need]:
        return [*super().needs(), *(Covariance(layer, "weight gradient") for layer in self.guarded_layers)]

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + (len(self.edited_layers) + 4) * shape.matrix_bytes


class OEdit(LocateThenEdit[Settings]):
    def compose(self) -> None:
        self.contexts = Contexts(self.model, self.settings, self.seed)
        self.search = AdamSearch(self.model, self.settings, objective=partial(Orthogonal, self))
        self.least_squares = covariance_write(self, self.settings)

    def start(self) -> None:
        self.edits = 0
        self._subspaces: dict[int, tuple[Tensor, Tensor]] = {}  # for the next edit

    def prepare(self) -> None:
        super().prepare()
        squares = {layer: self.covariance(layer, "weight gradient") for layer in self.settings.guarded_layers}
        self.of_text = {layer: _leading(square.double(), len(square)) for layer, square in squares.items()}

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        before = self.edited_weights()
        details = in_turn(super().edit, requests, progress)
        return Outcome(self.moved_since(before), details)

    def subspaces(self, layer: int) -> tuple[Tensor, Tensor]:
        """The rows of U and of G."""
        if layer not in self._subspaces:
            weights, name = self.model.weights, self.model.architecture.name(layer)
            of_text = self.of_text[layer][: int(self.settings.text_directions * (self.edits + 1))]
            of_edits = of_text[:0]
            if self.edits:
                change = (weights.current(name) - weights.base(name)).to(of_text)
                of_edits = _leading(change @ change.T, self.edits)
            self._subspaces[layer] = of_edits, of_text - of_text @ of_edits.T @ of_edits
        return self._subspaces[layer]

    def write(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> float:
        spread = self.least_squares.spread(facts, targets)

        def projected(layer: int) -> tuple[Tensor, Tensor]:
            keys, residuals = spread(layer)
            closed = torch.cat(self.subspaces(layer))
            closed = _leading(closed.T @ closed, len(closed)).to(residuals)
            if len(closed) == self.model.shape.width:
                raise FactflowError(
                    f"after {self.edits} edits, no direction is left for {facts[0].request}. "
                    "Edit fewer facts, lower text_directions, or turn strict off."
                )
            return keys, residuals - residuals @ closed.T @ closed

        update_norm = self.least_squares.solve([facts[0].request], projected if self.settings.strict else spread)
        self.edits, self._subspaces = self.edits + 1, {}
        return update_norm

    def save(self) -> Saved:
        return super().save() | Saved({}, {"edits": self.edits})

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self.edits, self._subspaces = saved.notes["edits"], {}


class Orthogonal(Objective):
    def __init__(self, editor: OEdit, settings: SearchSettings, layers: Sequence[int]) -> None:
        super().__init__(settings, layers)
        weights = editor.settings.edit_weight, editor.settings.text_weight
        sides = zip(weights, editor.subspaces(layers[-1]), strict=True)
        self.charged = torch.cat([normalize(rows, eps=NOISE) * weight / max(len(rows), 1) for weight, rows in sides])

    def __call__(self, batch: SearchBatch, deltas: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
        losses, enough = super().__call__(batch, deltas, active)
        return losses + (normalize(deltas) @ self.charged.to(deltas).T).abs().sum(1), enough


def _leading(square: Tensor, count: int) -> Tensor:
    """From M Mᵀ, at most so many of M's left singular vectors as rows, the strongest first."""
    values, vectors = torch.linalg.eigh(square)
    return vectors.T[values > NOISE**2 * values[-1]].flip(0)[:count]
