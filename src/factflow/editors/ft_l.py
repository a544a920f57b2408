"""FT-L (Zhu et al., 2020): fine-tuning that moves no entry further than ε in a round. Rounds add up."""

from dataclasses import dataclass

from torch import Tensor

from factflow.editors.ft import FineTune
from factflow.editors.settings import TuningSettings, bounded


@dataclass(frozen=True)
class Settings(TuningSettings):
    epsilon: float = bounded(5e-4, gt=0)


class ConstrainedFineTune(FineTune[Settings]):
    def constrain(self, change: Tensor) -> None:
        change.clamp_(-self.settings.epsilon, self.settings.epsilon)
