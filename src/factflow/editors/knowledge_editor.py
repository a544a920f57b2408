"""KnowledgeEditor (De Cao et al., 2021): a network reads the edit as text, and gates the gradient G with it.

From `old >> new || prompt`, a BiLSTM and a small network for each matrix give a, c (d_out), b, e (d_in) and η:

    ΔW = sigmoid(η) ((softmax(a) bᵀ) ⊙ G + softmax(c) eᵀ)

As G = Σ g uᵀ over the tokens, its gated form is Σ (softmax(a) ⊙ g)(b ⊙ u)ᵀ, so training never builds the matrix.
Training minimises the new answer's loss + μ (constraint − margin), while μ rises by gradient ascent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Case, Request
from factflow.editors.base import Outcome
from factflow.editors.changes import Dense
from factflow.editors.parts.hypernetwork import EditedMaps, drift, write_with
from factflow.editors.settings import HypernetworkSettings, LayerSettings, TrainedSettings, bounded
from factflow.editors.trained import EditorNetwork, FactPool, TrainedEditor, TrainingFact
from factflow.models.base import Model, answer_losses, answered
from factflow.models.gradients import Factors
from factflow.models.shape import Shape
from factflow.models.tokens import Example
from factflow.training.loop import Metrics, warm_then_falling

HIDDEN, CONDITION = 128, 1024
PREDICTED_TOKENS = 16
WARM_UP = 0.02
TIGHTEN_ABOVE, TIGHTEN_BY = 0.9, 0.8  # the validation's success, and the factor on the margin

# The paper's: first and least margin, by the constraint and whether the answer is a label.
MARGINS = {
    ("kl", True): (1e-1, 1e-3),
    ("l2", True): (1e-6, 1e-9),
    ("kl", False): (1e-3, 1e-5),
    ("l2", False): (1e-3, 1e-7),
}


@dataclass(frozen=True)
class Settings(HypernetworkSettings, TrainedSettings, LayerSettings):
    # The rate at which the editor's network is trained.
    learning_rate: float = bounded(3e-4, gt=0)
    # The training facts in one step. Each is tried alone, on the unedited model.
    edits_per_step: int = bounded(1, ge=1, le=10_000)
    # How many other training inputs each edit must leave as they are. The paper has 255 on FEVER.
    others: int = bounded(63, ge=1, le=10_000)
    # Whether training also asks for the new answer on a paraphrase.
    paraphrases: bool = False
    # Not in the paper. The untrained editor is then gradient descent at this rate, and learns in hundreds of steps. Use
    # a `learning_rate` of about 0.0001 with it.
    start_step: float = bounded(0, ge=0)
    # What is kept small: the divergence of the predictions for those other inputs, or the root mean square of the
    # change.
    constraint: Literal["kl", "l2"] = "kl"
    # How large that may be at first. After each validation with a success over 90%, it shrinks by a fifth. The default
    # is the paper's: 0.001, or for a classifier 0.1 with `kl` and 1e-6 with `l2`.
    margin: float | None = bounded(None, gt=0)
    # Where the margin stops shrinking. The default is the paper's: 1e-5 with `kl` and 1e-7 with `l2`, or for a
    # classifier 0.001 and 1e-9.
    least_margin: float | None = bounded(None, gt=0)
    # The rate of the Lagrange multiplier that enforces the margin.
    multiplier_learning_rate: float = bounded(0.1, ge=0)
    # In the new answer's loss. The default is the paper's: 0.1, or 0 for a classifier.
    label_smoothing: float | None = bounded(None, ge=0, le=1)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return range(depth)

    def fitted(self, shape: Shape) -> Self:
        first, least = MARGINS[self.constraint, bool(shape.labels)]
        smoothing = 0.0 if shape.labels else 0.1
        return replace(
            super().fitted(shape),
            margin=self.margin or first,
            least_margin=min(self.least_margin or least, self.margin or first),
            label_smoothing=smoothing if self.label_smoothing is None else self.label_smoothing,
        )

    def network_floats(self, shape: Shape) -> int:
        return len(self.edited_layers) * 10 * HIDDEN * (CONDITION + 2 * (shape.width + shape.mlp_width))


class KnowledgeEditor(TrainedEditor[Settings, "Gates"]):
    def compose(self) -> None:
        self.changes = Dense(self.model.weights)

    def build(self) -> "Gates":
        return Gates(self.model, self.settings)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        return write_with(self.network, self.changes, requests, self.settings.loops, progress)


class Gates(EditorNetwork[Settings]):
    margin: Tensor
    slots: Tensor

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        self.maps = EditedMaps(model, settings)
        vocabulary, width = model.network.get_input_embeddings().weight.shape
        # A trainable copy of the embeddings, held as the change to those rows that training reaches. Slot 0 stays zero.
        self.register_buffer("slots", torch.zeros(vocabulary, dtype=torch.long))
        self.moved = nn.Parameter(torch.zeros(1, width))
        self.lstm = nn.LSTM(width, HIDDEN, bidirectional=True)
        self.condition = nn.Linear(2 * HIDDEN, CONDITION)
        self.heads = nn.ModuleList(
            nn.Sequential(
                weight_norm(nn.Linear(CONDITION, HIDDEN)), nn.Tanh(), weight_norm(nn.Linear(HIDDEN, 2 * sum(shape) + 1))
            )
            for shape in self.maps.shapes.values()
        )
        self.multiplier = nn.Parameter(torch.ones(()))  # μ
        self.register_buffer("margin", torch.tensor(settings.margin, dtype=torch.float32))
        self.to(model.device)

    def changes(self, requests: Sequence[Request], examples: Sequence[Example], gradients: Factors) -> Factors:
        return self._gated(list(map(self._text, requests, self._predictions(examples))), gradients)

    def _predictions(self, examples: Sequence[Example]) -> list[Example]:
        prompts = [example.prompt for example in examples]
        return list(map(Example, prompts, self.model.predict(prompts, [PREDICTED_TOKENS] * len(prompts))))

    def _text(self, request: Request, predicted: Example) -> list[int]:
        old = self.model.tokens.continuation(predicted.prompt, predicted.answer).strip()
        return self.model.tokens.plain(f"{old} >> {request.target} || {request.prompt}")

    def _gated(self, texts: Sequence[list[int]], gradients: Factors) -> Factors:
        tokens = self.slots.new_tensor([token for text in texts for token in text])
        embedded = self.model.network.get_input_embeddings().weight[tokens].float()
        embedded = embedded + nn.functional.embedding(self.slots[tokens], self.moved, padding_idx=0)
        lengths = torch.tensor(list(map(len, texts)), device="cpu")
        padded = pad_sequence(list(embedded.split(lengths.tolist())))
        _, (ends, _) = self.lstm(pack_padded_sequence(padded, lengths, enforce_sorted=False))
        condition = self.condition(torch.cat(list(ends), -1)).tanh()[:, None]  # (facts, 1, CONDITION)

        changes = {}
        for head, (name, (d_out, d_in)) in zip(self.heads, self.maps.shapes.items(), strict=True):
            a, c, b, e, eta = head(condition).split([d_out, d_out, d_in, d_in, 1], -1)
            if step := self.settings.start_step:  # sigmoid(η) starts near 1/2, and softmax(a) near 1 / d_out
                b = (b - 1) * 2 * d_out * step
            g, u = gradients[name]
            changes[name] = eta.sigmoid() * torch.cat([a.softmax(-1) * g, c.softmax(-1)], 1), torch.cat([b * u, e], 1)
        return changes

    def tokenized(self, facts: Sequence[Case]) -> list[TrainingFact]:
        pool = super().tokenized(facts)
        predictions = self._predictions([fact.edit for fact in pool])
        return [replace(fact, before=old, unrelated=[]) for fact, old in zip(pool, predictions, strict=True)]

    def begin(self, training: Sequence[Case], validation: Sequence[Case]) -> None:
        if self.settings.paraphrases and not any(fact.paraphrases for fact in training):
            raise FactflowError(
                "paraphrases is true, but no training fact has one. Name other facts, or give train a back_translation."
            )
        super().begin(training, validation)
        self.maps.expect(self.pool.items + self.held_out.items)
        seen = sorted({token for fact in self.pool.items for token in self._text(fact.request, fact.before)})
        self.slots[seen] = torch.arange(1, len(seen) + 1, device=self.slots.device)
        self.moved.data = self.moved.new_zeros(len(seen) + 1, self.moved.shape[1])

    def optimizer(self) -> torch.optim.Optimizer:
        others = [parameter for parameter in self.parameters() if parameter is not self.multiplier]
        ascent: dict[str, Any] = {
            "params": [self.multiplier],
            "lr": self.settings.multiplier_learning_rate,
            "maximize": True,
        }
        return torch.optim.RMSprop([{"params": others}, ascent], self.settings.learning_rate, centered=True)

    def pace(self, share: float) -> float:
        return warm_then_falling(share, WARM_UP)

    def objective(self, batch: Sequence[TrainingFact], pool: FactPool, draws: Random) -> tuple[Tensor, Metrics]:
        settings, validating = self.settings, pool is self.held_out
        changes = self._gated([self._text(fact.request, fact.before) for fact in batch], self.maps.gradients(batch))
        ways = 2 if settings.paraphrases else 1
        asked = [each for fact in batch for each in (fact.edit, draws.choice(fact.paraphrases or [fact.edit]))[:ways]]
        logits = self.maps.logits_with(changes, asked)
        right = answered(logits, asked)
        metrics = {"success": fmean(right[::ways])} | ({"equivalence": fmean(right[1::2])} if ways > 1 else {})

        if settings.constraint == "kl" or validating:
            others = pool.others(batch, settings.others, draws)
            with torch.no_grad():
                before = self.maps.read(others).repeat(len(batch), 1)
            every = others * len(batch)
            constraint, metrics["retain"] = drift(before, self.maps.logits_with(changes, every), every)
        if settings.constraint == "l2":
            constraint = torch.stack([root_mean_square(*factors) for factors in changes.values()]).mean()
        metrics["constraint"] = constraint.item()
        loss = answer_losses(logits, asked, settings.label_smoothing or 0).mean()
        return loss + self.multiplier * (constraint - self.margin), metrics

    def after_step(self) -> None:
        self.multiplier.data.clamp_(min=0)

    def assess(self, metrics: Metrics) -> Metrics:
        # L2 does not aim at retain. Judged by that too, its best state would be the untrained one.
        aims = ("success", "equivalence", *["retain"] * (self.settings.constraint == "kl"))
        merit = math.prod(metrics[name] for name in aims if name in metrics)
        return {"merit": merit, "multiplier": self.multiplier.item(), "margin": self.margin.item()}

    def after_validation(self, metrics: Metrics) -> None:
        if metrics["success"] > TIGHTEN_ABOVE:
            self.margin.mul_(TIGHTEN_BY).clamp_(min=self.settings.least_margin)


def root_mean_square(left: Tensor, right: Tensor) -> Tensor:
    """Of the entries of each fact's leftᵀ right."""
    squares = ((left @ left.mT) * (right @ right.mT)).sum((1, 2))
    return (squares.clamp(min=1e-30) / (left.shape[-1] * right.shape[-1])).sqrt()
