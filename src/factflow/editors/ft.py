"""Fine-tuning: gradient descent on the new answers. Rounds add up."""

from collections.abc import Sequence
from dataclasses import dataclass

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import AnyModelEditor, Outcome
from factflow.editors.changes import Dense
from factflow.editors.parts.tuning import fine_tune
from factflow.editors.settings import LayerSettings, TuningSettings


@dataclass(frozen=True)
class Settings(TuningSettings, LayerSettings):
    pass


class FineTune(AnyModelEditor[Settings]):
    def compose(self) -> None:
        self.changes = Dense(self.model.weights)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        changes, details = fine_tune(self.model, self.settings, requests, progress)
        return Outcome(self.changes.add_all(changes), details)
