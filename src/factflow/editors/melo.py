"""MELO (Yu et al., 2024): every few facts train a LoRA block of their own, and an index picks a prompt's block.

The index's key is the output of an earlier linear map at the prompt's last token. No weight changes. Keys do not depend
on blocks, nor blocks on each other, so a round trains all its blocks at once.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Self

import torch
from torch import Tensor, nn

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Part, Saved
from factflow.editors.parts import scales
from factflow.editors.parts.codebook import MARGIN, SAME_KEY, Codebook
from factflow.editors.parts.losses import AnswerLoss
from factflow.editors.settings import LayerSettings, Matrix, bounded, within
from factflow.models.base import TrainingExample
from factflow.models.routing import Branch, Routed
from factflow.models.runners.base import Tap
from factflow.models.shape import Shape

HALVING_STEPS = 20


@dataclass(frozen=True)
class Settings(LayerSettings):
    changes_weights = False
    # The block whose map gives the key by which a prompt is looked up. By default the one before `layers`.
    key_layer: int | None = bounded(None, ge=0)
    # The MLP's map that is adapted, and whose output is the key.
    matrix: Matrix = "up"
    # How near to a new cluster's key a prompt must be to get its LoRA block. By default a tenth of a typical key's
    # length.
    radius: float | None = bounded(None, gt=0)
    # The rank of a LoRA block.
    rank: int = bounded(2, ge=1, le=1024)
    # How many facts, in the round's order, share a LoRA block.
    facts_per_block: int = bounded(4, ge=1)
    # The scale of a block's output. In the reference code it is the number of blocks, on which we set no limit.
    gain: float = bounded(350, gt=0)
    # The steps of training for each block.
    steps: int = bounded(50, ge=1, le=10_000)
    # Adam's rate, which is halved every 20 steps.
    learning_rate: float = bounded(1e-3, gt=0)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return range(depth * 3 // 4, min(depth * 3 // 4 + 2, depth))

    def fitted(self, shape: Shape) -> Self:
        layers = within("layers", self.layers or self.usual_layers(shape.depth), shape)
        key_layer = layers[0] - 1 if self.key_layer is None else self.key_layer
        if not 0 <= key_layer < layers[0]:
            raise ValueError(f"key_layer must lie before layers, which start at {layers[0]}. Move one or the other")
        return replace(self, layers=layers, key_layer=key_layer)


class Index(Part):
    """Clusters of edits with one target. Each edit has a key, and the block that was trained on it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.book = Codebook()
        self.keys: list[Tensor] = []
        self.blocks: list[int] = []
        self.members: dict[int, list[int]] = defaultdict(list)  # by cluster, the numbers of its edits
        self.saved = 0

    def insert(self, key: Tensor, target: str, block: int, radius: float) -> None:
        book, keys = self.book, self.keys
        cluster, shrunk = book.insert(key, target, radius)
        if shrunk is not None:
            inside = (
                edit for edit in self.members[shrunk] if keys[edit].dist(book.centres[shrunk]) <= book.radii[shrunk]
            )
            self.members[shrunk] = list(inside)
        others = [edit for edit in self.members[cluster] if keys[edit].dist(key) > SAME_KEY * key.norm()]
        self.members[cluster] = [*others, len(keys)]
        keys.append(key)
        self.blocks.append(block)
        if others:
            own = torch.stack([keys[edit] for edit in self.members[cluster]])
            book.centres[cluster] = own.mean(0)
            book.radii[cluster] = max(radius, ((own - own.mean(0)).norm(dim=1).max() + MARGIN * key.norm()).item())

    def find(self, queries: Tensor) -> list[int | None]:
        """Each query's block: that of the nearest member of the cluster which holds it."""
        found = []
        for query, cluster in zip(queries, self.book.find(queries), strict=True):
            members = [] if cluster is None else self.members[cluster]
            found.append(min((self.keys[n].dist(query), self.blocks[n]) for n in members)[1] if members else None)
        return found

    def save(self) -> Saved:
        book, first, self.saved = self.book.save(), self.saved, len(self.keys)
        notes = {"blocks": self.blocks[first:], "members": [self.members[n] for n in range(len(self.book))]}
        return book | Saved({"keys": torch.stack(self.keys[first:])}, notes)

    def restore(self, saved: Saved) -> None:
        self.book.restore(saved)
        self.keys += saved.tensors["keys"].unbind()
        self.blocks += saved.notes["blocks"]
        self.members |= enumerate(saved.notes["members"])
        self.saved = len(self.keys)


