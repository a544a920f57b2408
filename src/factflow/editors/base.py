"""What the workflow asks of every editor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

from factflow.editors.settings import EditorSettings, Statistic
from factflow.facts import Request
from factflow.models.model import LanguageModel
from factflow.progress import Progress, silent

S = TypeVar("S", bound=EditorSettings)

Statistics = Callable[[Statistic], dict[str, Tensor]]


@dataclass(frozen=True)
class Outcome:
    """Of one round."""

    update_norm: float  # Frobenius, over all the weights that changed
    details: dict[str, float]


@dataclass(frozen=True)
class Saved:
    """What happened between two saves."""

    tensors: dict[str, Tensor]
    notes: dict[str, Any]  # must fit in JSON


class Editor(ABC, Generic[S]):
    """Changes `model` in place. To edit: `prepare`, then `restore` any earlier saves, then `edit`.

    To use an edited model, `restore` is enough.
    """

    def __init__(self, model: LanguageModel, settings: S, seed: int = 0) -> None:
        self.model = model
        self.settings = settings
        self.seed = seed
        self.derived: dict[str, Any] = {}  # the values that `prepare` chose for settings that were left open

    @abstractmethod
    def prepare(self, statistics: Statistics) -> None:
        """Take the statistics that the settings asked for."""

    @abstractmethod
    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        """Write one round of facts."""

    def edit_each(self, requests: Sequence[Request], progress: Progress = silent) -> Iterator[Outcome]:
        """Write each fact alone into the unedited model. The caller must `reset` before it asks for the next."""
        for number, request in enumerate(requests, start=1):
            yield self.edit([request])
            progress(number / len(requests))

    def curves(self) -> dict[str, list[float]]:
        """What the report can show of the editor's present state."""
        return {}

    @abstractmethod
    def save(self) -> Saved:
        """The change since the last save or restore, with whatever is needed to go on."""

    @abstractmethod
    def restore(self, saved: Saved) -> None:
        """Replay a save. After all of a run's saves in order, model and editor are as if they had never stopped."""

    @abstractmethod
    def reset(self) -> None:
        """Undo and forget every edit."""
