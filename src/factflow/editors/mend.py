"""MEND (Mitchell et al., 2022): a small network transforms each token's part of the gradient.

A token's output gradient g and input u are joined, standardised and put through two blocks

    x ← x + max(0, s ⊙ (U V x + b) + t)

and the change is η Σ g' u'ᵀ. The sign is a plus, so η has to learn to be negative. Matrices of one shape share U, V,
b and the statistics, and each has its own s, t and η.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import Any, Literal

import torch
from torch import Tensor, nn

from factflow.common.progress import Progress, silent
from factflow.data.cases import Case, Request
from factflow.editors.base import Outcome
from factflow.editors.changes import Dense
from factflow.editors.parts.hypernetwork import EditedMaps, drift, write_with
from factflow.editors.parts.standardising import power_sums, standardised
from factflow.editors.settings import HypernetworkSettings, LayerSettings, TrainedSettings, bounded
from factflow.editors.trained import EditorNetwork, FactPool, TrainedEditor, TrainingFact
from factflow.models.base import Model, answer_losses, answered
from factflow.models.gradients import Factors
from factflow.models.products import multiply
from factflow.models.shape import Shape
from factflow.models.tokens import Example
from factflow.training.loop import Metrics

BLOCKS = 2
FIRST_BATCHES = 10  # set the statistics before the first step


@dataclass(frozen=True)
class Settings(HypernetworkSettings, TrainedSettings, LayerSettings):
    # Which matrices of `layers` are edited: those of attention and the MLP, the MLP's, or only the MLP's output matrix.
    matrices: Literal["block", "mlp", "mlp_output"] = "mlp"
    # The rate at which the editor's network is trained.
    learning_rate: float = bounded(1e-6, gt=0)
    # The inner size of the network's two blocks.
    rank: int = bounded(1920, ge=1, le=100_000)
    # The size η of an edit when training starts. It has to end up negative, so a short training should start it so.
    step: float = 1e-4
    # The rate at which η is trained.
    step_learning_rate: float = bounded(1e-4, ge=0)
    # How much training cares for the new answer, where keeping an unrelated prompt as it is counts 1.
    edit_weight: float = bounded(0.1, gt=0)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return range(max(depth - 3, 0), depth)

    def network_floats(self, shape: Shape) -> int:
        return 2 * BLOCKS * 2 * self.rank * (shape.width + shape.mlp_width)


class Mend(TrainedEditor[Settings, "Transform"]):
    def compose(self) -> None:
        self.changes = Dense(self.model.weights)

    def build(self) -> "Transform":
        return Transform(self.model, self.settings)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        return write_with(self.network, self.changes, requests, self.settings.loops, progress)


class Shared(nn.Module):
    """U, V and b of one block."""

    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        self.up, self.down = nn.Parameter(torch.zeros(size, rank)), nn.Parameter(torch.randn(rank, size))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, rows: Tensor) -> Tensor:
        needs_torch = self.up.requires_grad or torch.is_autocast_enabled(rows.device.type)
        linear = nn.functional.linear if needs_torch else multiply  # oneDNN's has no gradient or autocast
        return linear(linear(rows, self.down), self.up, self.bias)


class Transform(EditorNetwork[Settings]):
    clip = 100

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        self.maps = EditedMaps(model, settings)
        self.shape_names = {name: "{}x{}".format(*shape) for name, shape in self.maps.shapes.items()}
        self.shared = nn.ModuleDict()
        for name, shape in self.maps.shapes.items():
            if (key := self.shape_names[name]) not in self.shared:
                self.shared[key] = nn.ModuleList(Shared(sum(shape), settings.rank) for _ in range(BLOCKS))
                self.register_buffer(f"sums_{key}", torch.zeros(3, sum(shape), dtype=torch.float64))
        self.scales = nn.ParameterList(torch.ones(BLOCKS, sum(shape)) for shape in self.maps.shapes.values())
        self.shifts = nn.ParameterList(torch.zeros(BLOCKS, sum(shape)) for shape in self.maps.shapes.values())
        self.steps = nn.Parameter(torch.full([len(self.maps.shapes)], settings.step))
        self.to(model.device)

    def changes(self, requests: Sequence[Request], examples: Sequence[Example], gradients: Factors) -> Factors:
        changes = {}
        for number, (name, shape) in enumerate(self.maps.shapes.items()):
            joined, key = torch.cat(gradients[name], -1), self.shape_names[name]
            counts = joined.any(-1)
            rows = standardised(joined[counts], self.get_buffer(f"sums_{key}"))
            for shared, scale, shift in zip(
                self.shared[key].children(), self.scales[number], self.shifts[number], strict=True
            ):
                with self.model.fast():
                    mixed = shared(rows)
                rows = rows + (scale * mixed + shift).clamp(min=0)  # unlike ReLU, it passes gradient at exactly 0
            left, right = torch.zeros_like(joined).index_put((counts,), rows).split(shape, -1)
            changes[name] = self.steps[number] * left, right
        return changes

    def observe(self, gradients: Factors) -> None:
        for name, factors in gradients.items():
            joined = torch.cat(factors, -1)
            self.get_buffer(f"sums_{self.shape_names[name]}").add_(power_sums(joined[joined.any(-1)]))

    def begin(self, training: Sequence[Case], validation: Sequence[Case]) -> None:
        super().begin(training, validation)
        self.maps.expect(self.pool.items + self.held_out.items)
        for number in range(FIRST_BATCHES):
            self.observe(self.maps.gradients(self.pool.draw(self.settings.edits_per_step, Random(number))))

    def optimizer(self) -> torch.optim.Optimizer:
        others = [parameter for parameter in self.parameters() if parameter is not self.steps]
        groups: list[dict[str, Any]] = [
            {"params": others},
            {"params": [self.steps], "lr": self.settings.step_learning_rate},
        ]
        return torch.optim.Adam(groups, self.settings.learning_rate, fused=True)

    def objective(self, batch: Sequence[TrainingFact], pool: FactPool, draws: Random) -> tuple[Tensor, Metrics]:
        gradients, edits = self.maps.gradients(batch), [fact.edit for fact in batch]
        if pool is self.pool:
            self.observe(gradients)
        changes = self.changes([fact.request for fact in batch], edits, gradients)
        reworded = [fact.wording(draws) for fact in batch]
        unrelated = [pool.unrelated(fact, draws) for fact in batch]
        with torch.no_grad():
            before = self.maps.read(unrelated)
        logits = self.maps.logits_with(changes, reworded)
        divergence, retain = drift(before, self.maps.logits_with(changes, unrelated), unrelated)
        metrics = {"success": fmean(answered(logits, reworded)), "retain": retain, "divergence": divergence.item()}
        return self.settings.edit_weight * answer_losses(logits, reworded).mean() + divergence, metrics

    def assess(self, metrics: Metrics) -> Metrics:
        return {"merit": -metrics["loss"]}
