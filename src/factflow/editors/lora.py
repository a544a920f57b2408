"""LoRA (Hu et al., 2022) as an editor, as in EasyEdit: each chosen matrix becomes W + (α / r) B A.

Only A and B are trained, on the answers' cross-entropy, with a fresh Adam in each round and no early stop. In a
sequence the same adapter goes on training, and earlier facts are not replayed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from factflow.common.errors import FactflowError, choices
from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import AnyModelEditor, Outcome, Saved
from factflow.editors.changes import norm
from factflow.editors.parts.losses import AnswerLoss, BatchResult
from factflow.editors.settings import LayerSettings, bounded
from factflow.models.architecture import ADAPTED
from factflow.models.base import TrainingExample
from factflow.models.gradients import adding
from factflow.models.products import matrix_of
from factflow.models.routing import Routed
from factflow.models.shape import EVERY_KIND, Shape

# What checkpoints call attention's query and value maps, or the one map that gives query, key and value together.
QUERY_AND_VALUE = (
    *("q_proj", "v_proj", "query", "value", "q_lin", "v_lin", "q", "v"),
    *("c_attn", "query_key_value", "qkv_proj"),
)


@dataclass(frozen=True)
class Settings(LayerSettings):
    kinds = EVERY_KIND
    # The ends of the adapted maps' names, as in peft: `[q_proj, mlp.down_proj]`. By default query and value, or the one
    # map that gives both.
    target_modules: tuple[str, ...] | None = None
    # The rank r of each matrix's change.
    rank: int = bounded(8, ge=1, le=1024)
    # The change is scaled by `alpha` / `rank`.
    alpha: float = bounded(32, gt=0)
    # The share of the adapter's inputs that are dropped while it is trained.
    dropout: float = bounded(0.1, ge=0, lt=1)
    # Adam's rate.
    learning_rate: float = bounded(5e-3, gt=0)
    # The passes over a round's facts, which are taken in order.
    steps: int = bounded(50, ge=1, le=10_000)
    # How many facts share one step.
    mini_batch: int = bounded(1, ge=1)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return range(depth)

    def held_bytes(self, shape: Shape) -> int:
        return 4 * len(self.edited_layers) * shape.matrix_bytes  # the adapted matrices, as they were and in float32


class Lora(AnyModelEditor[Settings]):
    def compose(self) -> None:
        every = self.model.matrices(self.settings.edited_layers, "modules")
        endings = self.settings.target_modules or QUERY_AND_VALUE
        self.linears = {path: linear for path, linear in every.items() if any(_is(path, each) for each in endings)}
        unknown = [each for each in endings if not any(_is(path, each) for path in every)]
        if not self.linears or (self.settings.target_modules and unknown):
            names = dict.fromkeys(path.removesuffix(ADAPTED).rpartition(".")[2] for path in every)
            raise FactflowError(f"target_modules: this model has no '{unknown[0]}'. {choices(unknown[0], names)}")
        self.scale = self.settings.alpha / self.settings.rank

    def start(self) -> None:
        self.rounds = 0
        self.factors: dict[str, Tensor] = {}  # for each map, PATH.a (r, d_in) and PATH.b (d_out, r)
        for path, linear in self.linears.items():
            d_out, d_in = matrix_of(linear).shape
            uniform = torch.rand(self.settings.rank, d_in, generator=self.draws(path), device="cpu")
            self.factors[f"{path}.a"] = ((2 * uniform - 1) / d_in**0.5).to(linear.weight.device)
            self.factors[f"{path}.b"] = torch.zeros(d_out, self.settings.rank, device=linear.weight.device)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        settings, examples = self.settings, []
        for request in requests:
            example = self.model.tokens.of(request)
            examples.append(TrainingExample(request, [(Routed(example.prompt), example.answer)]))

        self.model.undo()  # the adapter is trained beside the base weights, and merged into them afterwards
        trained = {name: factor.clone().requires_grad_() for name, factor in self.factors.items()}
        adam, draws = torch.optim.Adam(trained.values(), settings.learning_rate), self.draws("dropout", self.rounds)

        def adapter(path: str, inputs: Tensor) -> Tensor:
            kept = torch.rand(inputs.shape, generator=draws, device="cpu").to(inputs.device) >= settings.dropout
            return (
                self.scale * (inputs * kept / (1 - settings.dropout)) @ trained[f"{path}.a"].T @ trained[f"{path}.b"].T
            )

        objective = AnswerLoss(self.model, examples, settings.edited_layers[0])
        with adding({linear: partial(adapter, path) for path, linear in self.linears.items()}):
            for epoch in range(1, settings.steps + 1):
                seen = BatchResult()
                for first in range(0, len(examples), settings.mini_batch):
                    batch = examples[first : first + settings.mini_batch]
                    seen += objective.backward(list(trained.values()), dict.fromkeys(batch, 1 / len(batch)))
                    adam.step()
                progress(epoch / settings.steps)

        before = self.factors
        self._merge({name: factor.detach() for name, factor in trained.items()}, self.rounds + 1)
        moved = (norm([self._change(self.factors, path) - self._change(before, path)]) for path in self.linears)
        return Outcome(math.hypot(*moved), {"loss": fmean(seen.losses)})

    def _change(self, factors: dict[str, Tensor], path: str) -> Tensor:
        return self.scale * factors[f"{path}.b"] @ factors[f"{path}.a"]

    def _merge(self, factors: dict[str, Tensor], rounds: int) -> None:
        self.factors, self.rounds, weights = factors, rounds, self.model.weights
        for path in self.linears:
            weights.set(f"{path}.weight", weights.base(f"{path}.weight") + self._change(factors, path))

    def save(self) -> Saved:
        return Saved(self.factors, {"rounds": self.rounds})

    def restore(self, saved: Saved) -> None:
        self._merge(
            {name: saved.tensors[name].to(own.device) for name, own in self.factors.items()}, saved.notes["rounds"]
        )


def _is(path: str, ending: str) -> bool:
    return path.removesuffix(ADAPTED).endswith(f".{ending}")
