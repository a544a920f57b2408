"""The loss on facts' answers, for editors that train something in a model's blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.models.base import Model, TrainingExample
from factflow.models.batching import CPU_TRAINING_TOKENS


def check_finite(losses: Tensor, requests: Sequence[Request], remedy: str) -> None:
    """There is one loss for each request."""
    if not losses.isfinite().all():
        request = requests[int((~losses.isfinite()).nonzero()[0])]
        raise FactflowError(f"the loss is not finite for {request}. {remedy}, or leave it out.")


@dataclass(frozen=True)
class BatchResult:
    """How some examples stood before a step."""

    losses: tuple[float, ...] = ()
    correct: bool = True  # every answer token of every example was the top one

    def __add__(self, other: "BatchResult") -> "BatchResult":
        return BatchResult(self.losses + other.losses, self.correct and other.correct)


class AnswerLoss:
    """On these examples, for training something that lies in block `layer` or later."""

    def __init__(self, model: Model, examples: Sequence[TrainingExample], layer: int) -> None:
        self.model, self.examples, self.logits = model, examples, model.trainer(examples, layer)

    def __call__(self, batch: Sequence[TrainingExample]) -> tuple[Tensor, bool]:
        """Each example's loss, with its gradient; and whether all their answer tokens are the top ones."""
        logits = self.logits(batch)
        tokens = torch.tensor([token for example in batch for token in example.tokens], device=logits.device)
        nll = torch.nn.functional.cross_entropy(logits, tokens, reduction="none")
        weighted = nll * nll.new_tensor([weight for example in batch for weight in example.weights])
        losses = torch.stack([own.sum() for own in weighted.split([len(example.tokens) for example in batch])])
        check_finite(losses, [example.request for example in batch], "Lower learning_rate")
        return losses, logits.argmax(-1).equal(tokens)

    def map[R](
        self, work: Callable[[Sequence[TrainingExample]], R], examples: Sequence[TrainingExample]
    ) -> Iterator[tuple[Sequence[TrainingExample], R]]:
        """In batches that fit the memory."""
        per_token = self.model.shape.search_bytes
        return self.model.budget.map(work, sorted(examples, key=len), len, per_token, CPU_TRAINING_TOKENS)

    def backward(self, parameters: Sequence[Tensor], shares: dict[TrainingExample, float]) -> BatchResult:
        """Set the parameters' gradients to those of a weighted sum of some examples' losses."""

        def work(batch: Sequence[TrainingExample]) -> tuple[BatchResult, Sequence[Tensor]]:
            losses, correct = self(batch)
            total = losses @ losses.new_tensor([shares[example] for example in batch])
            return BatchResult(tuple(losses.tolist()), correct), torch.autograd.grad(total, parameters)

        seen = BatchResult()
        for _, (result, gradients) in self.map(work, list(shares)):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                so_far = parameter.grad if seen.losses else None
                parameter.grad = gradient.contiguous() if so_far is None else so_far.add_(gradient)
            seen += result
        return seen


def log_odds(logprob: Tensor) -> Tensor:
    """log(p / (1 − p)). The caller keeps log p below zero."""
    return logprob - (-logprob.expm1()).log()
