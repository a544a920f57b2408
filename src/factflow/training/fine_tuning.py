"""Teach a classifier or an encoder-decoder its task: all its weights, on each fact's prompt and paraphrases."""

from collections.abc import Sequence
from random import Random
from statistics import fmean

import torch
from torch import Tensor

from factflow.data.cases import Case
from factflow.models.base import Model, answer_losses
from factflow.models.tokens import Example
from factflow.training.loop import Learner, Metrics, Pool, warm_then_falling

WARM_UP = 0.1


class TaskLearner(Learner):
    clip = 1

    def __init__(self, model: Model, learning_rate: float, mini_batch: int) -> None:
        super().__init__()
        self.model, self.learning_rate, self.mini_batch = model, learning_rate, mini_batch
        self.network = model.network.float().requires_grad_()

    def begin(self, training: Sequence[Case], validation: Sequence[Case]) -> None:
        asked = [(fact, prompt) for fact in training for prompt in (fact.request.prompt, *fact.paraphrases)]
        self.pool = Pool([self._example(*each) for each in asked], lambda example: len(example.prompt))
        self.validation = [self._example(fact, fact.request.prompt) for fact in validation]

    def _example(self, fact: Case, prompt: str) -> Example:
        return self.model.tokens.example(prompt, fact.request.target, fact.request)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate, fused=True)

    def pace(self, share: float) -> float:
        return warm_then_falling(share, WARM_UP)

    def loss(self, draws: Random) -> tuple[Tensor, Metrics]:
        batch = self.pool.draw(self.mini_batch, draws)
        return answer_losses(self.model.answer_logits(batch), batch).mean(), {}

    def validate(self) -> Metrics:
        scores = self.model.score(self.validation)
        accuracy = fmean(result.correct for result in scores)
        return {
            "merit": accuracy,
            "accuracy": accuracy,
            "loss": fmean(-each.logprob / len(each.answer) for each in scores),
        }
