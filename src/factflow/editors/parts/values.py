"""The values of a memory, as in GRACE and HoReN: a vector for each entry, which acts at a prompt's last token."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import torch
from torch import Tensor

from factflow.common.progress import Progress, portion
from factflow.data.cases import Request
from factflow.editors.base import Part, Saved
from factflow.editors.parts.losses import AnswerLoss
from factflow.editors.settings import ValueSettings
from factflow.models.base import TrainingExample
from factflow.models.decoder import Decoder
from factflow.models.routing import Routed


class Values(Part):
    def __init__(
        self,
        model: Decoder,
        settings: ValueSettings,
        draws: Callable[[int], torch.Generator],
        find: Callable[[Sequence[list[int]]], list[int | None]],
        combine: Callable[[Tensor, Tensor], Tensor],
        listed_in: str,
    ) -> None:
        """`find` gives each prompt its entry, and `combine` makes the map's new outputs from its own and the values.

        `listed_in` is the note of a save in which the keys' part lists the entries that took a fact, in order.
        """
        self.model, self.settings, self.draws = model, settings, draws
        self.find, self.combine, self.listed_in = find, combine, listed_in
        [self.layer] = settings.edited_layers
        self.linear = model.architecture.linear(self.layer, settings.matrix)
        self.reset()

    def reset(self) -> None:
        self.by_entry: dict[int, Tensor] = {}
        self.unsaved: set[int] = set()

    def train(self, requests: Sequence[Request], entries: Sequence[int], progress: Progress) -> float:
        """Each request's entry on its answer. From then on the model uses the values. Returns the mean loss."""
        # Facts that share an entry train its value in turn, so the nth of each entry is in the nth wave.
        waves: dict[int, dict[int, TrainingExample]] = defaultdict(dict)
        turns: Counter[int] = Counter()
        for request, entry in zip(requests, entries, strict=True):
            wave, example = waves[turns[entry]], self.model.tokens.of(request)
            wave[entry] = TrainingExample(request, [(Routed.at_end(example.prompt, len(wave)), example.answer)])
            turns[entry] += 1

        losses: list[float] = []
        for wave in waves.values():
            report = portion(progress, len(losses) / len(requests), (len(losses) + len(wave)) / len(requests))
            losses += self._train_together(wave, report)
        self.unsaved.update(entries)
        self._serve()
        return fmean(losses)

    def _train_together(self, examples: dict[int, TrainingExample], progress: Progress) -> list[float]:
        """Each entry's value on its example, whose route is its place among them."""
        width = len(self.model.architecture.matrix(self.layer, self.settings.matrix))
        for entry in examples.keys() - self.by_entry.keys():
            self.by_entry[entry] = torch.rand(width, generator=self.draws(entry), device="cpu")
        values = self._of(list(examples)).to(self.linear.weight.device).requires_grad_()
        adam = torch.optim.Adam([values], lr=self.settings.learning_rate)  # elementwise, so each has its own moments
        objective = AnswerLoss(self.model, list(examples.values()), self.layer)
        with self.model.branching({self.linear: lambda _, outputs, routes: self.combine(outputs, values[routes])}):
            for step in range(1, self.settings.steps + 1):
                result = objective.backward([values], dict.fromkeys(objective.examples, 1.0))
                adam.step()
                progress(step / self.settings.steps)
        self.by_entry |= zip(examples, values.detach().cpu(), strict=True)
        return list(result.losses)

    def _serve(self) -> None:
        def branch(_: Tensor, outputs: Tensor, routes: Tensor) -> Tensor:
            return self.combine(outputs, self._of(routes.tolist()).to(outputs))

        self.model.router = lambda prompts, _: list(map(Routed.at_end, prompts, self.find(prompts)))
        self.model.branches = {self.linear: branch}

    def save(self) -> Saved:
        entries, self.unsaved = sorted(self.unsaved), set()
        return Saved({"values": self._of(entries)}, {})

    def restore(self, saved: Saved) -> None:
        self.by_entry |= zip(saved.notes[self.listed_in], saved.tensors["values"], strict=True)
        self._serve()

    def _of(self, entries: Sequence[int]) -> Tensor:
        return torch.stack([self.by_entry[entry] for entry in entries])
