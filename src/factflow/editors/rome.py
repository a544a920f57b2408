"""ROME (Meng et al., 2022): one rank-one change to one layer for each fact, a fact at a time.

With k the mean key over the contexts, u = C⁻¹k and z the MLP output that the search found:

    ΔW = (z − W k − b) uᵀ / (uᵀk)

That is the paper's equation, which Gupta et al. (2024) call r-ROME. The original code has δ uᵀ / (uᵀk0), with k0 the
bare prompt's key. That divisor can come near zero, and one such edit wrecks a model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Outcome
from factflow.editors.changes import Change
from factflow.editors.parts.contexts import OPENINGS, Rows, sample_prefixes
from factflow.editors.parts.live import Target
from factflow.editors.parts.search import AdamSearch
from factflow.editors.settings import Covariance, LocateSettings, Need, bounded
from factflow.models.reading import last_keys


@dataclass(frozen=True)
class Settings(LocateSettings):
    one_layer = True
    prefixes: int = bounded(20, ge=0, le=50)
    clamp: float = bounded(4.0, gt=0)
    rehearsals: int = bounded(0, ge=0)  # each fact is a round of its own here
    covariance: bool = True  # False: u = k
    two_keys: bool = False  # True: the original code's form

    def usual_layers(self, depth: int) -> Sequence[int]:
        layers = super().usual_layers(depth)
        return [layers[(len(layers) - 1) // 2]]

    def needs(self) -> list[Need]:
        return [Covariance(self.edited_layers[0])] if self.covariance else []


class Rome(AdamSearch[Settings]):
    inverse: Tensor | None = None  # C⁻¹

    def prepare(self) -> None:
        super().prepare()
        if self.settings.covariance:
            self.inverse = self.inverse_covariance(self.layers[0])

    def choose_prefixes(self) -> list[str]:
        short = self.settings.prefixes // 2
        return [
            *sample_prefixes(self.model, OPENINGS, short, self.seed + 1, length=5),
            *sample_prefixes(self.model, OPENINGS, self.settings.prefixes - short, self.seed),
        ]

    def scales(self, facts: Sequence[Rows]) -> list[float]:
        """δ belongs to the MLP's output. With no norm after the MLP, adding it to the block's comes to the same."""
        keys = last_keys(self.model, self.layers[0], [fact.subjects[0] for fact in facts])
        return self._mlp_output(keys).norm(dim=1).tolist()

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        outcomes, changes = [], self.changes.unsaved[self.model.layout.name(self.layers[0])]
        earlier = len(changes)
        for request in requests:
            outcomes.append(super().edit([request]))
            progress(len(outcomes) / len(requests))
        together = Change(*map(torch.cat, zip(*changes[earlier:], strict=True)))
        details = {name: fmean(outcome.details[name] for outcome in outcomes) for name in outcomes[0].details}
        return Outcome(together.squared_norm() ** 0.5, details)

    def rewrite(self, requests: Sequence[Request]) -> None:
        for request in requests:
            super().rewrite([request])

    def write(self, facts: Sequence[Rows], targets: Sequence[Target]) -> float:
        [fact], [target], [layer] = facts, targets, self.layers
        keys = last_keys(self.model, layer, fact.subjects)
        bare, mean = keys[0], keys.mean(0)
        key = bare if self.settings.two_keys else mean  # the key whose output becomes z
        before, at_key = self._mlp_output(torch.stack([bare, key]))
        direction = mean.double() if self.inverse is None else self.inverse @ mean.double()
        left = (before - at_key + target.delta) / (direction @ key.double())
        change = Change(left.float()[None], direction.float()[None])
        if not change.is_finite():
            raise FactflowError(f"the write is not finite for {fact.request}. Leave it out, or edit another layer.")
        self.changes.add(self.model.layout.name(layer), change)
        return change.squared_norm() ** 0.5

    def _mlp_output(self, keys: Tensor) -> Tensor:
        return self.model.layout.linear(self.layers[0])(keys).to(keys.device)
