"""The part of a fact's rows that a search must run again and again.

δ enters after a block, at the subject's last token. Earlier blocks and earlier tokens do not depend on it, so they run
once. Each step then runs only the *live* tokens, from the subject's last onwards, through the later blocks, and the
head only where a loss is read. Facts do not affect each other, so they share batches and leave them as they finish.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from factflow.common.progress import Progress, part
from factflow.editors.parts.contexts import Rows
from factflow.models.model import LanguageModel
from factflow.models.packing import ROOT, Pack, Tree
from factflow.models.past import FrozenCache
from factflow.models.reading import attention_states

CPU_LIVE_TOKENS = 512  # per batch: more adds padding, and fewer leaves the products too small to be quick
FROZEN_PER_LIVE = 4  # a frozen token keeps only its attention keys and values


@dataclass(frozen=True)
class Target:
    start: Tensor  # h0: the output at the subject, in the bare context, of the first block that gets a δ: (d,)
    delta: Tensor  # (d,), or (layers, d) where each layer has its own
    loss: float
    steps: int


def in_batches(
    model: LanguageModel,
    trees: Sequence["FactTree"],
    optimise: Callable[[Sequence["FactTree"], Progress], list[Target]],
    progress: Progress,
) -> list[Target]:
    """Facts of like size go together. The targets come back in the order of the trees."""
    found: dict[FactTree, Target] = {}
    total = sum(map(FactTree.cost, trees))

    def work(batch: Sequence[FactTree]) -> list[Target]:
        done = sum(map(FactTree.cost, found))
        return optimise(batch, part(progress, done / total, (done + sum(map(FactTree.cost, batch))) / total))

    by_size, per_token = sorted(trees, key=FactTree.cost), model.shape.search_bytes
    with model.short_sequences():
        for batch, targets in model.budget.map(work, by_size, FactTree.cost, per_token, CPU_LIVE_TOKENS):
            found.update(zip(batch, targets, strict=True))
    return [found[tree] for tree in trees]


class FactTree:
    """A fact's rows as one tree, frozen tokens first. Places count from the first live token."""

    def __init__(self, rows: Rows, scale: float | None = None) -> None:
        self.request, self.scale = rows.request, scale
        self.tree = Tree()
        subjects = [*rows.subjects, rows.subject_alone]  # the last row serves the KL term
        inputs = [*(example.inputs for example in rows.examples), rows.subject_alone]
        self.stems = [subject[:-1] for subject in subjects]
        self.stem_nodes = [self.tree.add(stem) for stem in self.stems]
        self.frozen = self.tree.seal()
        live = [
            [node - self.frozen for node in self.tree.add(tokens[len(nodes) :], nodes[-1] if nodes else ROOT)]
            for tokens, nodes in zip(inputs, self.stem_nodes, strict=True)
        ]
        self.answer_length = fmean(len(example.answer) for example in rows.examples)
        self.subject_places = [places[0] for places in live]
        self.answer_places: list[int] = []
        self.answer_tokens: list[int] = []
        self.answer_weights: list[float] = []  # a mean over each row's tokens, then over rows
        for example, places in zip(rows.examples, live[:-1], strict=True):
            length = len(example.answer)
            self.answer_places += places[-length:]
            self.answer_tokens += example.answer
            self.answer_weights += [1 / (length * len(rows.examples))] * length

    def cost(self) -> int:
        return max(len(self.tree) - self.frozen, self.frozen // FROZEN_PER_LIVE)


@dataclass(frozen=True)
class Batch:
    """All that does not depend on δ. Every field has one row per fact."""

    live: Pack
    past: FrozenCache
    hidden: Tensor  # (facts, live, d): the output of the block after which δ enters
    is_subject: Tensor  # (facts, live, 1)
    start: Tensor  # (facts, d)
    kl_place: Tensor  # (facts,)
    answer_places: Tensor  # (facts, answers)
    answer_tokens: Tensor
    answer_weights: Tensor  # 0 for padding

    @classmethod
    @torch.no_grad()
    def of(cls, model: LanguageModel, facts: Sequence[FactTree], layer: int) -> "Batch":
        def padded(lists: list[list[int]] | list[list[float]]) -> Tensor:
            return pad_sequence([torch.tensor(values, device="cpu") for values in lists], batch_first=True).to(
                model.device
            )

        # Padding on the left puts every fact's first live token in the same column.
        split = max(1, *(fact.frozen for fact in facts))
        pack = Pack.of([fact.tree for fact in facts], model.device, [split - fact.frozen for fact in facts])
        live = pack.columns(split)
        with model.fast():
            past = _frozen_states(model, facts, split)
            hidden = model.block_output(layer, live, past).float()
        subjects = padded([fact.subject_places for fact in facts])
        return cls(
            live=live,
            past=FrozenCache({later: kept for later, kept in past.kept.items() if later > layer}),
            hidden=hidden,
            is_subject=torch.zeros_like(hidden[..., 0]).scatter_(1, subjects, 1.0)[..., None],
            start=hidden[torch.arange(len(facts), device=model.device), subjects[:, 0]],
            kl_place=subjects[:, -1],
            answer_places=padded([fact.answer_places for fact in facts]),
            answer_tokens=padded([fact.answer_tokens for fact in facts]),
            answer_weights=padded([fact.answer_weights for fact in facts]),
        )

    def rows(self, keep: Tensor) -> "Batch":
        tensors = (getattr(self, field.name)[keep] for field in fields(self)[2:])
        return Batch(self.live.rows(keep), self.past.rows(keep.cpu()), *tensors)

    def predict(self, model: LanguageModel, deltas: Mapping[int, Tensor], kl: bool) -> tuple[Tensor, Tensor]:
        """The answer's mean negative log-likelihood (facts,) and, with `kl`, the KL row's log-probabilities.

        `deltas` has a δ (facts, d) for the batch's own block, and then for any later ones.
        """

        def add(delta: Tensor, _: Any, __: Any, output: Any) -> Any:
            hidden = output[0] if isinstance(output, tuple) else output
            return model.layout.as_block_output(hidden + (self.is_subject * delta[:, None]).to(hidden.device))

        facts, length = self.live.tokens.shape
        fact, answer = self.answer_weights.nonzero(as_tuple=True)
        firsts = torch.arange(facts, device=model.device) * length
        places = [firsts[fact] + self.answer_places[fact, answer], (firsts + self.kl_place)[: facts if kl else 0]]
        read, slots = torch.cat(places).unique(return_inverse=True)
        with ExitStack() as hooks, model.fast():
            for layer, delta in deltas.items():
                hooks.enter_context(model.layout.blocks[layer].register_forward_hook(partial(add, delta)))
            final = model.run_after(min(deltas), self.hidden, self.live, read, self.past)
        answers, kl_rows = model.fast_logits(final[slots]).log_softmax(-1).split(list(map(len, places)))
        logprobs = answers.gather(1, self.answer_tokens[fact, answer, None])[:, 0]
        weighted = torch.zeros_like(self.answer_weights).index_put((fact, answer), logprobs) * self.answer_weights
        return -weighted.sum(1), kl_rows


def _frozen_states(model: LanguageModel, facts: Sequence[FactTree], length: int) -> FrozenCache:
    """The attention cache of each fact's frozen tokens, padded on the left. Facts share their contexts' pass."""
    rows, wanted = [[0]], []  # the first row stands in for padding
    for fact in facts:
        pairs = [(0, 0)] * length
        for stem, nodes in zip(fact.stems, fact.stem_nodes, strict=True):
            for token, node in enumerate(nodes):
                pairs[length - fact.frozen + node] = len(rows), token
            rows += [stem] if stem else []
        wanted.append(pairs)
    return attention_states(model, rows, wanted)
