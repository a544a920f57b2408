"""Locate-then-edit: search a target for each fact, then write it into the MLPs of a few layers."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import TypeVar

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, part, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Saved
from factflow.editors.changes import Change, LowRank, norm
from factflow.editors.parts.contexts import OPENINGS, Rows, as_contexts, sample_prefixes
from factflow.editors.parts.live import Target
from factflow.editors.settings import Covariance, WriteSettings
from factflow.models.base import Score
from factflow.models.reading import score

S = TypeVar("S", bound=WriteSettings)


def _holds(answer: Score) -> bool:
    """With room to spare for later rounds."""
    return answer.correct and answer.logprob > math.log(0.3)


class LocateThenEdit(Editor[S]):
    contexts: Sequence[str] = ()  # sampled once, from the unedited model

    def start(self) -> None:
        self.layers = self.settings.edited_layers
        self.changes = LowRank(self.model.weights)
        self.watched: dict[str, Request] = {}  # the facts with no subject, by their questions
        self.unsaved: list[Request] = []  # what changed that since the last save

    @abstractmethod
    def search(self, facts: Sequence[Rows], progress: Progress) -> list[Target]:
        """What each fact needs at its subject, on the model as it stands."""

    @abstractmethod
    def write(self, facts: Sequence[Rows], targets: Sequence[Target]) -> float:
        """Change the weights so that the facts meet their targets. Returns the change's norm."""

    def choose_prefixes(self) -> list[str]:
        return sample_prefixes(self.model, OPENINGS, self.settings.prefixes, self.seed)

    def spare(self, facts: Sequence[Rows]) -> None:
        """Before facts with no subject are first written."""

    def after_write(self, facts: Sequence[Rows]) -> dict[str, float]:
        """Learn from a finished round. Returns figures to record with it."""
        return {}

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        return self._finish(*self._search(requests, part(progress, 0, 0.9)))

    def edit_each(self, requests: Sequence[Request], progress: Progress = silent) -> Iterator[Outcome]:
        facts, targets = self._search(requests, part(progress, 0, 0.5))  # all start from the same weights
        for number, (fact, target) in enumerate(zip(facts, targets, strict=True), start=1):
            yield self._finish([fact], [target])
            progress(0.5 + 0.5 * number / len(facts))

    def _search(self, requests: Sequence[Request], progress: Progress) -> tuple[list[Rows], list[Target]]:
        self.contexts = self.contexts or self.settings.contexts or as_contexts(self.choose_prefixes())
        facts = [Rows.of(request, self.contexts, self.model.tokens) for request in requests]
        return facts, self.search(facts, progress)

    def _finish(self, facts: Sequence[Rows], targets: Sequence[Target]) -> Outcome:
        details = {"loss": fmean(target.loss for target in targets), "steps": fmean(target.steps for target in targets)}
        loose = self._to_check([fact.request for fact in facts]) if self.settings.retries else []
        before = {name: self.model.weights.current(name) for name in map(self.model.layout.name, self.layers) if loose}
        self.spare([fact for fact in facts if not fact.request.has_subject])
        update_norm = self.write(facts, targets)
        if loose:
            self._retry(loose, most=2 * len(facts))  # a bound on the work, where a model has no room left
            update_norm = norm([self.model.weights.current(name) - weight for name, weight in before.items()])
        return Outcome(update_norm, details | self.after_write(facts))

    def _to_check(self, requests: Sequence[Request]) -> list[Request]:
        """Those of the round's facts that have no subject, and a sample of the earlier ones."""
        questions = {request.question for request in requests}
        earlier = [request for question, request in self.watched.items() if question not in questions]
        order = torch.randperm(len(earlier), generator=self.draws("rehearsal", *sorted(questions)), device="cpu")
        self.unsaved += [replace(each, origin="") for each in requests if self._watch(each)]
        rehearsed = [earlier[number] for number in order[: self.settings.rehearsals].tolist()]
        return [request for request in requests if not request.has_subject] + rehearsed

    def _watch(self, request: Request) -> bool:
        """Returns whether anything changed. A fact with a subject is not watched, but may replace one that is."""
        replaced = self.watched.pop(request.question, None)
        if not request.has_subject:
            self.watched[request.question] = request
        return bool(replaced) or not request.has_subject

    def _retry(self, requests: Sequence[Request], most: int) -> None:
        """Facts are searched apart, and may disturb each other. Write again what does not hold."""
        facts = [Rows.of(request, self.contexts[:1], self.model.tokens) for request in requests]
        for _ in range(self.settings.retries):
            scores = score(self.model, [fact.examples[0] for fact in facts])
            failed = [fact.request for fact, each in zip(facts, scores, strict=True) if not _holds(each)]
            if not failed:
                break
            self.rewrite(failed[:most])

    def rewrite(self, requests: Sequence[Request]) -> None:
        self.write(*self._search(requests, silent))

    def inverse_covariance(self, layer: int) -> Tensor:
        covariance = self.supply(Covariance(layer))["covariance"].to(self.model.device, torch.float64)
        lower, singular = torch.linalg.cholesky_ex(covariance)
        if singular:
            raise FactflowError(
                f"the covariance of layer {layer} cannot be inverted. Raise statistics.tokens to several times the "
                f"layer's {len(covariance):,} dimensions, or use a more varied corpus."
            )
        return torch.cholesky_inverse(lower)

    def save(self) -> Saved:
        saved = self.changes.save()
        watched, self.unsaved = list(map(asdict, self.unsaved)), []
        return Saved(saved.tensors, saved.notes | {"contexts": list(self.contexts), "watched": watched})

    def restore(self, saved: Saved) -> None:
        self.contexts = saved.notes["contexts"]
        for fields in saved.notes.get("watched", ()):
            self._watch(Request(**fields))
        self.restored(saved, self.changes.restore(saved))

    def restored(self, saved: Saved, changes: dict[str, list[Change]]) -> None:
        """Learn from changes that were replayed."""
