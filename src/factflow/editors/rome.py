"""ROME (Meng et al., 2022): one rank-one change to one layer for each fact, a fact at a time.

With k the mean key over the contexts, u = C⁻¹k and z the MLP output that the search found:

    ΔW = (z − W k − b) uᵀ / (uᵀk)

That is the paper's equation, which Gupta et al. (2024) call r-ROME. The original code has δ uᵀ / (uᵀk0), with k0 the
bare prompt's key. That divisor can come near zero, and one such edit wrecks a model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Outcome
from factflow.editors.changes import Change, LowRank
from factflow.editors.parts.contexts import Contexts, sample_prefixes
from factflow.editors.parts.locate import LocateThenEdit, Target, in_turn
from factflow.editors.parts.search import AdamSearch
from factflow.editors.parts.solver import inverted
from factflow.editors.settings import (
    ContextSettings,
    Covariance,
    LayerSettings,
    Need,
    SearchSettings,
    bounded,
    early_layers,
)
from factflow.models.decoder import Decoder
from factflow.models.experts import by_expert
from factflow.models.runners.base import FactRows


@dataclass(frozen=True)
class Settings(SearchSettings, ContextSettings, LayerSettings):
    one_layer = True
    # How many contexts the model writes, besides the bare one, if `contexts` is not given. Half have five tokens, and
    # half ten.
    prefixes: int = bounded(20, ge=0, le=50)
    # The longest that δ may be, as a share of the length of the MLP's output.
    clamp: float = bounded(4.0, gt=0)
    # Whether the write spares ordinary text. If not, it goes along the key itself, as in EasyEdit, and needs no
    # statistics.
    covariance: bool = True
    # Whether to divide by the product of two different keys, as the original code does. Use it only to match published
    # rows.
    two_keys: bool = False

    def usual_layers(self, depth: int) -> Sequence[int]:
        layers = early_layers(depth)
        return [layers[(len(layers) - 1) // 2]]

    def needs(self) -> list[Need]:
        return [Covariance(self.edited_layers[0])] if self.covariance else []


class Rome(LocateThenEdit[Settings]):
    def compose(self) -> None:
        [self.layer] = self.settings.edited_layers
        self.contexts = Contexts(self.model, self.settings, self.seed, short_and_long_prefixes)
        self.search = AdamSearch(self.model, self.settings, scale=self._mlp_norms)
        self.changes = LowRank(self.model.weights)

    def prepare(self) -> None:
        super().prepare()
        self.inverse = inverted(self.covariance(self.layer), self.layer) if self.settings.covariance else None

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        details = in_turn(super().edit, requests, progress)
        changes = self.changes.unsaved[self.model.architecture.name(self.layer)][-len(requests) :]
        together = Change(*map(torch.cat, zip(*changes, strict=True)))
        return Outcome(together.squared_norm() ** 0.5, details)

    def write(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> float:
        [fact], [target] = facts, targets
        keys = self.model.last_keys(self.layer, fact.subjects)
        bare, mean = keys[0], keys.mean(0)
        key = bare if self.settings.two_keys else mean  # the key whose output becomes z
        before, at_key = self._mlp_output(torch.stack([bare, key]))
        direction = mean.double() if self.inverse is None else by_expert(torch.matmul, mean.double(), self.inverse)
        left = (before - at_key + target.delta / self.model.reach.gains[self.layer]) / (direction @ key.double())
        change = Change(left.float()[None], direction.float()[None])
        if not change.is_finite():
            raise FactflowError(f"the write is not finite for {fact.request}. Leave it out, or edit another layer.")
        self.changes.add(self.model.architecture.name(self.layer), change)
        return change.squared_norm() ** 0.5

    def _mlp_norms(self, facts: Sequence[FactRows]) -> Tensor:
        """In the units of δ."""
        keys = self.model.last_keys(self.layer, [fact.subjects[0] for fact in facts])
        return self.model.reach.gains[self.layer] * self._mlp_output(keys).norm(dim=1)

    def _mlp_output(self, keys: Tensor) -> Tensor:
        return self.model.architecture.linear(self.layer)(keys).to(keys.device)


def short_and_long_prefixes(model: Decoder, count: int, seed: int) -> list[str]:
    return [*sample_prefixes(model, count // 2, seed + 1, length=5), *sample_prefixes(model, count - count // 2, seed)]
