"""What MEND and KnowledgeEditor share: a trained network turns a fact's gradient into the change that writes it."""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Fact, Request
from factflow.editors.base import Outcome, Saved
from factflow.editors.changes import Dense, norm
from factflow.editors.settings import HypernetworkSettings
from factflow.editors.trained import EditorNetwork, TrainedEditor, TrainingFact
from factflow.models.base import Model, Reader, answer_means
from factflow.models.gradients import Factors, gradient_factors, trying
from factflow.models.products import matrix_of
from factflow.models.tokens import Example

CPU_TOKENS = 768  # per batch of a round

S = TypeVar("S", bound=HypernetworkSettings)


class Hypernetwork(EditorNetwork[S]):
    def __init__(self, model: Model, settings: S) -> None:
        super().__init__(model, settings)
        self.linears = model.matrices(settings.edited_layers, settings.matrices)
        self.shapes = {name: tuple(matrix_of(linear).shape) for name, linear in self.linears.items()}  # d_out, d_in
        self.read: Reader = model.answer_logits

    @abstractmethod
    def changes(self, requests: Sequence[Request], examples: Sequence[Example], gradients: Factors) -> Factors:
        """One for each fact."""

    def begin(self, training: Sequence[Fact], validation: Sequence[Fact]) -> None:
        super().begin(training, validation)
        examples = [example for fact in self.pool.items + self.held_out.items for example in fact.examples()]
        self.read = self.model.reader(examples, self.settings.edited_layers[0])

    def gradients(self, batch: Sequence[TrainingFact]) -> Factors:
        return gradient_factors(self.linears, self.read, [fact.edit for fact in batch])[1]

    def logits_with(self, changes: Factors, examples: Sequence[Example]) -> Tensor:
        """The examples are in as many groups of one size as there are changes."""
        with trying(self.linears, changes):
            return self.read(examples)


def drift(before: Tensor, after: Tensor, examples: Sequence[Example]) -> tuple[Tensor, float]:
    """From logits along some answers: the mean KL(before ‖ after), and the share of answers whose top tokens stay."""
    divergence = torch.nn.functional.kl_div(
        after.log_softmax(-1), before.log_softmax(-1), reduction="none", log_target=True
    )
    same = answer_means((before.argmax(-1) == after.argmax(-1)).float(), examples) == 1
    return answer_means(divergence.sum(-1), examples).mean(), same.float().mean().item()


class HypernetworkEditor(TrainedEditor[S, Hypernetwork[Any]]):
    """A round is the sum of its facts' changes, each from the gradient at the present weights."""

    def start(self) -> None:
        self.changes = Dense(self.model.weights)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        examples = {request: self.model.tokens.example(request.prompt, request.target, request) for request in requests}
        totals: dict[str, Tensor] = {}
        waiting, losses = list(examples), []
        for loop in range(1, self.settings.loops + 1):
            changes, loss = self._summed(waiting, examples)
            losses.append(loss)
            for name, change in changes.items():
                self.changes.add(f"{name}.weight", change)
                totals[name] = totals.get(name, 0) + change
            progress(loop / self.settings.loops)
            scores = self.model.score([examples[each] for each in waiting]) if loop < self.settings.loops else []
            if not (waiting := [request for request, each in zip(waiting, scores, strict=False) if not each.correct]):
                break
        return Outcome(norm(list(totals.values())), {"loss": losses[0], "steps": len(losses)})

    def _summed(self, requests: Sequence[Request], examples: dict[Request, Example]) -> tuple[dict[str, Tensor], float]:
        """The change of each matrix, and the mean loss before it."""
        model, network = self.model, self.network

        def work(batch: Sequence[Request]) -> tuple[Tensor, Factors]:
            own = [examples[request] for request in batch]
            losses, gradients = gradient_factors(network.linears, model.answer_logits, own)
            for request, loss in zip(batch, losses, strict=True):
                if not loss.isfinite():
                    raise FactflowError(f"the loss is not finite for {request}. Leave it out, or edit fewer facts.")
            return losses, network.changes(batch, own, gradients)

        def size(request: Request) -> int:
            return len(examples[request].inputs)

        sums: dict[str, Tensor] = {}
        losses: list[float] = []
        for _, (own, changes) in model.budget.map(
            work, sorted(requests, key=size), size, model.shape.search_bytes, CPU_TOKENS
        ):
            losses += own.tolist()
            for name, (left, right) in changes.items():
                sums[name] = sums.get(name, 0) + left.flatten(0, 1).T @ right.flatten(0, 1)
        return sums, fmean(losses)

    def save(self) -> Saved:
        return self.changes.save()

    def restore(self, saved: Saved) -> None:
        self.changes.restore(saved)
