"""AnyEdit (Jiang et al., 2025): a long answer is cut into windows, and each is written at the token before it.

Window by window, the search finds a δ for that anchor, with the earlier windows' δ in place. There is no subject,
context or KL term. The write is MEMIT's or AlphaEdit's, and spares the keys of all the fact's other tokens.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from factflow.common.progress import Progress, portion, silent
from factflow.data.cases import Request
from factflow.editors.alphaedit import null_space_write
from factflow.editors.base import Outcome
from factflow.editors.memit import covariance_write
from factflow.editors.parts.locate import LocateThenEdit, Target, details_of
from factflow.editors.parts.search import AdamSearch
from factflow.editors.settings import (
    CovarianceSettings,
    LayerSettings,
    Need,
    NullSpaceSettings,
    SearchSettings,
    bounded,
)
from factflow.models.routing import on_route
from factflow.models.runners.base import FactRows
from factflow.models.shape import Shape
from factflow.models.tokens import Example


@dataclass(frozen=True)
class Settings(CovarianceSettings, NullSpaceSettings, SearchSettings, LayerSettings):
    # An answer is written in windows of so many tokens.
    window: int = bounded(40, ge=1)
    # Whether to use AlphaEdit's write, with `threshold` and `ridge`, in place of MEMIT's, with `covariance_weight`.
    null_space: bool = False
    # The most steps of the search for each window. The last one only measures the loss.
    steps: int = bounded(25, ge=1, le=10_000)
    # The longest that a window's vector δ may be, as a share of the hidden state's length.
    clamp: float = bounded(4.0, gt=0)
    # How much the search cares to keep δ short: the weight of ‖δ‖ / ‖h‖², where h is the hidden state.
    weight_decay: float = bounded(0.001, ge=0)
    # A window's search ends once its whole loss is below this.
    stop_loss: float = bounded(0.01, ge=0)
    # It must be 0, since there is no subject whose prediction could be kept.
    kl_factor: float = bounded(0, ge=0, le=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protect:
            raise ValueError("protect does not apply to anyedit, which keeps no keys of earlier rounds. Remove it")

    def needs(self) -> list[Need]:
        return (NullSpaceSettings if self.null_space else CovarianceSettings).needs(self)

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + shape.square_bytes


@dataclass(frozen=True, eq=False)
class Passage:
    """A request's prompt and answer, with its windows and the targets that have been found for them."""

    tokens: list[int]
    windows: list[FactRows]  # the anchor stands in for the subject
    targets: list[Target]

    @property
    def anchors(self) -> list[int]:
        return [len(window.subjects[0]) - 1 for window in self.windows]


class AnyEdit(LocateThenEdit[Settings]):
    def compose(self) -> None:
        settings = self.settings
        self.adam = AdamSearch(self.model, settings)
        write = partial(null_space_write, protect=False) if settings.null_space else covariance_write
        self.least_squares = write(self, settings)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        return self.write_passages(self.search_passages(requests, portion(progress, 0, 0.9)))

    def edit_each(self, requests: Sequence[Request], progress: Progress = silent) -> Iterator[Outcome]:
        for number, passage in enumerate(self.search_passages(requests, portion(progress, 0, 0.8)), start=1):
            yield self.write_passages([passage])
            progress(0.8 + 0.2 * number / len(requests))

    def search_passages(self, requests: Sequence[Request], progress: Progress) -> list[Passage]:
        """The nth windows of all the requests are searched together."""
        passages = list(map(self._cut, requests))
        total, done = sum(len(passage.windows) for passage in passages), 0
        while going := [passage for passage in passages if len(passage.targets) < len(passage.windows)]:
            targets = self._search_next(going, portion(progress, done / total, (done + len(going)) / total))
            for passage, target in zip(going, targets, strict=True):
                passage.targets.append(target)
            done += len(going)
        return passages

    def _cut(self, request: Request) -> Passage:
        example, size = self.model.tokens.of(request), self.settings.window
        tokens, windows = example.prompt + example.answer + self.model.tokens.ending(example), []
        for start in range(len(example.prompt), len(tokens), size):
            before = tokens[:start]
            windows.append(FactRows(request, [Example(before, tokens[start : start + size])], [before], kl_row=None))
        return Passage(tokens[: self.model.shape.context], windows, [])

    def _search_next(self, passages: Sequence[Passage], progress: Progress) -> list[Target]:
        """Each earlier anchor goes on a route of its own, along which its δ is added."""
        model, layers, deltas, windows = self.model, self.adam.layers, list[Tensor](), []
        for passage in passages:
            window = passage.windows[len(passage.targets)]
            before = list(window.subjects[0])
            for anchor, target in zip(passage.anchors, passage.targets, strict=False):
                before[anchor : anchor + 1] = on_route([before[anchor]], len(deltas))
                deltas.append(target.delta / len(layers))
            windows.append(replace(window, examples=[replace(window.examples[0], prompt=before)], subjects=[before]))

        def add(layer: int, _: Tensor, outputs: Tensor, routes: Tensor) -> Tensor:
            return outputs + torch.stack([deltas[n] for n in routes.tolist()]).to(outputs) / model.reach.gains[layer]

        with model.branching({model.architecture.linear(layer): partial(add, layer) for layer in layers if deltas}):
            return self.adam(windows, progress)

    def write_passages(self, passages: Sequence[Passage]) -> Outcome:
        windows = list(chain.from_iterable(passage.windows for passage in passages))
        targets = list(chain.from_iterable(passage.targets for passage in passages))

        def other_keys(layer: int) -> Tensor:
            linear, rows = self.model.architecture.linear(layer), [passage.tokens for passage in passages]
            found = zip(passages, self.model.at_every_token(linear, rows, lambda keys, _: keys), strict=True)
            return torch.cat([keys[sorted(set(range(len(keys))) - set(each.anchors))] for each, keys in found])

        equations = self.least_squares.spread(windows, targets)
        update_norm = self.least_squares.solve([window.request for window in windows], equations, other_keys)
        return Outcome(update_norm, details_of(targets) | {"windows": len(windows)})
