"""GRACE (Hartvigsen et al., 2023): a codebook at one linear map. No weight changes.

If the map's input at a prompt's last token lies in one of the book's balls, that ball's value replaces its output at
that token. Keys do not depend on values, so a round places all its keys, and then trains many values at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome
from factflow.editors.parts import scales
from factflow.editors.parts.codebook import Codebook
from factflow.editors.parts.values import Values
from factflow.editors.settings import LayerSettings, ValueSettings, bounded
from factflow.models.runners.base import Tap


@dataclass(frozen=True)
class Settings(ValueSettings, LayerSettings):
    # How near to a new entry's key a prompt must be to get its value. Larger leaks more. By default a tenth of a
    # typical key's length.
    radius: float | None = bounded(None, gt=0)


class Grace(Editor[Settings]):
    def compose(self) -> None:
        self.book = Codebook()
        self.values = Values(self.model, self.settings, self.draws, self._find, lambda _, values: values, "balls")

    def prepare(self) -> None:
        if self.settings.radius is None:
            self.derived["radius"] = scales.radius(self.model, self._keys)
            self.settings = replace(self.settings, radius=self.derived["radius"])

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        assert self.settings.radius, "call prepare() before editing"
        keys = self._keys([self.model.tokens.of(request).prompt for request in requests])
        balls = [
            self.book.insert(key, request.target, self.settings.radius)[0]
            for request, key in zip(requests, keys, strict=True)
        ]
        loss = self.values.train(requests, balls, progress)
        return Outcome(0.0, {"loss": loss, "entries": len(self.book)})

    def _keys(self, prompts: Sequence[list[int]]) -> Tensor:
        return self.model.runner.at_last_token(Tap(self.values.linear, "input"), prompts).cpu()

    def _find(self, prompts: Sequence[list[int]]) -> list[int | None]:
        return self.book.find(self._keys(prompts))
