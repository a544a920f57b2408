"""LocFT-BF (Yang et al., 2025): fine-tuning of one matrix in shuffled epochs over all facts, each with an end token.

The reference code runs once on a whole set. A round here does just that on all the facts so far, from the base weights.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import torch

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Outcome, Saved
from factflow.editors.changes import norm
from factflow.editors.ft import FineTune
from factflow.editors.parts.training import Lesson
from factflow.editors.settings import TuningSettings
from factflow.models.tokens import Example


@dataclass(frozen=True)
class Settings(TuningSettings):
    pass


class LocFT(FineTune[Settings]):
    def start(self) -> None:
        super().start()
        self.requests: list[Request] = []
        self.saved = 0

    def ending(self, example: Example) -> list[int]:
        return self.model.tokens.ending(example)

    def order(self, lessons: Sequence[Lesson], epoch: int) -> list[Lesson]:
        return [lessons[n] for n in torch.randperm(len(lessons), generator=self.draws(epoch), device="cpu").tolist()]

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        self.requests += requests
        latest = {request.question: request for request in self.requests}  # or two answers would pull at one prompt
        self.model.undo()
        totals, details = self.train(list(latest.values()), progress)
        update_norm = norm([total - self.changes.totals.get(name, 0) for name, total in totals.items()])
        for name, total in totals.items():
            self.changes.set(name, total)
        return Outcome(update_norm, details)

    def save(self) -> Saved:
        new, self.saved = self.requests[self.saved :], len(self.requests)
        return Saved(super().save().tensors, {"requests": list(map(astuple, new))})

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self.requests += [Request(*fields) for fields in saved.notes["requests"]]
        self.saved = len(self.requests)
