"""Holdfast: each fact is written with the change that other prompts feel least. docs/holdfast.md has the evidence.

A layer's change for one fact is δ aᵀ. It disturbs other prompts by about (δᵀ G δ)(aᵀ M a), where G is the second moment
of their gradients for the layer's output, and M that of their keys. The write keeps the second factor small, as MEMIT's
does, but with names in M. The search keeps the first small, by stepping along G⁻¹ g. Earlier facts join both.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress
from factflow.editors.base import Saved
from factflow.editors.parts.contexts import Rows
from factflow.editors.parts.live import Batch, FactTree, Target, in_batches
from factflow.editors.parts.spreading import SpreadingEditor
from factflow.editors.settings import Covariance, Moment, Need, WriteSettings, bounded
from factflow.models.shape import Shape

SEARCHED_CONTEXTS = 2  # the others serve only the keys, where they cost far less
RIDGE = 0.01  # as a share of M's mean eigenvalue
MARGIN, OVERSHOOT = 0.5, 1.3  # a step that aimed at the goal itself would always fall just short of it


@dataclass(frozen=True)
class Settings(WriteSettings):
    confidence: float = bounded(0.9, gt=0, lt=1)
    steps: int = bounded(6, ge=1, le=10_000)
    stride: float = bounded(0.25, gt=0)
    # In G, where 1 is the mean eigenvalue of the text's part:
    damping: float = bounded(0.3, ge=0.001)
    memory_weight: float = bounded(3, ge=0, le=1000)
    # In M, where a fact's key counts 1, and per unit of the MLP's width:
    text_weight: float = bounded(0.025, gt=0)
    name_weight: float = bounded(0.1, ge=0)

    def needs(self) -> list[Need]:
        return [Covariance(layer, of) for of in get_args(Moment) for layer in self.edited_layers]

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + 4 * 4 * len(self.edited_layers) * shape.width**2  # G, its parts and its root


class Holdfast(SpreadingEditor[Settings]):
    bare_share = 0.25
    text_gradients: Tensor  # (layers, d, d), once prepared

    def start(self) -> None:
        super().start()
        self.memory: Tensor | None = None  # Σ g gᵀ over the facts so far, each g of length 1: (layers, d, d)
        self.gradients: list[Tensor] = []  # those since the last save, (facts, layers, d) for each write

    def prepare(self) -> None:
        super().prepare()
        self.text_gradients = torch.stack([self._moment(layer, "gradients") for layer in self.layers])

    def freedom(self, layer: int) -> Tensor:
        held = self._moment(layer, "text").double().mul_(self.settings.text_weight)
        held.add_(self._moment(layer, "names"), alpha=self.settings.name_weight).mul_(len(held))
        held.diagonal().add_(RIDGE * held.diagonal().mean())
        return torch.cholesky_inverse(torch.linalg.cholesky(held))

    def metric(self) -> Tensor:
        """G: (layers, d, d)"""
        added = self.settings.damping * torch.eye(self.text_gradients.shape[1], device=self.model.device)
        if self.memory is not None:
            added = added + self.settings.memory_weight * self.memory / _mean_eigenvalues(self.memory).clamp(min=1e-9)
        return self.text_gradients + _mean_eigenvalues(self.text_gradients) * added

    def search(self, facts: Sequence[Rows], progress: Progress) -> list[Target]:
        root, singular = torch.linalg.cholesky_ex(self.metric())
        if singular.any():
            raise FactflowError("the gradients' covariance cannot be inverted. Raise damping, or lower memory_weight.")
        trees = [FactTree(fact.in_first(SEARCHED_CONTEXTS)) for fact in facts]
        return in_batches(self.model, trees, lambda batch, report: self._descend(batch, root, report), progress)

    def _descend(self, facts: Sequence[FactTree], root: Tensor, progress: Progress) -> list[Target]:
        """Newton's method on the log-odds against the answer, which are near linear in δ. It needs no learning rate."""
        model, settings = self.model, self.settings
        batch = Batch.of(model, facts, self.layers[0])
        starts = batch.start
        strides = settings.stride * starts.norm(dim=1)
        lengths = starts.new_tensor([fact.answer_length for fact in facts])
        deltas = starts.new_zeros(len(facts), len(self.layers), starts.shape[1])
        losses, steps = starts.new_zeros(2, len(facts))
        active = torch.arange(len(facts), device=model.device)

        for step in range(1, settings.steps + 1):
            delta = deltas[active].requires_grad_()
            nll, _ = batch.predict(model, dict(zip(self.layers, delta.unbind(1), strict=True)), kl=False)
            if not nll.isfinite().all():
                request = facts[int(active[~nll.isfinite()][0])].request
                raise FactflowError(f"the loss is not finite for {request}. Lower stride, or leave it out.")
            losses[active], steps[active] = nll.detach(), step
            surprise = (lengths[active] * nll).clamp(min=1e-6)  # −log p of the whole answer
            against = surprise + torch.log(-torch.expm1(-surprise))  # log((1 − p) / p)
            excess = against.detach() - math.log(1 / settings.confidence - 1)
            if not (going := excess > 0).any():
                break

            (gradient,) = torch.autograd.grad(against.sum(), delta)  # (facts, layers, d)
            direction = torch.cholesky_solve(gradient.permute(1, 2, 0), root).permute(2, 0, 1)
            newton = OVERSHOOT * (excess + MARGIN) / (direction * gradient).sum((1, 2))
            sizes = torch.minimum(newton, strides[active] / direction.norm(dim=(1, 2))).nan_to_num(posinf=0)
            deltas[active[going]] -= (sizes[:, None, None] * direction)[going]
            if not going.all():
                active, batch = active[going], batch.rows(going)
            progress(step / settings.steps)
        return list(map(Target, starts, deltas, losses.tolist(), steps.int().tolist()))

    def fact_keys(self, layer: int, facts: Sequence[Rows]) -> Tensor:
        with self.model.fast():  # or they would take as long as the search
            return super().fact_keys(layer, facts)

    def residuals(self, layer: int, facts: Sequence[Rows], targets: Sequence[Target]) -> Tensor:
        return torch.stack([target.delta[self.layers.index(layer)] for target in targets])

    def write(self, facts: Sequence[Rows], targets: Sequence[Target]) -> float:
        update_norm = super().write(facts, targets)
        # Every step was along G⁻¹ g, so G δ is the sum of a fact's gradients, each weighed by its step.
        gradients = torch.einsum("lde,nle->nld", self.metric(), torch.stack([target.delta for target in targets]))
        self.gradients.append(torch.nn.functional.normalize(gradients, dim=2).contiguous())
        self._remember(self.gradients[-1])
        return update_norm

    def _remember(self, gradients: Tensor) -> None:
        added = torch.einsum("nld,nle->lde", gradients, gradients)
        self.memory = added if self.memory is None else self.memory + added

    def save(self) -> Saved:
        saved = super().save()
        if self.gradients:
            saved.tensors["gradients"], self.gradients = torch.cat(self.gradients), []
        return saved

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        if self.writers and "gradients" in saved.tensors:
            for gradients in saved.tensors["gradients"].split(saved.notes["round_sizes"]):
                self._remember(gradients.to(self.model.device, copy=True))

    def _moment(self, layer: int, of: Moment) -> Tensor:
        return self.supply(Covariance(layer, of))["covariance"].to(self.model.device)


def _mean_eigenvalues(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
