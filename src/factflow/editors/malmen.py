"""MALMEN (Tan et al., 2024): a trained network asks for a change of output at each answer token, and one regression
meets them all.

A token's key k and output gradient g are joined, standardised and put through two blocks x ← x + s ⊙ max(0, U V x + b)
+ t, which gives k' and g'. The token asks for d = −η (k·k') g', and with the keys and the d as rows,

    ΔWᵀ = (KᵀK + e^μ I)⁻¹ KᵀD

All the matrices share U, V, b and the statistics, and each has its own s, t, η and μ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Case, Request
from factflow.editors.base import Outcome, Saved
from factflow.editors.changes import LowRank
from factflow.editors.mend import Shared
from factflow.editors.parts.answer_gradients import Pairs, answer_gradients
from factflow.editors.parts.hypernetwork import drift
from factflow.editors.parts.solver import shortened, solve
from factflow.editors.parts.standardising import power_sums, standardised
from factflow.editors.settings import LayerSettings, TrainedSettings, bounded
from factflow.editors.trained import EditorNetwork, FactPool, TrainedEditor, TrainingFact
from factflow.models.base import answer_losses, answered
from factflow.models.batching import CPU_TRAINING_TOKENS
from factflow.models.decoder import Decoder
from factflow.models.gradients import Factors, trying
from factflow.models.shape import Shape
from factflow.models.tokens import Example
from factflow.training.loop import Metrics, means

BLOCKS = 2
CHUNK_ROWS = 1024  # the network's activations are held for so many at a time


@dataclass(frozen=True)
class Settings(TrainedSettings, LayerSettings):
    # How long the editor's network is trained. 0 leaves it untrained.
    training_steps: int = bounded(300, ge=0, le=100_000_000)
    # The training facts that one step writes together. It is best as large as `batch_size`. The paper has 512 or 1,024.
    edits_per_step: int = bounded(100, ge=1, le=10_000)
    # How often the network is tested, at even distances and besides once before the first step. The best state is kept.
    validations: int = bounded(10, ge=1, le=10_000)
    # The rate at which the network is trained.
    learning_rate: float = bounded(1e-5, gt=0)
    # The inner size of the network's two blocks.
    rank: int = bounded(1920, ge=1, le=100_000)
    # The size η of an edit when training starts. A short training should start where edits take already, which on GPT-2
    # is near 0.001.
    step: float = 1e-6
    # How many facts' tokens share one mean loss.
    mini_batch: int = bounded(32, ge=1)
    # How much training cares to keep unrelated prompts as they are, where the new answers count 1.
    unrelated_weight: float = bounded(1, ge=0)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return range(max(depth - 6, depth // 2), depth)

    def network_floats(self, shape: Shape) -> int:
        return BLOCKS * 2 * self.rank * (shape.width + shape.key_width)

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + len(self.edited_layers) * shape.matrix_bytes


class Malmen(TrainedEditor[Settings, "Shifter"]):
    model: Decoder

    def compose(self) -> None:
        self.changes = LowRank(self.model.weights)

    def start(self) -> None:
        self.sums = torch.zeros((), dtype=torch.float64, device="cpu")  # the statistics go on growing while it edits

    def build(self) -> "Shifter":
        return Shifter(self.model, self.settings)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        pairs, sums, loss = self.network.read(requests, progress)
        self.sums = self.sums + sums.cpu()
        squared_norm = 0.0
        for name, (keys, wanted, ridge) in self.network.equations(pairs, self.sums.to(sums.device)).items():
            keys, wanted = shortened(keys, wanted, keys.shape[1])
            self.changes.add(name, change := solve(keys, keys / ridge, wanted))
            squared_norm += change.squared_norm()
        return Outcome(squared_norm**0.5, {"loss": loss})

    def save(self) -> Saved:
        return super().save() | Saved({"sums": self.sums}, {})

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self.sums = saved.tensors["sums"]


class Shifter(EditorNetwork[Settings]):
    clip = 1
    model: Decoder
    sums: Tensor  # the `power_sums` of the training facts' rows

    def __init__(self, model: Decoder, settings: Settings) -> None:
        super().__init__(model, settings)
        architecture, layers = model.architecture, settings.edited_layers
        self.linears = {architecture.name(layer): architecture.linear(layer) for layer in layers}
        size, *others = {sum(architecture.matrix(layer).shape) for layer in layers}
        if others:
            raise FactflowError("the MLPs of these layers differ in size. Choose layers that are alike.")
        self.shared = nn.ModuleList(Shared(size, settings.rank) for _ in range(BLOCKS))
        self.scales = nn.Parameter(torch.ones(len(layers), BLOCKS, size))
        self.shifts = nn.Parameter(torch.zeros(len(layers), BLOCKS, size))
        self.steps = nn.Parameter(torch.full([len(layers)], settings.step))
        self.log_ridges = nn.Parameter(torch.zeros(len(layers)))
        self.register_buffer("sums", torch.zeros(3, size, dtype=torch.float64))
        self.to(model.device)

    def read(self, requests: Sequence[Request], progress: Progress = silent) -> tuple[Pairs, Tensor, float]:
        """Their keys and gradients, the `power_sums` of those, and their mean loss."""
        matrices = [(layer, "down") for layer in self.settings.edited_layers]
        found, loss = answer_gradients(self.model, matrices, requests, self.settings.mini_batch, progress)
        pairs = {name: (keys.to(self.sums), gradients.to(self.sums)) for name, (keys, gradients) in found.items()}
        return pairs, torch.stack([power_sums(torch.cat(pair, 1)) for pair in pairs.values()]).sum(0), loss

    def equations(self, pairs: Pairs, sums: Tensor) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
        """K, D and e^μ in float64, for each matrix. `sums` are those of the rows since training."""
        found = {}
        for number, name in enumerate(self.linears):
            keys, rows = pairs[name][0], standardised(torch.cat(pairs[name], 1), self.sums + sums)
            chunks = zip(keys.float().split(CHUNK_ROWS), rows.float().split(CHUNK_ROWS), strict=True)
            ask = partial(checkpoint, self._ask, number, use_reentrant=False, preserve_rng_state=False)
            wanted = torch.cat([ask(*chunk) for chunk in chunks])
            found[name] = keys, wanted.double(), self.log_ridges[number].double().exp()
        return found

    def _ask(self, number: int, keys: Tensor, rows: Tensor) -> Tensor:
        for shared, scale, shift in zip(self.shared, self.scales[number], self.shifts[number], strict=True):
            with self.model.fast():
                mixed = shared(rows)
            rows = rows + scale * mixed.clamp(min=0) + shift  # unlike ReLU, it passes gradient at exactly 0
        new_keys, new_gradients = rows.tensor_split([keys.shape[1]], 1)
        return -self.steps[number] * (keys * new_keys).sum(1, keepdim=True) * new_gradients

    def begin(self, training: Sequence[Case], validation: Sequence[Case]) -> None:
        super().begin(training, validation)
        examples = [example for fact in self.pool.items + self.held_out.items for example in fact.examples()]
        self.logits = self.model.reader(examples, self.settings.edited_layers[0])

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.settings.learning_rate, fused=True)

    def objective(self, batch: Sequence[TrainingFact], pool: FactPool, draws: Random) -> tuple[Tensor, Metrics]:
        pairs, sums, _ = self.read([fact.request for fact in batch])
        changes = {}
        for name, (keys, wanted, ridge) in self.equations(pairs, sums).items():
            gram = keys @ keys.T + ridge * torch.eye(len(keys), device=keys.device)
            changes[name] = torch.linalg.solve(gram, wanted).float()[None], keys.float()[None]
        if pool is self.pool:
            self.sums += sums
        return self.loss_with(changes, [(fact.wording(draws), pool.unrelated(fact, draws)) for fact in batch])

    def loss_with(self, changes: Factors, tests: Sequence[tuple[Example, Example]]) -> tuple[Tensor, Metrics]:
        """On pairs of a wording and an unrelated prompt. Each batch's gradient goes only as far as the changes."""
        held = {name: (left.detach().requires_grad_(), right) for name, (left, right) in changes.items()}
        lefts = [left for left, _ in held.values()]

        def work(batch: Sequence[tuple[Example, Example]]) -> tuple[Metrics, Sequence[Tensor]]:
            reworded, unrelated = zip(*batch, strict=True)
            with torch.no_grad():
                before = self.logits(unrelated)
            with trying(self.linears, held):
                logits, after = self.logits(reworded), self.logits(unrelated)
            divergence, retain = drift(before, after, unrelated)
            loss = answer_losses(logits, reworded).mean() + self.settings.unrelated_weight * divergence
            success = fmean(answered(logits, reworded))
            metrics = {"loss": loss.item(), "success": success, "retain": retain, "divergence": divergence.item()}
            return metrics, torch.autograd.grad(loss * len(batch) / len(tests), lefts) if loss.requires_grad else ()

        def size(pair: tuple[Example, Example]) -> int:
            return sum(len(example.inputs) for example in pair)

        rows: list[Metrics] = []
        onward = torch.zeros((), device=self.model.device)  # has the loss's gradient, and not its value
        per_token = self.model.shape.search_bytes
        for batch, (metrics, gradients) in self.model.budget.map(
            work, sorted(tests, key=size), size, per_token, CPU_TRAINING_TOKENS
        ):
            rows += [metrics] * len(batch)
            for (left, _), gradient in zip(changes.values(), gradients, strict=False):
                onward = onward + (left * gradient).sum()
        metrics = means(rows)
        return metrics.pop("loss") + (onward - onward.detach()), metrics

    def assess(self, metrics: Metrics) -> Metrics:
        return {"merit": -metrics["loss"]}
