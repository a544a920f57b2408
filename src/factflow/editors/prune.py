"""PRUNE (Ma et al., 2025): MEMIT, with the large singular values of the whole change restrained.

With s the largest singular value of the original matrix, each σ > s of D = W − W0 becomes s + ln(σ / s). Editing goes
on from the unrestrained weights, so the model that a round leaves is what PRUNE gives if that round is the last.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Outcome, Saved
from factflow.editors.memit import covariance_write
from factflow.editors.parts.contexts import Contexts
from factflow.editors.parts.locate import LocateThenEdit
from factflow.editors.parts.search import AdamSearch
from factflow.editors.settings import ContextSettings, CovarianceSettings, LayerSettings, SearchSettings
from factflow.models.shape import Shape


@dataclass(frozen=True)
class Settings(CovarianceSettings, SearchSettings, ContextSettings, LayerSettings):
    # Whether the restrained change is added on top of the unrestrained one, as in AlphaEdit's script. The authors' code
    # does not.
    doubling: bool = False

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + 2 * len(self.edited_layers) * shape.matrix_bytes


class Prune(LocateThenEdit[Settings]):
    def compose(self) -> None:
        self.contexts = Contexts(self.model, self.settings, self.seed)
        self.search = AdamSearch(self.model, self.settings)
        self.write = covariance_write(self, self.settings)

    def start(self) -> None:
        self.unrestrained: dict[str, Tensor] = {}

    @cached_property
    def ceilings(self) -> dict[str, float]:
        """s, by the name of its matrix."""
        names = map(self.model.architecture.name, self.settings.edited_layers)
        bases = ((name, self.model.weights.base(name).double()) for name in names)
        return {name: torch.linalg.eigvalsh(base @ base.T)[-1].sqrt().item() for name, base in bases}

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        before = self.edited_weights()
        self._release()
        details = super().edit(requests, progress).details
        self._restrain()
        return Outcome(self.moved_since(before), details)

    def edit_each(self, requests: Sequence[Request], progress: Progress = silent) -> Iterator[Outcome]:
        for outcome in super().edit_each(requests, progress):
            self._restrain()
            yield Outcome(
                self.moved_since({name: self.model.weights.base(name) for name in self.ceilings}), outcome.details
            )

    def restore(self, saved: Saved) -> None:
        self._release()
        super().restore(saved)
        self._restrain()

    def _release(self) -> None:
        for name, value in self.unrestrained.items():
            self.model.weights.set(name, value)

    def _restrain(self) -> None:
        for name, ceiling in self.ceilings.items():
            edited = self.unrestrained[name] = self.model.weights.current(name)
            total = edited - self.model.weights.base(name)
            restrained = edited - excess(total, ceiling)
            self.model.weights.set(name, restrained + total if self.settings.doubling else restrained)


def excess(total: Tensor, ceiling: float) -> Tensor:
    """D − D'. It is exactly zero if no singular value is above the ceiling."""
    if total.norm() <= ceiling:
        return torch.zeros_like(total)
    total = total.double()
    squares, vectors = torch.linalg.eigh(total @ total.T)  # d_out × d_out, so far cheaper than an SVD
    large = squares > ceiling**2
    values, vectors = squares[large].sqrt(), vectors[:, large]
    removed = 1 - (ceiling + (values / ceiling).log()) / values
    return ((vectors * removed) @ (vectors.T @ total)).float()
