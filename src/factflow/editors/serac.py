"""SERAC (Mitchell et al., 2022): edits go into a memory, and the base model stays as it is.

A trained encoder gives a query and each edit's prompt a similarity s = exp(−‖e(query) − e(edit)‖²). Where the best is
over one half, a small trained model reads that edit and then the query, and answers in the base model's place.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import Self

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Outcome, Saved
from factflow.editors.parts.codebook import nearest
from factflow.editors.settings import Need, SentenceEncoder, SmallModel, TrainedSettings, bounded
from factflow.editors.trained import EditorNetwork, FactPool, TrainedEditor, TrainingFact
from factflow.models.base import answer_losses, answered
from factflow.models.decoder import Decoder
from factflow.models.encoder import Encoder
from factflow.models.routing import Routed
from factflow.models.shape import Shape
from factflow.models.tokens import Example, TooLong
from factflow.training.loop import Metrics

IN_SCOPE_WITHIN = math.log(2)  # the squared distance at which s is one half


@dataclass(frozen=True)
class Settings(TrainedSettings):
    changes_weights = False
    # The decoder that answers for edited facts. It needs the base model's vocabulary. Its blocks are trained, and its
    # embeddings are not.
    small_model: str | None = None
    # The model that is trained to say which prompts an edit is about. It sees prompts only.
    encoder: str = "distilbert/distilbert-base-cased"
    # The rate at which both are trained.
    learning_rate: float = bounded(1e-5, gt=0)
    # How much training cares for the small model's answers, where telling prompts apart counts 1.
    edit_weight: float = bounded(0.1, gt=0)

    def fitted(self, shape: Shape) -> Self:
        if not self.small_model:
            raise ValueError("small_model is missing. Name a small decoder that has this model's vocabulary")
        return self

    def parts(self) -> list[Need]:
        return [SentenceEncoder(self.encoder), SmallModel(self.small_model or "")]

    def network_floats(self, shape: Shape) -> int:
        return 200_000_000  # about DistilBERT and GPT-2


class ScopeAndSmallModel(EditorNetwork[Settings]):
    """All of the encoder is trained, and the small model's blocks."""

    clip = 100

    def __init__(self, model: Decoder, settings: Settings, encoder: Encoder, small: Decoder) -> None:
        super().__init__(model, settings)
        if not model.tokens.are_read_by(small.tokens):
            raise FactflowError(
                f"small_model {settings.small_model} lacks the base model's vocabulary. Name one that has it."
            )
        self.tokens, self.encoder, self.small = model.tokens, encoder, small
        small.mixed = model.mixed
        self.scope = encoder.network.requires_grad_()
        self.blocks = torch.nn.ModuleList(small.architecture.blocks).float().requires_grad_()

    def prefix(self, request: Request) -> list[int]:
        """What the small model reads before a query."""
        prefix = self.tokens.encode(f"{request.prompt} {request.target}\n")
        length = len(prefix) + len(self.tokens.of(request).inputs)
        if length > (limit := min(self.tokens.limit, self.small.shape.context)):
            raise TooLong(
                f"{request}: the fact and its prompt take {length} tokens, and the models read {limit}. Shorten it."
            )
        return prefix

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.trainable().values(), self.settings.learning_rate, fused=True)

    def assess(self, metrics: Metrics) -> Metrics:
        return {"merit": (metrics["scope_accuracy"] + metrics["success"]) / 2}

    def objective(self, batch: Sequence[TrainingFact], pool: FactPool, draws: Random) -> tuple[Tensor, Metrics]:
        reworded = [draws.choice(fact.paraphrases or [fact.edit]) for fact in batch]
        unrelated = [pool.unrelated(fact, draws) for fact in batch]
        edits, inside, outside = (
            self.encoder.first_states([self.tokens.text_of(example.prompt).strip() for example in examples])
            for examples in ([fact.edit for fact in batch], reworded, unrelated)
        )
        near, far = ((edits - queries).square().sum(1) for queries in (inside, outside))
        # In a memory of many, a paraphrase must also be out of the other edits' scope.
        rivals = (edits[:, None] - inside).square().sum(2).fill_diagonal_(torch.inf).amin(0)
        scope_loss = near.mean() + _exclusion_loss(far) + _exclusion_loss(rivals)  # −log s is the squared distance

        asked = [fact.wording(draws) for fact in batch]
        shown = [
            Example(self.prefix(fact.request) + each.prompt, each.answer)
            for fact, each in zip(batch, asked, strict=True)
        ]
        logits = self.small.answer_logits(shown)
        right = torch.cat([near < IN_SCOPE_WITHIN, far >= IN_SCOPE_WITHIN])
        metrics = {"scope_accuracy": right.float().mean().item(), "success": fmean(answered(logits, shown))}
        return self.settings.edit_weight * answer_losses(logits, shown).mean() + scope_loss, metrics


def _exclusion_loss(squared_distances: Tensor) -> Tensor:
    """The mean of −log(1 − s)."""
    return -(-(-squared_distances.clamp(min=1e-6)).expm1()).log().mean()


class Serac(TrainedEditor[Settings, ScopeAndSmallModel]):
    model: Decoder

    def build(self) -> ScopeAndSmallModel:
        return ScopeAndSmallModel(self.model, self.settings, *map(self.supply, self.settings.parts()))

    def start(self) -> None:
        self.memory: dict[str, tuple[Tensor, tuple[int, ...]]] = {}  # by question: its vector, and the prefix
        self.unsaved: list[str] = []

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        prefixes = [self.network.prefix(request) for request in requests]
        vectors = self.network.encoder.in_batches(self.network.encoder.first_states, [each.prompt for each in requests])
        self._remember(questions := [request.question for request in requests], vectors, prefixes)
        self.unsaved += questions
        return Outcome(0.0, {"entries": len(self.memory)})

    def _remember(self, questions: Sequence[str], vectors: Tensor, prefixes: Sequence[list[int]]) -> None:
        self.memory |= dict(zip(questions, zip(vectors, map(tuple, prefixes), strict=True), strict=True))
        self.model.router, self.model.delegate = self._route, self.network.small

    def _route(self, prompts: Sequence[list[int]], rooms: Sequence[int]) -> list[Routed]:
        encoder, (vectors, prefixes) = self.network.encoder, zip(*self.memory.values(), strict=True)
        queries = [self.model.tokens.text_of(prompt).strip() for prompt in prompts]
        distinct = list(dict.fromkeys(queries))
        matches = nearest(encoder.in_batches(encoder.first_states, distinct), torch.stack(vectors))
        found = {
            query: prefixes[entry]
            for query, (entry, distance) in zip(distinct, matches, strict=True)
            if distance**2 < IN_SCOPE_WITHIN
        }
        shortfall = max(self.model.shape.context - self.network.small.shape.context, 0)
        return [
            Routed(prompt, prefix=found[query], delegated=True)
            if query in found and len(found[query]) + len(prompt) <= room - shortfall
            else Routed(prompt)
            for prompt, query, room in zip(prompts, queries, rooms, strict=True)
        ]

    def save(self) -> Saved:
        questions, self.unsaved = self.unsaved, []
        vectors, prefixes = zip(*(self.memory[question] for question in questions), strict=True)
        return Saved({"vectors": torch.stack(vectors)}, {"questions": questions, "leads": list(map(list, prefixes))})

    def restore(self, saved: Saved) -> None:
        self._remember(saved.notes["questions"], saved.tensors["vectors"], saved.notes["leads"])
