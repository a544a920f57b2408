"""FT-L (Zhu et al., 2020): fine-tuning that moves no entry further than ε in a round. Rounds add up."""

from collections.abc import Sequence
from dataclasses import dataclass

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import AnyModelEditor, Outcome
from factflow.editors.changes import Dense
from factflow.editors.parts.tuning import fine_tune
from factflow.editors.settings import LayerSettings, TuningSettings, bounded


@dataclass(frozen=True)
class Settings(TuningSettings, LayerSettings):
    # The most that any one weight moves in a round. Rounds add up.
    epsilon: float = bounded(5e-4, gt=0)


class ConstrainedFineTune(AnyModelEditor[Settings]):
    def compose(self) -> None:
        self.changes = Dense(self.model.weights)

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        changes, details = fine_tune(self.model, self.settings, requests, progress, limit=self.settings.epsilon)
        return Outcome(self.changes.add_all(changes), details)
