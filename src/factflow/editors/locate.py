"""Locate-then-edit: search a target for each fact, then write it into the MLPs of a few layers."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import TypeVar

import torch
from torch import Tensor

from factflow.editors import scales
from factflow.editors.base import Editor, Outcome, Saved
from factflow.editors.changes import Change, LowRank, norm
from factflow.editors.contexts import OPENINGS, Rows, as_contexts, sample_prefixes
from factflow.editors.search import Steer, Target, search
from factflow.editors.settings import Covariance, LocateSettings, NullSpace, NullSpaceSettings
from factflow.editors.write import Writer
from factflow.errors import FactflowError
from factflow.facts import Request
from factflow.models.base import Score
from factflow.models.reading import last_keys, last_outputs, score
from factflow.progress import Progress, part, silent

S = TypeVar("S", bound=LocateSettings)
N = TypeVar("N", bound=NullSpaceSettings)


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
    def write(self, facts: Sequence[Rows], targets: Sequence[Target]) -> float:
        """Change the weights so that the facts meet their targets. Returns the change's norm."""

    def choose_prefixes(self) -> list[str]:
        return sample_prefixes(self.model, OPENINGS, self.settings.prefixes, self.seed)

    def steering(self) -> Steer | None:
        """What to do to the search's gradients in the coming round."""
        return None

    def scales(self, facts: Sequence[Rows]) -> list[float] | None:
        """What the search measures each δ against, if not the block's output."""
        return None

    def spare(self, facts: Sequence[Rows]) -> None:
        """Before facts with no subject are first written."""

    def after_write(self, facts: Sequence[Rows]) -> dict[str, float]:
        """Learn from a finished round. Returns figures to record with it."""
        return {}

    def prepare(self) -> None:
        if self.settings.learning_rate is None:
            self.derived["learning_rate"] = scales.learning_rate(self.model, self.layers[-1])
            self.settings = replace(self.settings, learning_rate=self.derived["learning_rate"])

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
        return facts, search(self.model, facts, self.settings, self.steering(), progress, self.scales(facts))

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


