"""The papers' search: Adam finds for each fact a δ that gives the new answer, added after the last edited block."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.editors.parts import scales
from factflow.editors.parts.contexts import Rows
from factflow.editors.parts.live import Batch, FactTree, Target, in_batches
from factflow.editors.parts.locate import LocateThenEdit
from factflow.editors.settings import LocateSettings
from factflow.models.model import LanguageModel

S = TypeVar("S", bound=LocateSettings)

Steer = Callable[[Tensor], Tensor]  # gradients (facts, d) -> the gradients that Adam gets


class AdamSearch(LocateThenEdit[S]):
    def steering(self) -> Steer | None:
        """What to do to the search's gradients in the coming round."""
        return None

    def scales(self, facts: Sequence[Rows]) -> list[float] | None:
        """What the search measures each δ against, if not the block's output."""
        return None

    def prepare(self) -> None:
        if self.settings.learning_rate is None:
            self.derived["learning_rate"] = scales.learning_rate(self.model, self.layers[-1])
            self.settings = replace(self.settings, learning_rate=self.derived["learning_rate"])
        super().prepare()

    def search(self, facts: Sequence[Rows], progress: Progress) -> list[Target]:
        return search(self.model, facts, self.settings, self.steering(), progress, self.scales(facts))


def search(
    model: LanguageModel,
    facts: Sequence[Rows],
    settings: LocateSettings,
    steer: Steer | None = None,
    progress: Progress = silent,
    scales: Sequence[float] | None = None,
) -> list[Target]:
    """The clamp and the decay measure each δ against its fact's scale: ‖h0‖ at the block's output, if none is given."""
    trees = [FactTree(rows, scales[number] if scales else None) for number, rows in enumerate(facts)]
    return in_batches(model, trees, partial(_optimise, model, settings, steer), progress)


def _optimise(
    model: LanguageModel, settings: LocateSettings, steer: Steer | None, facts: Sequence[FactTree], progress: Progress
) -> list[Target]:
    assert settings.learning_rate, "the editor derives a missing learning rate before it searches"
    layer = settings.edited_layers[-1]
    batch = Batch.of(model, facts, layer)
    starts = batch.start
    start_norms = starts.new_tensor(
        [fact.scale or norm for fact, norm in zip(facts, starts.norm(dim=1).tolist(), strict=True)]
    )
    deltas = torch.zeros_like(starts, requires_grad=True)
    adam = torch.optim.Adam([deltas], lr=settings.learning_rate)  # elementwise, so each fact has its own moments
    active = torch.arange(len(facts), device=model.device)
    found: dict[int, Target] = {}

    for step in range(1, settings.steps + 1):
        delta = deltas[active]
        nll, edited = batch.predict(model, {layer: delta}, kl=True)
        if step == 1:
            unedited = edited.detach()
        kl = (edited.exp() * (edited - unedited)).sum(1)
        losses = nll + settings.kl_factor * kl + settings.weight_decay * delta.norm(dim=1) / start_norms[active] ** 2

        if not losses.isfinite().all():
            request = facts[int(active[~losses.isfinite()][0])].request
            raise FactflowError(f"the loss is not finite for {request}. Lower learning_rate or clamp, or leave it out.")
        done = (losses < settings.stop_loss) | (step == settings.steps)
        for fact, loss in zip(active[done].tolist(), losses[done].tolist(), strict=True):
            found[fact] = Target(starts[fact], deltas[fact].detach().clone(), loss, step)
        if done.all():
            break

        (gradient,) = torch.autograd.grad(losses.sum(), deltas)
        deltas.grad = steer(gradient) if steer else gradient
        adam.step()
        with torch.no_grad():
            deltas *= (settings.clamp * start_norms / deltas.norm(dim=1)).clamp(max=1)[:, None]
        if done.any():
            active, batch, unedited = active[~done], batch.rows(~done), unedited[~done]
        progress(step / settings.steps)
    return [found[fact] for fact in range(len(facts))]
