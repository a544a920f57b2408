"""PMET (Li et al., 2024): the search moves the attention's output as well as the MLP's, and only the MLP's is written.

With m the last edited MLP's output at the subject, and z = m + δ, each of the n layers that are left in turn gets

    ΔW = (z − m) / √n · Kᵀ (λC + K Kᵀ)⁻¹
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from factflow.editors.memit import covariance_write
from factflow.editors.parts.contexts import Contexts
from factflow.editors.parts.least_squares import mean_keys
from factflow.editors.parts.locate import LocateThenEdit, Target
from factflow.editors.parts.search import AdamSearch, Objective
from factflow.editors.settings import ContextSettings, CovarianceSettings, LayerSettings, SearchSettings, bounded
from factflow.models.runners.base import FactRows, SearchBatch, Tap

EASED = 0.1  # the weight of an answer that was given at the last step
SETTLED_DRIFT = 0.01


@dataclass(frozen=True)
class Settings(CovarianceSettings, SearchSettings, ContextSettings, LayerSettings):
    # The most steps of the search for its two vectors. The last one only measures the loss.
    steps: int = bounded(25, ge=1, le=10_000)
    # The longest that each vector may be, as a share of the length of the output that it is added to.
    clamp: float = bounded(1.0, gt=0)


class Pmet(LocateThenEdit[Settings]):
    def compose(self) -> None:
        architecture, self.last = self.model.architecture, self.settings.edited_layers[-1]
        self.mlp, self.attention = architecture.linear(self.last), architecture.attention_output(self.last)
        self.contexts = Contexts(self.model, self.settings, self.seed)
        self.search = AdamSearch(
            self.model, self.settings, scale=self._norms, objective=JointObjective, from_attention=True
        )
        self.least_squares = covariance_write(self, self.settings)

    def write(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> float:
        layers = self.settings.edited_layers
        goals = self._outputs(self.mlp, facts) + torch.stack([target.delta[0] for target in targets])
        keys = mean_keys(self.model, layers, facts)

        def equations(layer: int) -> tuple[Tensor, Tensor]:
            left = len(layers) - layers.index(layer)
            return next(keys), (goals - self._outputs(self.mlp, facts)) / left**0.5

        return self.least_squares.solve([fact.request for fact in facts], equations)

    def _norms(self, facts: Sequence[FactRows]) -> Tensor:
        return torch.stack([self._outputs(linear, facts).norm(dim=1) for linear in (self.mlp, self.attention)], 1)

    def _outputs(self, linear: nn.Module, facts: Sequence[FactRows]) -> Tensor:
        """At the subject in the bare context, in the units of δ."""
        outputs = self.model.runner.at_last_token(Tap(linear, "output"), [fact.subjects[0] for fact in facts])
        return self.model.reach.gains[self.last] * outputs


class JointObjective(Objective):
    """Each fact has two vectors: that of the MLP's output, and that of the attention's."""

    weights: Tensor | None = None

    def __call__(self, batch: SearchBatch, deltas: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
        found = batch.predict({self.layers[-1]: deltas[:, 0]}, {self.layers[-1]: deltas[:, 1]})
        drift, answered = self.drift(found, active), found.answered()
        if self.weights is None:
            self.weights = torch.ones_like(found.nll)
        losses = self.weights[active] * found.nll + drift
        self.weights[active] = torch.where(answered, EASED, 1.0)
        return losses, answered & (drift <= SETTLED_DRIFT)
