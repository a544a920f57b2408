"""Tutor: each fact is trained under many views, and held in place by near misses. docs/tutor.md has the evidence.

The loss is the answer's on views of its prompt, a contrast between each view and its twin with another name, and the KL
divergence from the unedited model on near misses, everyday chat and ordinary text. Only MLP output matrices change.
Later rounds replay the facts of earlier ones.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from statistics import fmean, geometric_mean

import torch
from torch import Tensor

from factflow.common.progress import Progress, portion, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Part, Saved
from factflow.editors.changes import Dense, norm
from factflow.editors.parts.grading import Graded, Grader
from factflow.editors.parts.lessons import Lessons, Line, Material, Topic
from factflow.editors.parts.losses import check_finite
from factflow.editors.parts.phrases import EVERYDAY
from factflow.editors.parts.self_written import Named, Writer
from factflow.editors.parts.whitened_muon import WhitenedMuon, whitener
from factflow.editors.parts.words import is_question, names_in
from factflow.editors.settings import Covariance, LayerSettings, Need, OrdinaryText, bounded
from factflow.models.base import TrainingExample
from factflow.models.gradients import adding
from factflow.models.routing import Routed
from factflow.models.shape import Shape
from factflow.statistics.sampling import made_up_names, vocabulary

MOST_LAYERS = 9
MOST_REPLIES = 6  # to a fact's other questions
WARM_UP = 3  # steps
WRITING = 0.12  # about the share of a round's time that the model spends on writing
MADE_UP_NAMES = 500
MOST_TEXT = 2**15  # tokens


@dataclass(frozen=True)
class Settings(LayerSettings):
    # The steps that each round takes, besides those for its facts. With the defaults, 30 facts take 30 + 4 × 30.
    steps: int = bounded(30, ge=1, le=10_000)
    # More steps make fewer leaks, and take longer.
    steps_per_fact: float = bounded(4, ge=0, le=1000)
    # How many ways of asking a fact are trained in each step.
    views: int = bounded(14, ge=1, le=1000)
    # How many similar prompts are held in place for each of those.
    near_misses: float = bounded(1.2, ge=0, le=20)
    # How often the model tries to reword a fact, to ask other questions about it, and to replace each of its names.
    samples: int = bounded(12, ge=0, le=1000)
    # How far a step moves a block's output on ordinary text, as a share of that output's length.
    learning_rate: float = bounded(0.0013, gt=0)
    # The weight of a near miss, where a view counts 1. Higher leaks less, and carries over to fewer rewordings.
    near_miss_weight: float = bounded(0.8, ge=0)
    # The weight of making the answer likelier in a view than in its twin, which has another name.
    contrast_weight: float = bounded(2, ge=0)
    # The weight of keeping an everyday prompt or a passage of text as it was.
    anchor_weight: float = bounded(7, ge=0)

    def usual_layers(self, depth: int) -> Sequence[int]:
        """A change to the first few raises perplexity most."""
        first, last = max(depth // 10, min(3, depth // 4)), depth * 5 // 6
        gaps = max(min((last - first) // 2, MOST_LAYERS - 1), 1)
        return [first + round((last - first) * n / gaps) for n in range(gaps + 1)]

    def needs(self) -> list[Need]:
        return [OrdinaryText(), *(Covariance(layer) for layer in self.edited_layers)]

    def held_bytes(self, shape: Shape) -> int:
        # C⁻¹; and the change before and now, its velocity, two gradients and the weight in float32.
        return len(self.edited_layers) * (shape.square_bytes // 2 + 6 * shape.matrix_bytes)


class Tutor(Editor[Settings]):
    def compose(self) -> None:
        settings, self.layers = self.settings, self.settings.edited_layers
        self.changes, self.taught = Dense(self.model.weights), Taught()
        self.grader = Grader(settings.near_miss_weight, settings.contrast_weight, settings.anchor_weight)

    def prepare(self) -> None:
        model, text = self.model, self.supply(OrdinaryText())["tokens"][:MOST_TEXT].tolist()
        self.pieces = vocabulary(model.tokens)
        prompts = EVERYDAY if model.tokens.format.is_chat else ()
        replies = Writer(model, self.pieces, self.draws()).replies(prompts)
        everyday = [(prompt, reply) for prompt, reply in zip(prompts, replies, strict=True) if reply]
        self.lessons = Lessons(model.tokens, made_up_names(model.tokens, MADE_UP_NAMES), everyday, text)
        self.whiteners = [
            whitener(
                self.supply(Covariance(layer))["covariance"].to(model.architecture.linear(layer).weight.device), layer
            )
            for layer in self.layers
        ]
        sample = model.tokens.ordinary_text()
        rows = [sample[:end] for end in range(2, len(sample) + 1)]
        self.hidden_norm = geometric_mean(model.last_outputs(n, rows).norm(dim=1).median().item() for n in self.layers)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        """The change is trained beside the base weights, so that one model is both the pupil and its own reference."""
        names = [self.model.architecture.name(layer) for layer in self.layers]
        before = dict(self.changes.totals)
        self.model.undo()
        try:
            scores = self.model.score([self.model.tokens.of(request) for request in requests])
            check_finite(torch.tensor([score.logprob for score in scores], device="cpu"), requests, "Reword it")
            materials = self._materials(requests)
            progress(WRITING)
            start = [before.get(name, torch.zeros_like(self.model.weights.base(name))) for name in names]
            totals, details = self._train(materials, start, portion(progress, WRITING, 1))
            before = dict(zip(names, totals, strict=True))
            self.taught.add(materials)
        finally:
            for name, total in before.items():
                self.changes.set(name, total)
        return Outcome(norm([new - old for new, old in zip(totals, start, strict=True)]), details)

    def _materials(self, requests: Sequence[Request]) -> list[Material]:
        names = names_in(requests, self.model)
        named = [Named(each.prompt, tuple(own), each.target) for each, own in zip(requests, names, strict=True)]
        writer, count = Writer(self.model, self.pieces, self.draws(*named)), self.settings.samples
        questions = [each for each in named if is_question(each.text, self.model.tokens)]
        variants = dict(zip(questions, writer.variants(questions, count), strict=True))
        fitting = writer.fitting_names(named, count)
        written = [variants.get(each, ([], [])) for each in named]
        prompts = [[each.prompt, *each.protected, *written[n][1][:MOST_REPLIES]] for n, each in enumerate(requests)]
        replies = (self.model.tokens.decode(reply).strip() for reply in writer.replies(list(chain(*prompts))))
        return [
            Material(request, names[n], *written[n], fitting[n], dict(zip(prompts[n], replies, strict=False)))
            for n, request in enumerate(requests)
        ]

    def _train(
        self, materials: list[Material], start: list[Tensor], progress: Progress
    ) -> tuple[list[Tensor], dict[str, float]]:
        settings, new = self.settings, {each.request.question: each for each in materials}
        topics = [Topic(each, key in new) for key, each in (self.taught.standing | new).items()]
        self.lessons.teach(topics)
        changes = [total.clone().requires_grad_() for total in start]
        optimizer = WhitenedMuon(changes, self.whiteners)
        steps = settings.steps + round(settings.steps_per_fact * len(new))
        draws = random.Random(repr((self.seed, len(topics), list(new))))

        for step in range(steps):
            chats = self.lessons.draw(step, settings.views, settings.near_misses, draws)
            schedule = min((step + 1) / WARM_UP, 1, 2 * (1 - step / steps))
            size = settings.learning_rate * self.hidden_norm * schedule
            optimizer.step(self._gradients(chats, changes), [size / self.model.reach.gains[n] for n in self.layers])
            progress((step + 1) / steps)
        details = {"steps": steps, "view_error": fmean(topic.rate("opening") for topic in topics if topic.is_new)}
        return [change.detach() for change in changes], details

    def _gradients(self, chats: list[list[Line]], changes: list[Tensor]) -> list[Tensor]:
        model, linears = self.model, map(self.model.architecture.linear, self.layers)
        terms = {
            linear: partial(torch.nn.functional.linear, weight=change)
            for linear, change in zip(linears, changes, strict=True)
        }

        def work(batch: Sequence[list[Line]]) -> tuple[list[Graded], Sequence[Tensor]]:
            with torch.no_grad():
                before = self._logprobs([[line for line in chat if line.kind != "view"] for chat in batch])
            with adding(terms):
                now = self._logprobs(batch)
            graded = [self.grader.grade(line, now, before) for line in now]
            losses = torch.stack([each.loss for each in graded])
            check_finite(losses, [each.topic.request for each in graded], "Lower learning_rate")
            return graded, torch.autograd.grad(losses.sum(), changes)

        totals = list(map(torch.zeros_like, changes))
        per_token = model.shape.search_bytes + model.shape.loss_bytes
        for _, (graded, gradients) in model.budget.map(work, chats, _size, per_token, on_cpu=1):
            for total, gradient in zip(totals, gradients, strict=True):
                total += gradient
            for each in graded:
                each.topic.note(each.mistakes)
        return totals

    def _logprobs(self, chats: Sequence[list[Line]]) -> dict[Line, Tensor]:
        """For each line, (its answer's tokens, vocabulary). The lines of a chat share its opening."""
        rows = [[(Routed(line.example.prompt), line.example.answer) for line in chat] for chat in chats if chat]
        if not (examples := [TrainingExample(self.lessons.topics[0].request, own) for own in rows]):
            return {}
        logits = self.model.trainer(examples, 0)(examples)
        lengths = {line: len(line.example.answer) for line in chain(*chats)}
        return dict(zip(lengths, logits.log_softmax(-1).split(list(lengths.values())), strict=True))


def _size(chat: list[Line]) -> int:
    return sum(len(line.example.inputs) for line in chat)


class Taught(Part):
    """The facts of earlier rounds that still stand, by their questions."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.standing: dict[str, Material] = {}
        self.unsaved: list[Material] = []

    def add(self, materials: Sequence[Material]) -> None:
        self._stand(materials)
        self.unsaved += materials

    def _stand(self, materials: Iterable[Material]) -> None:
        self.standing |= {each.request.question: each for each in materials}

    def save(self) -> Saved:
        new, self.unsaved = self.unsaved, []
        return Saved({}, {"taught": [asdict(replace(each, request=replace(each.request, origin=""))) for each in new]})

    def restore(self, saved: Saved) -> None:
        self._stand(Material(**fields | {"request": Request(**fields["request"])}) for fields in saved.notes["taught"])
