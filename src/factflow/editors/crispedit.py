"""CrispEdit (arXiv:2602.15823): fine-tuning in the directions where the loss on ordinary text curves least.

K-FAC puts that curvature at S ⊗ A, with A the second moment of a matrix's keys and S that of its outputs' gradients.
With their eigenvectors U_A and U_S, and M the mask of the pairs with small products, Adam sees a gradient Q as

    U_S ((U_Sᵀ Q U_A) ⊙ M) U_Aᵀ

Each round's answers then join A and S, and the same Adam goes on in the next.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from factflow.common.progress import Progress, portion, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Part, Saved, Supply
from factflow.editors.changes import Dense
from factflow.editors.parts.answer_gradients import answer_gradients
from factflow.editors.parts.tuning import fine_tune
from factflow.editors.settings import Covariance, LayerSettings, Moment, Need, OrdinaryText, TuningSettings, bounded
from factflow.models.decoder import Decoder
from factflow.models.experts import by_expert
from factflow.models.products import multiply
from factflow.models.shape import Shape

SIDES: tuple[Moment, ...] = ("text", "gradients")  # A and S


@dataclass(frozen=True)
class Settings(TuningSettings, LayerSettings):
    kinds = ("decoder",)
    trains_biases = False
    # Only the MLPs' output matrices, since the curvature is known for no others.
    trains: Literal["mlp_output"] = "mlp_output"
    # One Adam goes on through the whole sequence.
    optimizer: Literal["adam"] = "adam"
    # How many facts share one step.
    mini_batch: int = bounded(32, ge=1)
    # The paper's γ: the share of the curvature whose directions are closed. Higher changes the model less, and learns
    # more slowly.
    energy: float = bounded(0.8, gt=0, lt=1)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return range(depth * 19 // 32, max(depth * 3 // 4, depth * 19 // 32 + 1))  # 19-23 of Llama-3-8B's 32

    def needs(self) -> list[Need]:
        return [OrdinaryText(), *(Covariance(layer, of) for of in SIDES for layer in self.edited_layers)]

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + 2 * len(self.edited_layers) * shape.square_bytes


class CrispEdit(Editor[Settings]):
    def compose(self) -> None:
        self.changes = Dense(self.model.weights)
        self.curvature = Curvature(self.model, self.settings, self.supply)

    def start(self) -> None:
        self.rounds = 0
        self.moments: dict[str, dict[str, Tensor]] = {}  # Adam's, by the matrix's name

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        outcome = self._train(requests, progress)
        self.curvature.absorb(requests)
        return outcome

    def edit_each(self, requests: Sequence[Request], progress: Progress = silent) -> Iterator[Outcome]:
        """No round follows a fact, so its answer need not join the curvature."""
        for number, request in enumerate(requests, start=1):
            yield self._train([request], silent)
            progress(number / len(requests))

    def _train(self, requests: Sequence[Request], progress: Progress) -> Outcome:
        flat = self.curvature.flat_directions()
        for name, state in self.moments.items():
            if state:
                state |= {key: each.to(self.changes.totals[name].device) for key, each in state.items()}
                state["exp_avg"] = flat[name](state["exp_avg"])
        changes, details = fine_tune(
            self.model,
            self.settings,
            requests,
            portion(progress, 0.1, 0.95),
            shuffle=lambda epoch: self.draws(self.rounds, epoch),
            project=lambda name, gradient: flat[name](gradient),
            moments=self.moments,
        )
        update_norm = self.changes.add_all(changes)
        self.rounds += 1
        return Outcome(update_norm, details)

    def save(self) -> Saved:
        moments = {
            f"adam/{name}/{key}": each.clone() for name, own in self.moments.items() for key, each in own.items()
        }
        return super().save() | Saved(moments, {"rounds": self.rounds})

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self.rounds = saved.notes["rounds"]
        for _, name, key in (each.split("/") for each in saved.tensors if each.startswith("adam/")):
            self.moments.setdefault(name, {})[key] = saved.tensors[f"adam/{name}/{key}"].clone()


class FlatDirections:
    """The projection of a gradient (d_out, d_in). Each expert has an A of its own."""

    def __init__(self, keys: Tensor, gradients: Tensor, energy: float) -> None:
        (of_keys, self.right), (of_gradients, self.left) = map(torch.linalg.eigh, (keys, gradients))
        products = of_gradients.outer(of_keys.flatten())
        descending = products.flatten().sort(descending=True).values
        running = descending.double().cumsum(0)
        self.mask = products < descending[(running < energy * running[-1]).sum()]

    def __call__(self, gradient: Tensor) -> Tensor:
        turned = self.left.T @ by_expert(multiply, gradient, self.right.mT)
        return by_expert(multiply, self.left @ (turned * self.mask), self.right)


class Curvature(Part):
    """A and S of each edited matrix, as sums over the tokens of the text and of the answers so far."""

    def __init__(self, model: Decoder, settings: Settings, supply: Supply) -> None:
        self.model, self.settings, self.supply = model, settings, supply
        self.layers = {model.architecture.name(layer): layer for layer in settings.edited_layers}
        self.reset()

    def prepare(self) -> dict[str, Any]:
        tokens, self.of_text = len(self.supply(OrdinaryText())["tokens"]), {}
        for name, layer in self.layers.items():
            device = self.model.architecture.linear(layer).weight.device
            for of in SIDES:
                self.of_text[f"{name}.{of}"] = tokens * self.supply(Covariance(layer, of))["covariance"].to(device)
        return {}

    @cached_property
    def at_first(self) -> dict[str, FlatDirections]:
        """Kept, since facts that are edited each alone all start from it."""
        return self._directions(self.of_text)

    def flat_directions(self) -> dict[str, FlatDirections]:
        if not self.of_facts:
            return self.at_first
        return self._directions({key: each + self.of_facts[key].to(each) for key, each in self.of_text.items()})

    def _directions(self, sums: dict[str, Tensor]) -> dict[str, FlatDirections]:
        energy = self.settings.energy
        return {name: FlatDirections(sums[f"{name}.text"], sums[f"{name}.gradients"], energy) for name in self.layers}

    def absorb(self, requests: Sequence[Request]) -> None:
        pairs, _ = answer_gradients(self.model, [(layer, "down") for layer in self.layers.values()], requests, None)
        for name, (keys, gradients) in pairs.items():
            for of, rows in zip(SIDES, (keys, gradients / self.model.reach.gains[self.layers[name]]), strict=True):
                shape = self.of_text[key := f"{name}.{of}"].shape
                blocks = rows.float().unflatten(1, (-1, shape[-1])).transpose(0, 1)  # (experts, tokens, their width)
                self.of_facts[key] = self.of_facts.get(key, 0) + (blocks.mT @ blocks).view(shape).cpu()

    def reset(self) -> None:
        self.of_facts: dict[str, Tensor] = {}

    def save(self) -> Saved:
        return Saved(dict(self.of_facts), {})

    def restore(self, saved: Saved) -> None:
        keys = (f"{name}.{of}" for name in self.layers for of in SIDES)
        self.of_facts = {key: saved.tensors[key] for key in keys if key in saved.tensors}  # `edit_each` leaves none
