"""What a decoder asks of its runner. Rows of tokens go in, and no caller sees how they are laid out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend

from factflow.common.progress import Progress, portion
from factflow.data.cases import Request
from factflow.models.architecture import hidden_of
from factflow.models.base import Model, Reader, Score, Trainer, TrainingExample
from factflow.models.decoding import Decoding
from factflow.models.routing import Routed, take_branch
from factflow.models.shape import BATCH_TOKENS
from factflow.models.tokens import Example

CPU_GENERATION_BYTES = 2**31
PROBE_TOLERANCE = 1e-3  # for float32
# All but cuDNN's, which plans anew for every shape, and few batches have the same.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Tap(NamedTuple):
    """Where activations are read."""

    module: nn.Module
    side: Literal["input", "output"]  # a block has only its output


@dataclass(frozen=True, eq=False)
class FactRows:
    """A request's tokens in every context, the bare one first."""

    request: Request
    examples: list[Example]
    subjects: list[list[int]]  # each example's tokens up to and including the subject's last, where δ is added
    kl_row: list[int] | None  # the subject alone, after which a search may hold the prediction as it was


class Prediction(NamedTuple):
    """Of a search's facts, with their δ in place."""

    nll: Tensor  # (facts,): the answers' mean negative log-likelihoods
    kl_rows: Tensor  # (facts, vocabulary): the log-probabilities after the KL rows. Empty if there are none
    answered: Callable[[], Tensor]  # (facts,): whether every answer token is the top one, in every context


class SearchBatch(ABC):
    """Some facts, ready to be run again and again with a δ at each one's subject."""

    start: Tensor  # (facts, d): the output at the subject, in the bare context, of the first block that gets a δ

    @abstractmethod
    def predict(self, deltas: Mapping[int, Tensor], attention: Mapping[int, Tensor] | None = None) -> Prediction:
        """`deltas` has a δ (facts, d) for that first block, and may have others for later ones.

        In a batch that was made `from_attention`, those of `attention` go to the attention's output.
        """

    @abstractmethod
    def keep(self, facts: Tensor) -> Self:
        """With only the facts for which this mask is true."""


def agree(logits: Tensor, expected: Tensor, tolerance: float = PROBE_TOLERANCE) -> bool:
    """But for rounding. Weights that are not finite are reported elsewhere."""
    return not (logits - expected.to(logits)).norm() > tolerance * expected.norm().item()


class _Enough(Exception):
    """Ends a forward pass once the wanted activations are in hand."""


