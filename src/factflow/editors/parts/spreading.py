"""Write a whole round by least squares, spread over several layers, and keep later rounds off its keys."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from factflow.editors.base import Saved
from factflow.editors.changes import Change
from factflow.editors.parts.contexts import Rows
from factflow.editors.parts.live import Target
from factflow.editors.parts.locate import LocateThenEdit
from factflow.editors.parts.write import Writer
from factflow.editors.settings import WriteSettings
from factflow.models.reading import last_keys, last_outputs

S = TypeVar("S", bound=WriteSettings)


class SpreadingEditor(LocateThenEdit[S]):
    bare_share = 0.5  # of a fact's key. Its other contexts have the rest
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
        # Away from a subject, keys resemble each other. Telling them apart takes a closer fit and firmer protection.
        emphases = [[1 if each.request.has_subject else self.settings.emphasis**0.5] for each in facts]
        weights = targets[0].delta.new_tensor(emphases)
        liftable = self.protects_earlier_edits() and all(fact.request.revisable for fact in facts)
        rows = {fact.request.question: row for row, fact in enumerate(facts) if liftable}
        self.questions.append(list(rows))

        squared_norm = 0.0
        for layer in self.layers:
            writer, keys = self.writers[layer], weights * self.fact_keys(layer, facts)
            writer.lift(rows)  # or the answers that these facts replace would hold them off
            change = writer.solve(keys, weights * self.residuals(layer, facts, targets))
            self.changes.add(self.model.layout.name(layer), change)
            self.keys[layer].append(keys[list(rows.values())].cpu())
            self._protect(writer, change, dict(zip(rows, self.keys[layer][-1], strict=True)))
            squared_norm += change.squared_norm()
        return squared_norm**0.5

    def residuals(self, layer: int, facts: Sequence[Rows], targets: Sequence[Target]) -> Tensor:
        """What the layer is to add, (facts, d): an equal share of the gap that the layers below have left."""
        goals = torch.stack([target.start + target.delta for target in targets])
        gaps = goals - last_outputs(self.model, self.layers[-1], [fact.subjects[0] for fact in facts])
        return gaps / len(self.layers[self.layers.index(layer) :])

    def fact_keys(self, layer: int, facts: Sequence[Rows]) -> Tensor:
        """(facts, d_in)"""
        rows = [subject for fact in facts for subject in fact.subjects]
        keys = last_keys(self.model, layer, rows).float().unflatten(0, (len(facts), -1))
        return keys[:, 1:].mean(1).lerp(keys[:, 0], self.bare_share) if len(self.contexts) > 1 else keys[:, 0]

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
