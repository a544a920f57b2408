"""Editors with a network of their own, which the workflow trains once on other facts."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Self

from torch import Tensor

from factflow.data.cases import Case, Request
from factflow.editors.base import AnyModelEditor
from factflow.editors.settings import TrainedSettings, TrainedWeights
from factflow.models.base import Model
from factflow.models.tokens import Example, Tokens
from factflow.training.loop import Learner, Metrics, Pool, means, seeded

BORROWED = 0.25  # the share of unrelated prompts that come from other facts


class TrainedEditor[S: TrainedSettings, L: Learner](AnyModelEditor[S]):
    @abstractmethod
    def build(self) -> L:
        """The network as it is before training."""

    def untrained(self) -> L:
        with seeded(self.seed):
            return self.build()

    @cached_property
    def network(self) -> L:
        network = self.untrained()
        network.load(self.supply(TrainedWeights()))
        return network.requires_grad_(False)

    def prepare(self) -> None:
        super().prepare()
        self.network  # noqa: B018  # loaded here, so that no round's time includes it


@dataclass(frozen=True, eq=False)
class TrainingFact:
    """A training fact as tokens."""

    request: Request
    edit: Example
    paraphrases: list[Example]  # with the new answer
    unrelated: list[Example]  # prompts that the edit must not change, with their old answers
    before: Example  # its own prompt with the old answer, or else the new: unrelated to other facts

    @classmethod
    def of(cls, fact: Case, tokens: Tokens) -> Self:
        request = fact.request
        old = next((probe.old for probe in fact.probes if probe.kind == "edit"), None)
        return cls(
            request,
            tokens.of(request),
            [tokens.example(prompt, request.target, request) for prompt in fact.paraphrases],
            [tokens.example(each.prompt, each.old, request) for each in fact.probes if each.old and not each.in_scope],
            tokens.example(request.prompt, old or request.target, request),
        )

    def wording(self, draws: Random) -> Example:
        """The prompt itself half of the time, and else a paraphrase."""
        return draws.choice([self.edit, draws.choice(self.paraphrases or [self.edit])])

    def examples(self) -> list[Example]:
        return [self.edit, *self.paraphrases, *self.unrelated, self.before]


class FactPool(Pool[TrainingFact]):
    def __init__(self, facts: Sequence[TrainingFact]) -> None:
        super().__init__(facts, lambda fact: len(fact.edit.inputs))

    def others(self, batch: Sequence[TrainingFact], count: int, draws: Random) -> list[Example]:
        """The prompts of facts outside the batch."""
        drawn = self.draw(count + len(batch), draws)
        return [fact.before for fact in drawn if fact not in batch][:count]

    def unrelated(self, fact: TrainingFact, draws: Random) -> Example:
        """One of its own, or now and then a wording of another fact, lest the style of a paraphrase give it away."""
        if fact.unrelated and draws.random() >= BORROWED:
            return draws.choice(fact.unrelated)
        other = next(each for each in self.draw(2, draws) if each is not fact)
        return draws.choice([other.before, *other.paraphrases])


class EditorNetwork[S: TrainedSettings](Learner):
    """An editor's network, which learns by trying its edits on a few facts at a time."""

    def __init__(self, model: Model, settings: S) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    @abstractmethod
    def objective(self, batch: Sequence[TrainingFact], pool: FactPool, draws: Random) -> tuple[Tensor, Metrics]:
        """Edit the facts of the batch, each alone or all together. Returns the loss, and how the edits did."""

    @abstractmethod
    def assess(self, metrics: Metrics) -> Metrics:
        """What to add to the mean metrics of the validation facts: `merit` at least."""

    def begin(self, training: Sequence[Case], validation: Sequence[Case]) -> None:
        self.pool, self.held_out = (FactPool(self.tokenized(facts)) for facts in (training, validation))

    def tokenized(self, facts: Sequence[Case]) -> list[TrainingFact]:
        return [TrainingFact.of(fact, self.model.tokens) for fact in facts]

    def loss(self, draws: Random) -> tuple[Tensor, Metrics]:
        return self.objective(self.pool.draw(self._batch_size(self.pool), draws), self.pool, draws)

    def validate(self) -> Metrics:
        rows: list[Metrics] = []
        for batch in self.held_out.batches(self._batch_size(self.held_out)):
            loss, metrics = self.objective(batch, self.held_out, Random(len(rows)))  # the same draws every time
            rows += [{"loss": loss.item()} | metrics] * len(batch)
        return (metrics := means(rows)) | self.assess(metrics)

    def _batch_size(self, pool: FactPool) -> int:
        """Some facts must be left to test an edit on."""
        return min(self.settings.edits_per_step, len(pool.items) // 2)
