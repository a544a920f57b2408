"""The loss on facts' answers, for editors that train something in a model's blocks.

In a decoder, the blocks before the first that is trained run once. The head runs only where an answer is read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.models.base import Model
from factflow.models.model import LanguageModel
from factflow.models.packing import Pack, Tree
from factflow.models.routing import Routed
from factflow.models.tokens import Example

CPU_TOKENS = 768  # per batch: more adds padding

R = TypeVar("R")


class Lesson:
    """A fact's rows as one tree. Its loss is a mean over each row's answer tokens, then over the rows."""

    def __init__(self, request: Request, rows: Sequence[tuple[Routed, list[int]]], last_position: bool = False) -> None:
        """`rows` holds prompts with their answers. `last_position` reads every answer token at the prompt's end."""
        self.request, self.rows, self.tree = request, rows, Tree()
        self.places: list[int] = []
        self.tokens: list[int] = []
        self.weights: list[float] = []
        for prompt, answer in rows:
            nodes = self.tree.add(prompt.prompt if last_position else prompt.inputs(answer))
            self.places += nodes[-1:] * len(answer) if last_position else nodes[-len(answer) :]
            self.tokens += answer
            self.weights += [1 / (len(answer) * len(rows))] * len(answer)

    def __len__(self) -> int:
        return len(self.tree)


@dataclass(frozen=True)
class Marks:
    """How lessons stood before a step."""

    losses: list[float]
    correct: bool  # every answer token of every lesson was the top one


class PlainCourse:
    """Lessons for any kind of model, run whole."""

    def __init__(self, model: Model, lessons: Sequence[Lesson]) -> None:
        self.model, self.lessons = model, lessons

    def map(
        self, work: Callable[[Sequence[Lesson]], R], lessons: Sequence[Lesson]
    ) -> Iterator[tuple[Sequence[Lesson], R]]:
        """In batches that fit the memory."""
        return self.model.budget.map(work, sorted(lessons, key=len), len, self.model.shape.search_bytes, CPU_TOKENS)

    def logits(self, batch: Sequence[Lesson]) -> Tensor:
        """For each answer token."""
        return self.model.answer_logits(
            [Example(prompt.prompt, answer) for each in batch for prompt, answer in each.rows]
        )

    def losses(self, batch: Sequence[Lesson]) -> tuple[Tensor, bool]:
        """Each lesson's loss, with its gradient; and whether all their answer tokens are the top ones."""
        logits = self.logits(batch)
        tokens = torch.tensor([token for lesson in batch for token in lesson.tokens], device=logits.device)
        nll = torch.nn.functional.cross_entropy(logits, tokens, reduction="none")
        weighted = nll * nll.new_tensor([weight for lesson in batch for weight in lesson.weights])
        losses = torch.stack([own.sum() for own in weighted.split([len(lesson.places) for lesson in batch])])
        if not losses.isfinite().all():
            request = batch[int((~losses.isfinite()).nonzero()[0])].request
            raise FactflowError(f"the loss is not finite for {request}. Lower learning_rate, or leave it out.")
        return losses, logits.argmax(-1).equal(tokens)

    def backward(self, parameters: Sequence[Tensor], shares: dict[Lesson, float]) -> Marks:
        """Set the parameters' gradients to those of a weighted sum of some lessons' losses."""

        def work(batch: Sequence[Lesson]) -> tuple[list[float], bool, Sequence[Tensor]]:
            losses, correct = self.losses(batch)
            total = losses @ losses.new_tensor([shares[lesson] for lesson in batch])
            return losses.tolist(), correct, torch.autograd.grad(total, parameters)

        marks = Marks([], True)
        for _, (losses, correct, gradients) in self.map(work, list(shares)):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                so_far = parameter.grad if marks.losses else None
                parameter.grad = gradient.contiguous() if so_far is None else so_far.add_(gradient)
            marks = Marks(marks.losses + losses, marks.correct and correct)
        return marks


class Course(PlainCourse):
    """Lessons for a decoder, for training something that lies in block `layer` or later."""

    model: LanguageModel

    def __init__(self, model: LanguageModel, lessons: Sequence[Lesson], layer: int) -> None:
        super().__init__(model, lessons)
        self.layer = layer
        self.hidden: dict[Lesson, Tensor] = {}  # what block `layer` takes: (tokens, d)
        if layer:
            for batch, states in self.map(self._frozen, lessons):
                self.hidden |= {lesson: state[: len(lesson)] for lesson, state in zip(batch, states, strict=True)}

    def logits(self, batch: Sequence[Lesson]) -> Tensor:
        model, pack = self.model, self._pack(batch)
        owners = pack.tokens.new_tensor([row for row, lesson in enumerate(batch) for _ in lesson.places])
        places = owners * pack.tokens.shape[1] + owners.new_tensor([place for each in batch for place in each.places])
        read, slots = places.unique(return_inverse=True)
        with model.short_sequences(), model.fast():
            if self.layer:
                hidden = pad_sequence([self.hidden[lesson] for lesson in batch], batch_first=True)
                final = model.run_after(self.layer - 1, hidden, pack, read)
            else:
                final = model.run(pack, read)
        return model.fast_logits(final[slots])

    @torch.no_grad()
    def _frozen(self, batch: Sequence[Lesson]) -> Tensor:
        with self.model.fast():
            return self.model.block_output(self.layer - 1, self._pack(batch)).float()

    def _pack(self, batch: Sequence[Lesson]) -> Pack:
        return Pack.of([lesson.tree for lesson in batch], self.model.device)


def course_for(model: Model, lessons: Sequence[Lesson], layer: int) -> PlainCourse:
    return Course(model, lessons, layer) if isinstance(model, LanguageModel) else PlainCourse(model, lessons)
