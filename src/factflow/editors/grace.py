"""GRACE (Hartvigsen et al., 2023): a codebook at one linear map. No weight changes.

If the map's input at a prompt's last token lies in one of the book's balls, that ball's value replaces its output at
that token. Keys do not depend on values, so a round places all its keys, and then trains many values at once.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from factflow.common.progress import Progress, portion, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Saved
from factflow.editors.parts import scales
from factflow.editors.parts.codebook import Codebook
from factflow.editors.parts.losses import AnswerLoss
from factflow.editors.settings import LayerSettings, Matrix, bounded
from factflow.models.base import TrainingExample
from factflow.models.routing import Routed
from factflow.models.runners.base import Tap


@dataclass(frozen=True)
class Settings(LayerSettings):
    changes_weights = False
    one_layer = True
    matrix: Matrix = "down"  # its input is the key, and its output is replaced
    radius: float | None = bounded(None, gt=0)  # ε, of a new ball. None: from the length of the keys
    steps: int = bounded(50, ge=1, le=10_000)  # of training a value
    learning_rate: float = bounded(1.0, gt=0)  # Adam's


class Grace(Editor[Settings]):
    def start(self) -> None:
        [self.layer] = self.settings.edited_layers
        self.linear = self.model.architecture.linear(self.layer, self.settings.matrix)
        self.book = Codebook()
        self.values: dict[int, Tensor] = {}  # by ball

    def prepare(self) -> None:
        if self.settings.radius is None:
            self.derived["radius"] = scales.radius(self.model, self._keys)
            self.settings = replace(self.settings, radius=self.derived["radius"])

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        assert self.settings.radius, "call prepare() before editing"
        examples = [self.model.tokens.of(request) for request in requests]
        keys = self._keys([example.prompt for example in examples])

        # Facts that share a ball train its value in turn, so the nth of each ball is in the nth wave.
        waves: dict[int, dict[int, TrainingExample]] = defaultdict(dict)
        turns: Counter[int] = Counter()
        for request, example, key in zip(requests, examples, keys, strict=True):
            ball, _ = self.book.insert(key, request.target, self.settings.radius)
            wave = waves[turns[ball]]
            wave[ball] = TrainingExample(request, [(Routed.at_end(example.prompt, len(wave)), example.answer)])
            turns[ball] += 1

        losses: list[float] = []
        for wave in waves.values():
            losses += self._train(
                wave, portion(progress, len(losses) / len(keys), (len(losses) + len(wave)) / len(keys))
            )
        self._wrap()
        return Outcome(0.0, {"loss": fmean(losses), "entries": len(self.book)})

    def _train(self, examples: dict[int, TrainingExample], progress: Progress) -> list[float]:
        """Each ball's value on its example, whose route is its place among them."""
        width = len(self.model.architecture.matrix(self.layer, self.settings.matrix))
        for ball in examples.keys() - self.values.keys():
            self.values[ball] = torch.rand(width, generator=self.draws(ball), device="cpu")
        values = torch.stack([self.values[ball] for ball in examples]).to(self.linear.weight.device).requires_grad_()
        adam = torch.optim.Adam([values], lr=self.settings.learning_rate)  # elementwise, so each has its own moments
        objective = AnswerLoss(self.model, list(examples.values()), self.layer)
        with self.model.branching({self.linear: lambda _, __, routes: values[routes]}):
            for step in range(1, self.settings.steps + 1):
                result = objective.backward([values], dict.fromkeys(objective.examples, 1.0))
                adam.step()
                progress(step / self.settings.steps)
        self.values |= zip(examples, values.detach().cpu(), strict=True)
        return list(result.losses)

    def _keys(self, prompts: Sequence[list[int]]) -> Tensor:
        return self.model.at_last_token(Tap(self.linear, "input"), prompts).cpu()

    def _wrap(self) -> None:
        def router(prompts: Sequence[list[int]], _: Sequence[int]) -> list[Routed]:
            return list(map(Routed.at_end, prompts, self.book.find(self._keys(prompts))))

        def branch(_: Tensor, __: Tensor, routes: Tensor) -> Tensor:
            return torch.stack([self.values[ball] for ball in routes.tolist()])

        self.model.router, self.model.branches = router, {self.linear: branch}

    def save(self) -> Saved:
        book = self.book.save()
        values = torch.stack([self.values[ball] for ball in book.notes["balls"]])
        return book | Saved({"values": values}, {})

    def restore(self, saved: Saved) -> None:
        self.book.restore(saved)
        self.values |= zip(saved.notes["balls"], saved.tensors["values"], strict=True)
        self._wrap()
