"""Locate-then-edit: search a target for each fact, then write it into the MLPs of a few layers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from factflow.editors import scales
from factflow.editors.base import Editor, Outcome, Saved, Statistics
from factflow.editors.contexts import OPENINGS, Rows, as_contexts, sample_prefixes
from factflow.editors.search import Steer, Target, search
from factflow.editors.settings import LocateSettings, NullSpace, NullSpaceSettings
from factflow.editors.write import Change, Writer
from factflow.errors import FactflowError
from factflow.facts import Request
from factflow.models.model import LanguageModel
from factflow.models.reading import last_keys, last_outputs
from factflow.progress import Progress, part, silent

S = TypeVar("S", bound=LocateSettings)
N = TypeVar("N", bound=NullSpaceSettings)


class LocateThenEdit(Editor[S]):
    protects_earlier_edits: ClassVar[bool]
    statistics: Statistics  # once prepared

    def __init__(self, model: LanguageModel, settings: S, seed: int = 0) -> None:
        super().__init__(model, settings, seed)
        self.layers = settings.edited_layers
        self.contexts = list(settings.contexts or [])
        self.writers: dict[int, Writer] = {}
        self.unsaved: dict[int, list[Change]] = {layer: [] for layer in self.layers}  # one change per round

    @abstractmethod
    def freedom(self, layer: int, statistics: Statistics) -> Tensor:
        """The matrix A of the write, before any edit, in float64."""

    def choose_prefixes(self) -> list[str]:
        return sample_prefixes(self.model, OPENINGS, self.settings.prefixes, self.seed)

    def steering(self) -> Steer | None:
        """What to do to the search's gradients in the coming round."""
        return None

    def after_write(self, facts: Sequence[Rows]) -> dict[str, float]:
        """Learn from a finished round. Returns figures to record with it."""
        return {}

    def prepare(self, statistics: Statistics) -> None:
        if self.settings.learning_rate is None:
            self.derived["learning_rate"] = scales.learning_rate(self.model, self.layers[-1])
            self.settings = replace(self.settings, learning_rate=self.derived["learning_rate"])
        self.statistics = statistics
        self.writers = {layer: Writer(self.freedom(layer, statistics)) for layer in self.layers}

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        return self._write(*self._search(requests, part(progress, 0, 0.9)))

    def edit_each(self, requests: Sequence[Request], progress: Progress = silent) -> Iterator[Outcome]:
        facts, targets = self._search(requests, part(progress, 0, 0.5))  # all start from the same weights
        for number, (fact, target) in enumerate(zip(facts, targets, strict=True), start=1):
            yield self._write([fact], [target])
            progress(0.5 + 0.5 * number / len(facts))

    def _search(self, requests: Sequence[Request], progress: Progress) -> tuple[list[Rows], list[Target]]:
        self.contexts = self.contexts or as_contexts(self.choose_prefixes())  # sampled once, from the unedited model
        facts = [Rows.of(request, self.contexts, self.model.tokens) for request in requests]
        return facts, search(self.model, facts, self.settings, self.steering(), progress)

    def _write(self, facts: Sequence[Rows], targets: Sequence[Target]) -> Outcome:
        goals = torch.stack([target.start + target.delta for target in targets])

        # Each layer closes an equal share of the gap that the layers below have left.
        squared_norm = 0.0
        for written, layer in enumerate(self.layers):
            gaps = goals - last_outputs(self.model, self.layers[-1], [fact.subjects[0] for fact in facts])
            change = self.writers[layer].solve(self._keys(layer, facts), gaps / (len(self.layers) - written))
            self._apply(layer, change)
            self.unsaved[layer].append(change)
            squared_norm += change.squared_norm()

        details = {"loss": fmean(target.loss for target in targets), "steps": fmean(target.steps for target in targets)}
        return Outcome(squared_norm**0.5, details | self.after_write(facts))

    def _keys(self, layer: int, facts: Sequence[Rows]) -> Tensor:
        """(facts, d_in). The bare context weighs as much as all the others together."""
        rows = [subject for fact in facts for subject in fact.subjects]
        keys = last_keys(self.model, layer, rows).unflatten(0, (len(facts), -1))
        return (keys[:, 0] + keys[:, 1:].mean(1)) / 2 if len(self.contexts) > 1 else keys[:, 0]

    def _apply(self, layer: int, change: Change) -> None:
        self.model.add(layer, change.left, change.right)
        if self.protects_earlier_edits and self.writers:
            self.writers[layer].protect(change)

    def save(self) -> Saved:
        tensors = {}
        for layer, changes in self.unsaved.items():
            name = self.model.layout.names[layer]
            tensors[f"{name}.left"] = torch.cat([change.left for change in changes])
            tensors[f"{name}.right"] = torch.cat([change.right for change in changes])
        sizes = [len(change.left) for change in self.unsaved[self.layers[0]]]
        self.unsaved = {layer: [] for layer in self.layers}
        return Saved(tensors, {"round_sizes": sizes, "contexts": self.contexts})

    def restore(self, saved: Saved) -> None:
        self.contexts = saved.notes["contexts"]
        for layer in self.layers:
            name = self.model.layout.names[layer]
            lefts, rights = (
                saved.tensors[f"{name}.{side}"].split(saved.notes["round_sizes"]) for side in Change._fields
            )
            # Round by round and from fresh memory, so that every sum rounds as it did the first time.
            for factors in zip(lefts, rights, strict=True):
                self._apply(layer, Change(*(factor.to(self.model.device, copy=True) for factor in factors)))

    def reset(self) -> None:
        self.model.undo()
        for layer, writer in self.writers.items():
            self.writers[layer] = Writer(self.freedom(layer, self.statistics) if writer.folded else writer.freedom)
        self.unsaved = {layer: [] for layer in self.layers}


class NullSpaceEditor(LocateThenEdit[N]):
    """Writes only in the directions that ordinary text leaves unused, and spares the keys of earlier edits."""

    protects_earlier_edits = True

    def freedom(self, layer: int, statistics: Statistics) -> Tensor:
        split = statistics(NullSpace(layer, self.settings.threshold))
        used, null_values = split["used"].to(self.model.device), split["eigenvalues"][: -len(split["used"]) or None]
        ridge = self.settings.ridge or scales.ridge(null_values)
        if ridge <= 0:
            raise FactflowError(f"layer {layer} has too few distinct keys to derive a ridge. Raise statistics.tokens.")
        for name, value in (("threshold", scales.rounded(null_values[-1].item())), ("ridge", ridge)):
            if getattr(self.settings, name) is None:
                self.derived.setdefault(name, {})[layer] = value
        return torch.eye(used.shape[1], dtype=used.dtype, device=used.device).addmm_(used.T, used, alpha=-1).div_(ridge)