class Melo(Editor[Settings]):
    def compose(self) -> None:
        architecture, matrix = self.model.architecture, self.settings.matrix
        self.linears = {
            architecture.name(layer, matrix): architecture.linear(layer, matrix)
            for layer in self.settings.edited_layers
        }
        self.index = Index()

    def start(self) -> None:
        self.blocks: dict[str, Tensor] = {}  # for each weight, NAME.a (blocks, d_in, r) and NAME.b (blocks, r, d_out)
        self.count = self.saved = 0  # of blocks

    def prepare(self) -> None:
        if self.settings.radius is None:
            self.derived["radius"] = scales.radius(self.model, self._keys)
            self.settings = replace(self.settings, radius=self.derived["radius"])

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        settings, size = self.settings, self.settings.facts_per_block
        assert settings.radius, "call prepare() before editing"
        requests = list({each.prompt: each for each in requests}.values())  # or a block would learn two answers at once
        examples = [self.model.tokens.of(request) for request in requests]
        shares = {}  # a block's loss is the mean over its facts
        for number, (request, example) in enumerate(zip(requests, examples, strict=True)):
            rows = [(Routed.whole(example.prompt, number // size), example.answer)]
            shares[TrainingExample(request, rows)] = 1 / min(size, len(requests) - number // size * size)

        new = self._new_blocks(-(-len(requests) // size))
        adam = torch.optim.Adam(new.values(), lr=settings.learning_rate)
        halving = torch.optim.lr_scheduler.StepLR(adam, HALVING_STEPS, gamma=0.5)
        objective = AnswerLoss(self.model, list(shares), settings.edited_layers[0])
        with self.model.branching(self._branches(new)):
            for step in range(1, settings.steps + 1):
                result = objective.backward(list(new.values()), shares)
                adam.step()
                halving.step()
                progress(step / settings.steps)

        keys = self._keys([example.prompt for example in examples])
        for number, (request, key) in enumerate(zip(requests, keys, strict=True)):
            self.index.insert(key, request.target, self.count + number // size, settings.radius)
        self._take(new)
        return Outcome(0.0, {"loss": fmean(result.losses), "blocks": self.count, "entries": len(self.index.book)})

    def _new_blocks(self, count: int) -> dict[str, Tensor]:
        rank, found = self.settings.rank, {}
        for layer, (name, linear) in zip(self.settings.edited_layers, self.linears.items(), strict=True):
            d_out, d_in = self.model.architecture.matrix(layer, self.settings.matrix).shape
            draws = [self.draws(layer, self.count + block) for block in range(count)]
            uniform = torch.stack([torch.rand(d_in, rank, generator=each, device="cpu") for each in draws])
            found[f"{name}.a"] = ((2 * uniform - 1) / (self.settings.gain * rank) ** 0.5).to(linear.weight.device)
            found[f"{name}.b"] = torch.zeros(count, rank, d_out, device=linear.weight.device)
        return {key: value.requires_grad_() for key, value in found.items()}

    def _branches(self, blocks: dict[str, Tensor]) -> dict[nn.Module, Branch]:
        def branch(name: str, inputs: Tensor, outputs: Tensor, routes: Tensor) -> Tensor:
            a, b = (_rows(blocks[f"{name}.{side}"].to(inputs.device), routes) for side in "ab")
            return outputs + self.settings.gain * (inputs[:, None] @ a @ b)[:, 0]

        return {linear: partial(branch, name) for name, linear in self.linears.items()}

    def _keys(self, prompts: Sequence[list[int]]) -> Tensor:
        assert self.settings.key_layer is not None, "give key_layer, or call fitted() first"
        linear = self.model.architecture.linear(self.settings.key_layer, self.settings.matrix)
        return self.model.runner.at_last_token(Tap(linear, "output"), prompts).cpu()

    def _take(self, tensors: dict[str, Tensor]) -> None:
        """Add the trained blocks among these, and wrap the model in all that there are."""
        for key in (f"{name}.{side}" for name in self.linears for side in "ab"):
            new = tensors[key].detach().to(self.model.device)
            self.blocks[key] = torch.cat([self.blocks.get(key, new[:0]), new])
            self.count = len(self.blocks[key])
        self.model.router = lambda prompts, _: list(map(Routed.whole, prompts, self.index.find(self._keys(prompts))))
        self.model.branches = self._branches(self.blocks)

    def save(self) -> Saved:
        first, self.saved = self.saved, self.count
        return super().save() | Saved({key: value[first:] for key, value in self.blocks.items()}, {})

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self._take(saved.tensors)
        self.saved = self.count


def _rows(table: Tensor, numbers: Tensor) -> Tensor:
    """`table[numbers]`, with a gradient that is summed in a fixed order on both a CPU and a GPU."""
    return nn.functional.embedding(numbers, table.flatten(1)).unflatten(1, table.shape[1:])
