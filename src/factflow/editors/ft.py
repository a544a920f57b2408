"""Fine-tuning: gradient descent on the new answers, with a fresh optimiser for each round.

What is trained is a float32 change beside each frozen weight, so a 16-bit checkpoint's rounding loses no step.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import AnyModelEditor, Outcome, Saved
from factflow.editors.changes import Dense, norm
from factflow.editors.parts.training import Lesson, Marks, course_for
from factflow.editors.settings import TuningSettings
from factflow.models.products import matrix_of
from factflow.models.routing import Routed
from factflow.models.tokens import Example

S = TypeVar("S", bound=TuningSettings)

OPTIMIZERS: dict[str, Any] = {"adam": partial(torch.optim.Adam, fused=True), "rmsprop": torch.optim.RMSprop}


@dataclass(frozen=True)
class Settings(TuningSettings):
    pass


class FineTune(AnyModelEditor[S]):
    def start(self) -> None:
        self.changes = Dense(self.model.weights)

    def lesson(self, request: Request) -> Lesson:
        example = self.model.tokens.example(request.prompt, request.target, request)
        rows = [(Routed(example.prompt), example.answer + self.ending(example))]
        return Lesson(request, rows, self.settings.loss == "last_position")

    def ending(self, example: Example) -> list[int]:
        """What to teach after an answer."""
        return []

    def order(self, lessons: Sequence[Lesson], epoch: int) -> Sequence[Lesson]:
        return lessons

    def constrain(self, change: Tensor) -> None:
        """After each step, in place."""

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        changes, details = self.train(requests, progress)
        for name, change in changes.items():
            self.changes.add(name, change)
        return Outcome(norm(list(changes.values())), details)

    def train(self, requests: Sequence[Request], progress: Progress) -> tuple[dict[str, Tensor], dict[str, float]]:
        """The change that teaches the facts, by the name of its parameter. The model stays as it is."""
        settings = self.settings
        course = course_for(self.model, [self.lesson(request) for request in requests], settings.edited_layers[0])
        with ExitStack() as hooks:
            changes = self._attach(hooks)
            optimizer = OPTIMIZERS[settings.optimizer](changes.values(), lr=settings.learning_rate)
            for epoch in range(1, settings.steps + 1):
                lessons, seen = self.order(course.lessons, epoch), Marks([], True)
                for first in range(0, len(lessons), settings.mini_batch):
                    batch = lessons[first : first + settings.mini_batch]
                    marks = course.backward(list(changes.values()), dict.fromkeys(batch, 1 / len(batch)))
                    seen = Marks(seen.losses + marks.losses, seen.correct and marks.correct)
                    if not self._learnt(marks):
                        optimizer.step()
                        for change in changes.values():
                            self.constrain(change.detach())
                progress(epoch / settings.steps)
                if self._learnt(seen):
                    break
        return {name: change.detach() for name, change in changes.items()}, {"loss": fmean(seen.losses), "steps": epoch}

    def _learnt(self, marks: Marks) -> bool:
        return marks.correct if self.settings.until == "correct" else fmean(marks.losses) < self.settings.stop_loss

    def _attach(self, hooks: ExitStack) -> dict[str, Tensor]:
        """Give each trained parameter a change of zero, which counts in every pass until `hooks` is closed."""

        def add(changes: list[Tensor], _: Any, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
            return outputs + torch.nn.functional.linear(inputs[0].to(outputs), *changes)

        whole_blocks = self.settings.trains != "mlp_output"
        found: dict[str, Tensor] = {}
        for path, linear in self.model.matrices(
            self.settings.edited_layers, "block" if whole_blocks else "mlp_output"
        ).items():
            parameters = {"weight": matrix_of(linear), "bias": None if whole_blocks else linear.bias}
            own = {
                f"{path}.{kind}": torch.zeros(value.shape, device=value.device, requires_grad=True)
                for kind, value in parameters.items()
                if value is not None
            }
            hooks.enter_context(linear.register_forward_hook(partial(add, list(own.values()))))
            found |= own
        return found

    def save(self) -> Saved:
        return self.changes.save()

    def restore(self, saved: Saved) -> None:
        self.changes.restore(saved)
