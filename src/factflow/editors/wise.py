"""WISE (Wang et al., 2024): facts are trained into side copies of one matrix, which a router picks by the prompt.

A copy is kept as its change D from the matrix, which itself stays as it is. With φ the model's activation, a prompt's
score for a copy is the mean over its tokens of ‖φ(Wx + b + Dx) − φ(Wx + b)‖. Training raises that for the fact and
lowers it for ordinary text.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Saved
from factflow.editors.parts.contexts import Contexts
from factflow.editors.parts.losses import AnswerLoss
from factflow.editors.settings import ContextSettings, LayerSettings, Matrix, Need, OrdinaryText, bounded
from factflow.models.base import TrainingExample
from factflow.models.routing import Routed
from factflow.models.shape import Shape

UNRELATED_TOKENS = 32
LONG_PROMPT = 100  # tokens. Past this a mean would drown the few that matter, so the largest counts


@dataclass(frozen=True)
class Settings(ContextSettings, LayerSettings):
    changes_weights = False
    one_layer = True
    # How many contexts of ten tokens the model writes, besides the bare one, if `contexts` is not given.
    prefixes: int = bounded(10, ge=0, le=50)
    # The MLP's matrix that is copied.
    matrix: Matrix = "down"
    # The most steps of training for each fact.
    steps: int = bounded(70, ge=1, le=10_000)
    # The rate of plain gradient descent.
    learning_rate: float = bounded(1.0, gt=0)
    # A fact's training ends once its loss is below this.
    stop_loss: float = bounded(0.01, ge=0)
    # The share of a copy's entries that are trained.
    mask: float = bounded(0.2, gt=0, le=1)
    # The most that any one entry moves.
    clip: float = bounded(1.0, gt=0)
    # The highest score that ordinary text should have. A text's score says how much the copy changes the output for it.
    alpha: float = bounded(5, ge=0)
    # The lowest score that a fact should have.
    beta: float = bounded(20, ge=0)
    # The least gap between those two scores.
    gamma: float = bounded(10, ge=0)
    # A prompt is sent to a copy if it scores this share of the lowest score among the copy's facts.
    threshold: float = bounded(0.88, gt=0)
    # After so many facts, a copy is put aside and a new one begun.
    store_every: int = bounded(500, ge=1)
    # After so many facts, the copies that were put aside are merged by TIES.
    merge_every: int = bounded(1000, ge=1)
    # The share of each copy's entries that merging keeps.
    density: float = bounded(0.53, gt=0, le=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.merge_every % self.store_every:
            raise ValueError(f"merge_every must be a multiple of store_every ({self.store_every})")

    def needs(self) -> list[Need]:
        return [OrdinaryText()]

    def held_bytes(self, shape: Shape) -> int:
        return (8 + 2 * self.merge_every // self.store_every) * shape.matrix_bytes


@dataclass
class Copy:
    change: Tensor  # D: (d_out, d_in)
    lowest: float = math.inf  # the lowest score of a fact right after it was trained in


class Wise(Editor[Settings]):
    def compose(self) -> None:
        [self.layer] = self.settings.edited_layers
        self.linear = self.model.architecture.linear(self.layer, self.settings.matrix)
        self.activation = self.model.architecture.activation
        self.contexts = Contexts(self.model, self.settings, self.seed)

    def start(self) -> None:
        self.copies: list[Copy] = []  # the merged ones, those put aside, and the one in training
        self.edits = 0
        self.settled = 0  # how many merged copies are saved already

    @cached_property
    def text(self) -> list[int]:
        return self.supply(OrdinaryText())["tokens"].tolist()

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        settings, matrix = self.settings, self.model.architecture.matrix(self.layer, self.settings.matrix)
        results, mask = [], None
        for request in requests:
            shard, place = divmod(self.edits, settings.store_every)
            if not place:
                self.copies.append(Copy(torch.zeros(matrix.shape, device=matrix.device)))
            if mask is None or not place:
                uniform = torch.rand(matrix.shape, generator=self.draws("mask", shard), device="cpu")
                mask = (uniform < settings.mask).to(matrix.device, torch.float32)
            results.append(self._train(self.copies[-1], mask, request))
            self.edits += 1
            if not self.edits % settings.merge_every:
                first = self.edits // settings.merge_every - 1
                changes, lowest = zip(*((each.change, each.lowest) for each in self.copies[first:]), strict=True)
                self.copies[first:] = [Copy(ties(changes, settings.density), min(lowest))]
            progress(len(results) / len(requests))
        self._wrap()
        losses, steps = zip(*results, strict=True)
        return Outcome(0.0, {"loss": fmean(losses), "steps": fmean(steps), "copies": len(self.copies)})

    def _train(self, copy: Copy, mask: Tensor, request: Request) -> tuple[float, int]:
        """Teach the copy one fact. Returns the last loss and the steps taken."""
        model, settings = self.model, self.settings
        examples = self.contexts.rows([request])[0].examples
        routed = TrainingExample(request, [(Routed.whole(example.prompt, 0), example.answer) for example in examples])
        objective = AnswerLoss(model, [routed], self.layer)
        rows = [*(example.prompt for example in examples), self._unrelated()]
        inputs, outputs = zip(*model.at_every_token(self.linear, rows, lambda *pair: pair), strict=True)
        stacked, lengths = (torch.cat(inputs), torch.cat(outputs)), list(map(len, rows))

        change = copy.change.clone().requires_grad_()
        with model.branching({self.linear: lambda x, y, _: y + x @ change.T}):
            for step in range(1, settings.steps + 1):  # noqa: B007
                *own, other = map(_pooled, self._distances(change, *stacked).split(lengths))
                fact = torch.stack(own).mean()
                margins = torch.stack([other - settings.alpha, settings.beta - fact, settings.gamma - fact + other])
                loss = objective([routed])[0].sum() + margins.relu().sum().to(model.device)
                if loss < settings.stop_loss:
                    break
                [gradient] = torch.autograd.grad(loss, change)
                with torch.no_grad():
                    change.addcmul_(gradient, mask, value=-settings.learning_rate).clamp_(-settings.clip, settings.clip)
        copy.change = change.detach()
        copy.lowest = min(copy.lowest, _pooled(self._distances(copy.change, inputs[0], outputs[0])).item())
        return loss.item(), step

    def _unrelated(self) -> list[int]:
        starts = max(len(self.text) - UNRELATED_TOKENS, 1)
        start = int(torch.randint(starts, (), generator=self.draws("text", self.edits), device="cpu"))
        return self.model.tokens.prompt(self.model.tokens.decode(self.text[start : start + UNRELATED_TOKENS]))

    def _distances(self, change: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        """How far the change moves each token: (tokens,)."""
        inputs, outputs = inputs.to(change.device), outputs.to(change.device)
        return (self.activation(outputs + inputs @ change.T) - self.activation(outputs)).norm(dim=1)

    def _wrap(self) -> None:
        def choose(inputs: Tensor, outputs: Tensor) -> int | None:
            scores = [_pooled(self._distances(copy.change, inputs, outputs)).item() for copy in self.copies]
            stirred = [n for n, copy in enumerate(self.copies) if scores[n] >= self.settings.threshold * copy.lowest]
            return max(stirred, key=scores.__getitem__, default=None)

        def router(prompts: Sequence[list[int]], _: Sequence[int]) -> list[Routed]:
            return list(map(Routed.whole, prompts, self.model.at_every_token(self.linear, prompts, choose)))

        def branch(inputs: Tensor, outputs: Tensor, routes: Tensor) -> Tensor:
            for route in routes.unique().tolist():
                outputs[routes == route] += inputs[routes == route] @ self.copies[route].change.T
            return outputs

        self.model.router, self.model.branches = router, {self.linear: branch}

    def save(self) -> Saved:
        unsettled, self.settled = self.copies[self.settled :], self.edits // self.settings.merge_every
        notes = {"edits": self.edits, "lowest": [copy.lowest for copy in unsettled]}
        return super().save() | Saved({"copies": torch.stack([copy.change for copy in unsettled])}, notes)

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        changes = saved.tensors["copies"].to(self.linear.weight.device)
        self.copies[self.settled :] = map(Copy, changes, saved.notes["lowest"])
        self.edits = saved.notes["edits"]
        self.settled = self.edits // self.settings.merge_every
        self._wrap()


def _pooled(distances: Tensor) -> Tensor:
    return distances.max() if len(distances) > LONG_PROMPT else distances.mean()


def ties(changes: Sequence[Tensor], density: float) -> Tensor:
    """Yadav et al. (2023): keep each change's largest entries, elect a sign for each, and average what agrees."""
    stacked = torch.stack(list(changes)).flatten(1)
    largest = stacked.abs().topk(max(round(density * stacked.shape[1]), 1), dim=1, sorted=False).indices
    kept = torch.zeros_like(stacked).scatter_(1, largest, stacked.gather(1, largest))
    agree = kept * kept.sum(0).sign() > 0
    return ((kept * agree).sum(0) / agree.sum(0).clamp(min=1)).view_as(changes[0])
