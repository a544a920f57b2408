"""What MEND and KnowledgeEditor share: a trained network turns a fact's gradient into the change that writes it."""

from collections.abc import Sequence
from statistics import fmean
from typing import Protocol

import torch
from torch import Tensor

from factflow.common.progress import Progress
from factflow.data.cases import Request
from factflow.editors.base import Outcome
from factflow.editors.changes import Dense, norm
from factflow.editors.parts.losses import check_finite
from factflow.editors.settings import HypernetworkSettings
from factflow.editors.trained import TrainingFact
from factflow.models.base import Model, Reader, answer_means
from factflow.models.batching import CPU_TRAINING_TOKENS
from factflow.models.gradients import Factors, gradient_factors, trying
from factflow.models.products import matrix_of
from factflow.models.tokens import Example


class EditedMaps:
    """The linear maps that a hypernetwork changes: their gradients, and the model's logits with a change tried."""

    def __init__(self, model: Model, settings: HypernetworkSettings) -> None:
        self.model, self.first_layer = model, settings.edited_layers[0]
        self.linears = model.matrices(settings.edited_layers, settings.matrices)
        self.shapes = {name: tuple(matrix_of(linear).shape) for name, linear in self.linears.items()}  # d_out, d_in
        self.read: Reader = model.answer_logits

    def expect(self, facts: Sequence[TrainingFact]) -> None:
        """Only these will be read from now on, so the blocks before the first edited one need run only once."""
        self.read = self.model.reader([example for fact in facts for example in fact.examples()], self.first_layer)

    def gradients(self, batch: Sequence[TrainingFact]) -> Factors:
        return gradient_factors(self.linears, self.read, [fact.edit for fact in batch])[1]

    def logits_with(self, changes: Factors, examples: Sequence[Example]) -> Tensor:
        """The examples are in as many groups of one size as there are changes."""
        with trying(self.linears, changes):
            return self.read(examples)


class Hypernetwork(Protocol):
    maps: EditedMaps

    def changes(self, requests: Sequence[Request], examples: Sequence[Example], gradients: Factors) -> Factors:
        """One for each fact."""


def drift(before: Tensor, after: Tensor, examples: Sequence[Example]) -> tuple[Tensor, float]:
    """From logits along some answers: the mean KL(before ‖ after), and the share of answers whose top tokens stay."""
    divergence = torch.nn.functional.kl_div(
        after.log_softmax(-1), before.log_softmax(-1), reduction="none", log_target=True
    )
    same = answer_means((before.argmax(-1) == after.argmax(-1)).float(), examples) == 1
    return answer_means(divergence.sum(-1), examples).mean(), same.float().mean().item()


def write_with(
    network: Hypernetwork, changes: Dense, requests: Sequence[Request], loops: int, progress: Progress
) -> Outcome:
    """A round is the sum of its facts' changes, each from the gradient at the present weights.

    The facts that do not hold then are written again, up to `loops` times in all.
    """
    model = network.maps.model
    waiting = {request: model.tokens.of(request) for request in requests}
    totals: dict[str, Tensor] = {}
    losses = []
    for loop in range(1, loops + 1):
        summed, loss = _summed(network, waiting)
        losses.append(loss)
        for name, change in summed.items():
            changes.add(f"{name}.weight", change)
            totals[name] = totals.get(name, 0) + change
        progress(loop / loops)
        if loop < loops:
            scores = model.score(list(waiting.values()))
            waiting = {each: waiting[each] for each, score in zip(waiting, scores, strict=True) if not score.correct}
        if not waiting:
            break
    return Outcome(norm(list(totals.values())), {"loss": losses[0], "steps": len(losses)})


def _summed(network: Hypernetwork, examples: dict[Request, Example]) -> tuple[dict[str, Tensor], float]:
    """The change of each matrix, and the mean loss before it."""
    model = network.maps.model

    def work(batch: Sequence[Request]) -> tuple[Tensor, Factors]:
        own = [examples[request] for request in batch]
        losses, gradients = gradient_factors(network.maps.linears, model.answer_logits, own)
        check_finite(losses, batch, "Edit fewer facts")
        return losses, network.changes(batch, own, gradients)

    def size(request: Request) -> int:
        return len(examples[request].inputs)

    sums: dict[str, Tensor] = {}
    losses: list[float] = []
    by_size, per_token = sorted(examples, key=size), model.shape.search_bytes
    for _, (own, changes) in model.budget.map(work, by_size, size, per_token, CPU_TRAINING_TOKENS):
        losses += own.tolist()
        for name, (left, right) in changes.items():
            sums[name] = sums.get(name, 0) + left.flatten(0, 1).T @ right.flatten(0, 1)
    return sums, fmean(losses)