class SpreadingEditor(LocateThenEdit[S]):
    """Writes a round at once, by least squares, a share into each layer."""

    writers: dict[int, Writer] | None = None  # once prepared

    def start(self) -> None:
        super().start()
        # Since the last save: each round's facts that may yet be replaced, by their questions, and their keys.
        self.questions: list[list[str]] = []
        self.keys: dict[int, list[Tensor]] = {layer: [] for layer in self.layers}
        self.spared: dict[str, Tensor] = {}  # keys, by their layer and the write that they came before

    @abstractmethod
    def freedom(self, layer: int) -> Tensor:
        """The matrix A of the write, before any edit, in float64."""

    def protects_earlier_edits(self) -> bool:
        return True

    def prepare(self) -> None:
        super().prepare()
        self.writers = {layer: Writer(self.freedom(layer)) for layer in self.layers}

    def spare(self, facts: Sequence[Rows]) -> None:
        """Protect their other tokens. These recur from fact to fact, and no search expects a write to move them."""
        inputs = [fact.examples[0].inputs for fact in facts]
        rows = {tuple(row[: end + 1]) for row in inputs for end in range(len(row))}
        rows -= {tuple(fact.subjects[0]) for fact in facts}
        if rows and self.writers and self.protects_earlier_edits() and self.settings.sparing:
            for layer, writer in self.writers.items():
                keys = self.settings.sparing**0.5 * last_keys(self.model, layer, sorted(map(list, rows))).cpu()
                self.spared[f"spared.{layer}.{len(self.questions)}"] = keys
                writer.spare(keys)

    def write(self, facts: Sequence[Rows], targets: Sequence[Target]) -> float:
        assert self.writers, "call prepare() before editing"
        goals = torch.stack([target.start + target.delta for target in targets])
        # Away from a subject, keys resemble each other. Telling them apart takes a closer fit and firmer protection.
        weights = goals.new_tensor([[1 if each.request.has_subject else self.settings.emphasis**0.5] for each in facts])
        liftable = self.protects_earlier_edits() and all(fact.request.revisable for fact in facts)
        rows = {fact.request.question: row for row, fact in enumerate(facts) if liftable}
        self.questions.append(list(rows))

        # Each layer closes an equal share of the gap that the layers below have left.
        squared_norm = 0.0
        for written, layer in enumerate(self.layers):
            gaps = goals - last_outputs(self.model, self.layers[-1], [fact.subjects[0] for fact in facts])
            writer, keys = self.writers[layer], weights * self._keys(layer, facts)
            writer.lift(rows)  # or the answers that these facts replace would hold them off
            change = writer.solve(keys, weights * gaps / (len(self.layers) - written))
            self.changes.add(self.model.layout.name(layer), change)
            self.keys[layer].append(keys[list(rows.values())].cpu())
            self._protect(writer, change, dict(zip(rows, self.keys[layer][-1], strict=True)))
            squared_norm += change.squared_norm()
        return squared_norm**0.5

    def _keys(self, layer: int, facts: Sequence[Rows]) -> Tensor:
        """(facts, d_in). The bare context weighs as much as all the others together."""
        rows = [subject for fact in facts for subject in fact.subjects]
        keys = last_keys(self.model, layer, rows).unflatten(0, (len(facts), -1))
        return (keys[:, 0] + keys[:, 1:].mean(1)) / 2 if len(self.contexts) > 1 else keys[:, 0]

    def _protect(self, writer: Writer, change: Change, liftable: dict[str, Tensor]) -> None:
        if liftable:
            writer.hold(liftable)
        elif self.protects_earlier_edits():
            writer.protect(change)

    def save(self) -> Saved:
        saved = super().save()
        if any(self.questions):
            saved.tensors.update({f"keys.{layer}": torch.cat(keys) for layer, keys in self.keys.items()})
        saved.notes["questions"], self.questions = self.questions, []
        saved.tensors.update(self.spared)
        self.keys, self.spared = {layer: [] for layer in self.layers}, {}
        return saved

    def restored(self, saved: Saved, changes: dict[str, list[Change]]) -> None:
        if not self.writers or not self.protects_earlier_edits():
            return
        for layer, writer in self.writers.items():
            keys = iter(saved.tensors.get(f"keys.{layer}", ()))
            writes = zip(changes[self.model.layout.name(layer)], saved.notes["questions"], strict=True)
            for number, (change, questions) in enumerate(writes):
                if (spared := saved.tensors.get(f"spared.{layer}.{number}")) is not None:
                    writer.spare(spared)
                writer.lift(questions)
                self._protect(writer, change, {question: next(keys) for question in questions})

    def reset(self) -> None:
        super().reset()
        if self.writers:
            for layer, writer in self.writers.items():
                self.writers[layer] = Writer(self.freedom(layer) if writer.folded else writer.freedom)


class NullSpaceEditor(SpreadingEditor[N]):
    """Writes only in the directions that ordinary text leaves unused, and spares the keys of earlier edits."""

    def freedom(self, layer: int) -> Tensor:
        split = self.supply(NullSpace(layer, self.settings.threshold))
        used, null_values = split["used"].to(self.model.device), split["eigenvalues"][: -len(split["used"]) or None]
        ridge = self.settings.ridge or scales.ridge(null_values)
        if ridge <= 0:
            raise FactflowError(f"layer {layer} has too few distinct keys to derive a ridge. Raise statistics.tokens.")
        for name, value in (("threshold", scales.rounded(null_values[-1].item())), ("ridge", ridge)):
            if getattr(self.settings, name) is None:
                self.derived.setdefault(name, {})[layer] = value
        return torch.eye(used.shape[1], dtype=used.dtype, device=used.device).addmm_(used.T, used, alpha=-1).div_(ridge)
