"""Write a whole round by least squares, layer by layer, and keep later rounds off its keys."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from factflow.data.cases import Request
from factflow.editors.base import Part, Saved
from factflow.editors.changes import Change, LowRank
from factflow.editors.parts.locate import Target
from factflow.editors.parts.solver import Solver
from factflow.models.decoder import Decoder
from factflow.models.runners.base import FactRows

Equations = Callable[[int], tuple[Tensor, Tensor]]  # a layer's keys and residuals, once the layers below it are written


def mean_keys(
    model: Decoder, layers: Sequence[int], facts: Sequence[FactRows], bare_share: float = 0.5
) -> Iterator[Tensor]:
    """Layer by layer, (facts, d_in). The other contexts share what the bare one does not have."""
    for flat in model.runner.keys_by_layer(layers, [subject for fact in facts for subject in fact.subjects]):
        keys = flat.unflatten(0, (len(facts), -1))
        yield keys[:, 1:].mean(1).lerp(keys[:, 0], bare_share) if keys.shape[1] > 1 else keys[:, 0]


class LeastSquares(Part):
    def __init__(self, model: Decoder, layers: Sequence[int], inverse: Callable[[int], Tensor], protect: bool) -> None:
        """`inverse` gives a layer's matrix A of solver.py, before any edit. `protect` is for the written keys."""
        self.model, self.layers, self.inverse, self.protect = model, layers, inverse, protect
        self.changes = LowRank(model.weights)
        self.solvers: dict[int, Solver] = {}  # once prepared
        self._forget_unsaved()

    def prepare(self) -> dict[str, Any]:
        self.solvers = {layer: Solver(self.inverse(layer)) for layer in self.layers}
        return {}

    def __call__(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> float:
        return self.solve([fact.request for fact in facts], self.spread(facts, targets))

    def spread(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> Equations:
        """As MEMIT spreads it: each layer closes an equal share of the gap that the layers below it have left."""
        model, deltas = self.model, torch.stack([target.delta for target in targets])
        goals, bare = torch.stack([target.start for target in targets]) + deltas, [fact.subjects[0] for fact in facts]
        keys = mean_keys(model, self.layers, facts)

        def given_by(layer: int) -> Tensor:
            """What this round's write to the layer adds, in the units of δ."""
            left, right = self.changes.unsaved[model.architecture.name(layer)][-1]
            return model.reach.gains[layer] * (model.last_keys(layer, bare) @ right.T) @ left

        def equations(layer: int) -> tuple[Tensor, Tensor]:
            done = self.layers.index(layer)
            if model.reach.is_linear:
                gaps = goals - model.last_outputs(self.layers[-1], bare)
            else:  # the search has shared δ among the MLPs' outputs, and no block's output is a goal
                gaps = deltas.sub_(given_by(self.layers[done - 1])) if done else deltas
            return next(keys), gaps / (len(self.layers) - done)

        return equations

    def solve(
        self,
        requests: Sequence[Request],
        equations: Equations,
        spared: Callable[[int], Tensor] | None = None,
        least_share: float = 0,
    ) -> float:
        """`spared` gives keys of a layer whose outputs this write is to leave as they are. Returns the norm."""
        assert self.solvers, "call prepare() before editing"
        revisable = self.protect and all(request.revisable for request in requests)
        rows = {request.question: row for row, request in enumerate(requests) if revisable}
        self.questions.append(list(rows))

        squared_norm = 0.0
        for layer, solver in self.solvers.items():
            keys, residuals = equations(layer)
            solver.unprotect(rows)  # or the answers that these facts replace would hold them off
            writer = solver.sparing(spared(layer)) if spared else solver
            residuals = writer.strengthened(keys, residuals, least_share)
            change = writer.solve(keys, residuals / self.model.reach.gains[layer])
            self.changes.add(self.model.architecture.name(layer), change)
            self.keys[layer].append(keys[list(rows.values())].cpu())
            self._protect(solver, change, dict(zip(rows, self.keys[layer][-1], strict=True)))
            squared_norm += change.squared_norm()
        return squared_norm**0.5

    def _protect(self, solver: Solver, change: Change, revisable: dict[str, Tensor]) -> None:
        if revisable:
            solver.protect_revisable(revisable)
        elif self.protect:
            solver.protect(change)

    def _forget_unsaved(self) -> None:
        # Each write's facts that may yet be replaced, by their questions, and their keys.
        self.questions: list[list[str]] = []
        self.keys: dict[int, list[Tensor]] = {layer: [] for layer in self.layers}

    def save(self) -> Saved:
        keys = {f"keys.{layer}": torch.cat(own) for layer, own in self.keys.items() if any(self.questions)}
        saved = self.changes.save() | Saved(keys, {"questions": self.questions})
        self._forget_unsaved()
        return saved

    def restore(self, saved: Saved) -> None:
        changes = self.changes.replay(saved)
        for layer, solver in self.solvers.items() if self.protect else ():
            keys = iter(saved.tensors.get(f"keys.{layer}", ()))
            writes = zip(changes[self.model.architecture.name(layer)], saved.notes["questions"], strict=True)
            for change, questions in writes:
                solver.unprotect(questions)
                self._protect(solver, change, {question: next(keys) for question in questions})

    def reset(self) -> None:
        self.changes.reset()
        self._forget_unsaved()
        for layer, solver in self.solvers.items():
            self.solvers[layer] = Solver(self.inverse(layer) if solver.folded else solver.inverse)
