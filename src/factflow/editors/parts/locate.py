"""Locate-then-edit: search a target for each fact, then write it into the MLPs of a few layers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from torch import Tensor

from factflow.common.progress import Progress, portion, silent
from factflow.data.cases import Request
from factflow.editors.base import AnyModelEditor, Outcome
from factflow.editors.changes import norm
from factflow.editors.parts.contexts import Contexts
from factflow.editors.settings import Covariance, EditorSettings, Moment
from factflow.models.decoder import Decoder
from factflow.models.runners.base import FactRows


@dataclass(frozen=True)
class Target:
    """What a fact needs at its subject."""

    start: Tensor  # h0: the output there, in the bare context, of the first block that gets a δ: (d,)
    delta: Tensor  # (d,), or (layers, d) where each layer has its own
    loss: float
    steps: int


def details_of(targets: Sequence[Target]) -> dict[str, float]:
    return {"loss": fmean(target.loss for target in targets), "steps": fmean(target.steps for target in targets)}


class LocateThenEdit[S: EditorSettings](AnyModelEditor[S]):
    """A method makes these three in `compose`, or defines `search` and `write` itself."""

    model: Decoder
    contexts: Contexts
    search: Callable[[Sequence[FactRows], Progress], list[Target]]  # on the model as it stands
    write: Callable[[Sequence[FactRows], Sequence[Target]], float]  # changes the weights, and returns the change's norm

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        return self.write_round(*self.search_round(requests, portion(progress, 0, 0.9)))

    def edit_each(self, requests: Sequence[Request], progress: Progress = silent) -> Iterator[Outcome]:
        facts, targets = self.search_round(requests, portion(progress, 0, 0.5))  # all start from the same weights
        for number, (fact, target) in enumerate(zip(facts, targets, strict=True), start=1):
            yield self.write_round([fact], [target])
            progress(0.5 + 0.5 * number / len(facts))

    def search_round(self, requests: Sequence[Request], progress: Progress) -> tuple[list[FactRows], list[Target]]:
        facts = self.contexts.rows(requests)
        return facts, self.search(facts, progress)

    def write_round(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> Outcome:
        return Outcome(self.write(facts, targets), details_of(targets))

    def covariance(self, layer: int, of: Moment = "text") -> Tensor:
        return self.supply(Covariance(layer, of))["covariance"].to(self.model.device)

    def edited_weights(self) -> dict[str, Tensor]:
        """A copy of each edited matrix as it stands, by its name."""
        names = map(self.model.architecture.name, self.settings.edited_layers)
        return {name: self.model.weights.current(name) for name in names}

    def moved_since(self, before: dict[str, Tensor]) -> float:
        return norm([self.model.weights.current(name) - weight for name, weight in before.items()])


def in_turn(
    edit: Callable[[Sequence[Request]], Outcome], requests: Sequence[Request], progress: Progress
) -> dict[str, float]:
    """Edit a round one fact after another. Returns the means of their details."""
    details = []
    for request in requests:
        details.append(edit([request]).details)
        progress(len(details) / len(requests))
    return {name: fmean(own[name] for own in details) for name in details[0]}
