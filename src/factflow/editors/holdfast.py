"""Holdfast: each fact is written with the change that other prompts feel least. docs/holdfast.md has the evidence.

A layer's change for one fact is δ aᵀ. It disturbs other prompts by about (δᵀ G δ)(aᵀ M a), where G is the second moment
of their gradients for the layer's output, and M that of their keys. The write keeps the second factor small, as MEMIT's
does, but with names in M. The search keeps the first small, by stepping along G⁻¹ g. Earlier facts join both.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress
from factflow.editors.base import Part, Saved
from factflow.editors.parts.contexts import Contexts
from factflow.editors.parts.least_squares import LeastSquares, mean_keys
from factflow.editors.parts.locate import LocateThenEdit, Target
from factflow.editors.parts.losses import check_finite, log_odds
from factflow.editors.parts.solver import diagonal, inverted
from factflow.editors.settings import ContextSettings, Covariance, LayerSettings, Moment, Need, bounded, early_layers
from factflow.models.runners.base import FactRows, SearchBatch
from factflow.models.shape import Shape

MOMENTS: tuple[Moment, ...] = ("text", "names", "gradients")
SEARCHED_CONTEXTS = 2  # the others serve only the keys, where they cost far less
RIDGE = 0.01  # as a share of M's mean eigenvalue
MARGIN, OVERSHOOT = 0.5, 1.3  # a step that aimed at the goal itself would always fall just short of it
BARE_SHARE = 0.25  # of a fact's key


@dataclass(frozen=True)
class Settings(ContextSettings, LayerSettings):
    # A fact's search stops once its whole answer has this probability, as a geometric mean over the searched contexts.
    confidence: float = bounded(0.9, gt=0, lt=1)
    # The most steps of a fact's search.
    steps: int = bounded(6, ge=1, le=10_000)
    # The longest step, as a share of the hidden state's length.
    stride: float = bounded(0.25, gt=0)
    # How much the search avoids every direction alike: the multiple of I in G, where the text's part has a mean
    # eigenvalue of 1.
    damping: float = bounded(0.3, ge=0.001)
    # How much the search avoids the directions that earlier facts rely on: their part of G, on the same scale.
    memory_weight: float = bounded(3, ge=0, le=1000)
    # How much the write spares ordinary text. Times the MLP's width, it is that text's weight in M, where a fact's key
    # counts 1.
    text_weight: float = bounded(0.025, gt=0)
    # How much the write spares other names, on the same scale. Higher leaks less, and writes facts more weakly.
    name_weight: float = bounded(0.1, ge=0)
    # The least share of its δ that a typical fact's write gives. With 0, writes grow ever weaker as facts fill M.
    strength: float = bounded(0, ge=0, le=0.99)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return early_layers(depth)

    def needs(self) -> list[Need]:
        return [Covariance(layer, of) for of in MOMENTS for layer in self.edited_layers]

    def held_bytes(self, shape: Shape) -> int:
        return len(self.edited_layers) * (shape.write_bytes + 4 * 4 * shape.width**2)  # and G, its parts and its root


class Holdfast(LocateThenEdit[Settings]):
    def compose(self) -> None:
        model, settings = self.model, self.settings
        self.layers = settings.edited_layers
        self.contexts = Contexts(model, settings, self.seed)
        self.metric = GradientMetric(settings, partial(self.covariance, of="gradients"))
        self.least_squares = LeastSquares(model, self.layers, self.inverse_of_m, protect=True)

    def search(self, facts: Sequence[FactRows], progress: Progress) -> list[Target]:
        root, singular = torch.linalg.cholesky_ex(self.metric.matrices)
        if singular.any():
            raise FactflowError("the gradients' covariance cannot be inverted. Raise damping, or lower memory_weight.")
        searched = [
            FactRows(fact.request, fact.examples[:SEARCHED_CONTEXTS], fact.subjects[:SEARCHED_CONTEXTS], kl_row=None)
            for fact in facts
        ]
        return self.model.runner.search(searched, self.layers[0], partial(self._descend, root), progress)

    def _descend(self, root: Tensor, facts: Sequence[FactRows], batch: SearchBatch, progress: Progress) -> list[Target]:
        """Newton's method on the log-odds against the answer, which are near linear in δ. It needs no learning rate."""
        settings, starts = self.settings, batch.start
        strides = settings.stride * starts.norm(dim=1)
        lengths = starts.new_tensor([fmean(len(example.answer) for example in fact.examples) for fact in facts])
        deltas = starts.new_zeros(len(facts), len(self.layers), starts.shape[1])
        losses, steps = starts.new_zeros(2, len(facts))
        active = torch.arange(len(facts), device=starts.device)

        for step in range(1, settings.steps + 1):
            delta = deltas[active].requires_grad_()
            nll = batch.predict(dict(zip(self.layers, delta.unbind(1), strict=True))).nll
            check_finite(nll, [facts[number].request for number in active.tolist()], "Lower stride")
            losses[active], steps[active] = nll.detach(), step
            surprise = (lengths[active] * nll).clamp(min=1e-6)  # −log p of the whole answer
            against = -log_odds(-surprise)
            excess = against.detach() - math.log(1 / settings.confidence - 1)
            if not (going := excess > 0).any():
                break

            (gradient,) = torch.autograd.grad(against.sum(), delta)  # (facts, layers, d)
            direction = torch.cholesky_solve(gradient.permute(1, 2, 0), root).permute(2, 0, 1)
            newton = OVERSHOOT * (excess + MARGIN) / (direction * gradient).sum((1, 2))
            sizes = torch.minimum(newton, strides[active] / direction.norm(dim=(1, 2))).nan_to_num(posinf=0)
            deltas[active[going]] -= (sizes[:, None, None] * direction)[going]
            if not going.all():
                active, batch = active[going], batch.keep(going)
            progress(step / settings.steps)
        return list(map(Target, starts, deltas, losses.tolist(), steps.int().tolist()))

    def inverse_of_m(self, layer: int) -> Tensor:
        """M⁻¹, before any fact has joined M."""
        held = self.settings.text_weight * self.covariance(layer).double()
        held.add_(self.covariance(layer, "names"), alpha=self.settings.name_weight).mul_(diagonal(held).numel())
        diagonal(held).add_(RIDGE * diagonal(held).mean())
        return inverted(held, layer)

    def write(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> float:
        """Each layer adds its own δ at the fact's key. The key then joins M, and the fact's gradient joins G."""
        deltas = torch.stack([target.delta for target in targets])  # (facts, layers, d)
        keys = mean_keys(self.model, self.layers, facts, BARE_SHARE)

        def equations(layer: int) -> tuple[Tensor, Tensor]:
            with self.model.fast():  # or the keys would take as long as the search
                return next(keys), deltas[:, self.layers.index(layer)]

        requests = [fact.request for fact in facts]
        update_norm = self.least_squares.solve(requests, equations, least_share=self.settings.strength)
        self.metric.remember(deltas)
        return update_norm


class GradientMetric(Part):
    """G for each layer, (layers, d, d): the gradients of ordinary text, those of the facts so far, and damping."""

    def __init__(self, settings: Settings, covariance: Callable[[int], Tensor]) -> None:
        self.settings, self.covariance = settings, covariance
        self.text = torch.zeros(0, 0, 0, device="cpu")  # until prepared, which using an edited model does not need
        self.reset()

    def prepare(self) -> dict[str, Any]:
        self.text = torch.stack([self.covariance(layer) for layer in self.settings.edited_layers])
        self.reset()
        return {}

    def reset(self) -> None:
        self.memory = torch.zeros_like(self.text)  # Σ g gᵀ over the facts so far, each g of length 1
        self.unsaved: list[Tensor] = []  # those g, (facts, layers, d) for each write
        self._update()

    def remember(self, deltas: Tensor) -> None:
        """Every step was along G⁻¹ g, so G δ is the sum of a fact's gradients, each weighed by its step."""
        gradients = torch.einsum("lde,nle->nld", self.matrices, deltas)
        self.unsaved.append(torch.nn.functional.normalize(gradients, dim=2).contiguous())
        self._add(self.unsaved[-1])
        self._update()

    def _add(self, gradients: Tensor) -> None:
        self.memory += torch.einsum("nld,nle->lde", gradients, gradients)

    def _update(self) -> None:
        added = self.settings.damping * torch.eye(self.text.shape[1], device=self.text.device)
        added = added + self.settings.memory_weight * self.memory / _mean_eigenvalues(self.memory).clamp(min=1e-9)
        self.matrices = self.text + _mean_eigenvalues(self.text) * added

    def save(self) -> Saved:
        gradients, self.unsaved = self.unsaved, []
        return Saved({"gradients": torch.cat(gradients)} if gradients else {}, {})

    def restore(self, saved: Saved) -> None:
        if len(self.text) and "gradients" in saved.tensors:
            for gradients in saved.tensors["gradients"].split(saved.notes["round_sizes"]):
                self._add(gradients.to(self.text.device, copy=True))
            self._update()


def _mean_eigenvalues(matrices: Tensor) -> Tensor:
    return diagonal(matrices).mean(1)[:, None, None]