class Runner(ABC):
    def __init__(self, model: Model) -> None:
        self.model, self.architecture = model, model.architecture

    @abstractmethod
    def activations(
        self, rows: Sequence[list[int]], taps: Sequence[Tap], tokens: slice
    ) -> Iterator[tuple[list[int], list[Tensor]]]:
        """Batch by batch: the numbers of some rows, and for each tap its float32 values at those `tokens` of each."""

    @abstractmethod
    def score(
        self, rows: Mapping[int, tuple[Routed, list[int]]], temperatures: Sequence[float]
    ) -> Iterator[dict[int, Score]]:
        """Batch by batch, for numbered prompts with their answers. The prompts all have the same prefix."""

    @abstractmethod
    def generate(self, prompts: Mapping[int, Routed], decoding: Decoding, progress: Progress) -> dict[int, list[int]]:
        """The reply to each numbered prompt. They all have the same prefix."""

    @abstractmethod
    def reader(self, examples: Sequence[Example], layer: int) -> Reader:
        """As `Model.reader`."""

    @abstractmethod
    def trainer(self, examples: Sequence[TrainingExample], layer: int) -> Trainer:
        """As `Model.trainer`."""

    @abstractmethod
    def search_batch(self, facts: Sequence[FactRows], layer: int, from_attention: bool = False) -> SearchBatch:
        """For a δ at this block's MLP, or as early as its attention's output."""

    @abstractmethod
    def search_size(self, fact: FactRows) -> int:
        """How many tokens of a batch it counts for."""

    def at_last_token(self, tap: Tap, rows: Sequence[list[int]]) -> Tensor:
        found: dict[int, Tensor] = {}
        for numbers, [values] in self.activations(rows, [tap], slice(-1, None)):
            found.update(zip(numbers, values, strict=True))
        return torch.stack([found[number] for number in range(len(rows))])

    def keys_by_layer(self, layers: Sequence[int], rows: Sequence[list[int]]) -> Iterator[Tensor]:
        """From the lowest layer up, the keys at the rows' last tokens. Each may be edited before the next is read."""
        return (self.at_last_token(Tap(self.architecture.linear(layer), "input"), rows) for layer in layers)

    def search[R](
        self,
        facts: Sequence[FactRows],
        layer: int,
        optimise: Callable[[Sequence[FactRows], SearchBatch, Progress], list[R]],
        progress: Progress,
        from_attention: bool = False,
    ) -> list[R]:
        """Optimise facts of like size together. The results come back in the order of the facts."""
        sizes = {fact: self.search_size(fact) for fact in facts}
        found: dict[FactRows, R] = {}

        def work(batch: Sequence[FactRows]) -> list[R]:
            report = portion(progress, len(found) / len(facts), (len(found) + len(batch)) / len(facts))
            return optimise(batch, self.search_batch(batch, layer, from_attention), report)

        by_size, shape = sorted(facts, key=sizes.__getitem__), self.model.shape
        per_token = shape.search_bytes - 4 * layer * shape.block_floats  # the blocks before δ keep nothing
        per_token //= 2 if self.model.mixed else 1
        with self.short_sequences():
            for batch, results in self.model.budget.map(work, by_size, sizes.__getitem__, per_token, BATCH_TOKENS):
                found.update(zip(batch, results, strict=True))
        return [found[fact] for fact in facts]

    def short_sequences(self) -> AbstractContextManager[None]:
        """The context for backward passes over a few dozen tokens."""
        return nullcontext()

    def generation_batches[R](
        self, work: Callable[[Sequence[int]], R], prompts: Mapping[int, Routed], decoding: Decoding
    ) -> Iterator[R]:
        """Of the prompts' numbers, shortest first, with room for their attention caches."""
        shape = self.model.shape
        per_token = 4 * (2 * shape.depth * shape.width + shape.block_floats)

        def size(number: int) -> int:
            return len(prompts[number].prefix) + len(prompts[number].prompt) + decoding.counts[number]

        waiting = sorted(prompts, key=lambda number: len(prompts[number].prompt))
        for _, result in self.model.budget.map(work, waiting, size, per_token, CPU_GENERATION_BYTES // per_token):
            yield result

    @contextmanager
    def tapped(self, taps: Sequence[Tap]) -> Iterator[list[Tensor]]:
        """Yield a list that a pass fills with each tap's values, (tokens, size). The pass ends at the last of them."""
        found: dict[Tap, Tensor] = {}
        values: list[Tensor] = []

        def keep(tap: Tap, _: Any, inputs: tuple[Tensor, ...], output: Any = None) -> None:
            if tap.module in self.architecture.mlps:
                output = self.architecture.state_of(output)
            found[tap] = (inputs[0] if tap.side == "input" else output).flatten(0, -2).to(self.model.device)
            if len(found) == len(taps):
                values.extend(map(found.__getitem__, taps))
                raise _Enough

        with ExitStack() as hooks, suppress(_Enough):
            for tap in taps:
                register = (
                    tap.module.register_forward_pre_hook if tap.side == "input" else tap.module.register_forward_hook
                )
                hooks.enter_context(register(partial(keep, tap)))
            yield values

    @contextmanager
    def branched(self, routes: Callable[[nn.Module], Tensor]) -> Iterator[None]:
        """Send tokens through the model's branches. `routes` gives the route of each token that a linear map sees."""

        def branch(module: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
            return take_branch(self.model.branches[module], routes(module), inputs[0], outputs)

        with ExitStack() as hooks:
            for module in self.model.branches:
                hooks.enter_context(module.register_forward_hook(branch, prepend=True))
            yield

    @contextmanager
    def shifted(
        self, spread: Callable[[Tensor], Tensor], deltas: Mapping[int, Tensor], attention: Mapping[int, Tensor] | None
    ) -> Iterator[None]:
        """Give each block its δ where a write to its MLP would act. `spread` lays a δ out as (batch, length, d)."""

        def add(shift: Tensor, _: Any, __: Any, output: Any) -> Any:
            hidden = hidden_of(output)
            hidden = hidden + shift.to(hidden.device).view_as(hidden)
            return (hidden, *output[1:]) if isinstance(output, tuple | list) else hidden

        reach, architecture, shifts = self.model.reach, self.architecture, {}
        for layer, delta in deltas.items():
            module = architecture.blocks[layer] if reach.is_linear else architecture.linear(layer)
            shifts[module] = spread(delta) if reach.is_linear else spread(delta) / reach.gains[layer]
        for layer, delta in (attention or {}).items():
            shifts[architecture.attention_output(layer)] = spread(delta) / reach.gains[layer]
        with ExitStack() as hooks:
            for module, shift in shifts.items():
                hooks.enter_context(module.register_forward_hook(partial(add, shift)))
            yield
