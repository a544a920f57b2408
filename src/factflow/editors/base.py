"""What the workflow asks of every editor."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.settings import EditorSettings, Need
from factflow.models.base import Model
from factflow.models.decoder import Decoder

Supply = Callable[[Need], Any]  # loads one of the things that the settings' `needs` lists


def no_supply(need: Need) -> Any:
    raise LookupError(f"this editor needs {need}. Give it a supply")


@dataclass(frozen=True)
class Outcome:
    """Of one round."""

    update_norm: float  # Frobenius, over all the model's weights that changed
    details: dict[str, float]


@dataclass(frozen=True)
class Saved:
    """What happened between two saves."""

    tensors: dict[str, Tensor]
    notes: dict[str, Any]  # must fit in JSON

    def __or__(self, other: "Saved") -> "Saved":
        return Saved(self.tensors | other.tensors, self.notes | other.notes)


class Part:
    """A piece of an editor that owns its state. The editor prepares, saves, restores and resets it."""

    def prepare(self) -> dict[str, Any]:
        """As the editor's `prepare`. Returns the values that it chose for settings that were left open."""
        return {}

    def reset(self) -> None:
        """Forget every edit, but not what was prepared."""

    def save(self) -> Saved:
        return Saved({}, {})

    def restore(self, saved: Saved) -> None:
        """`saved` holds the other parts' state too."""


class AnyModelEditor[S: EditorSettings](ABC):
    """Changes or wraps `model` in place. To edit: `prepare`, then `restore` any earlier saves, then `edit`.

    To use an edited model, `restore` is enough. A subclass either makes its `Part`s in `compose`, or sets up state of
    its own in `start` and then defines `save` and `restore`.
    """

    def __init__(self, model: Model, settings: S, seed: int = 0, supply: Supply = no_supply) -> None:
        self.model = model
        self.settings = settings
        self.seed = seed
        self.supply = supply
        self.derived: dict[str, Any] = {}  # the values that `prepare` chose for settings that were left open
        self.compose()
        self._parts = [each for each in vars(self).values() if isinstance(each, Part)]
        self.start()

    def compose(self) -> None:
        """Make the parts, once. Each attribute that is then a `Part` is looked after."""

    def start(self) -> None:
        """Take on the state of an editor that has made no edit."""

    def prepare(self) -> None:
        """Do once what editing needs, and using an edited model does not."""
        for part in self._parts:
            self.derived |= part.prepare()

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

    def save(self) -> Saved:
        """The change since the last save or restore, with whatever is needed to go on."""
        return reduce(or_, (part.save() for part in self._saving_parts()))

    def restore(self, saved: Saved) -> None:
        """Replay a save. After all of a run's saves in order, model and editor are as if they had never stopped."""
        for part in self._saving_parts():
            part.restore(saved)

    def _saving_parts(self) -> list[Part]:
        if not self._parts:
            raise NotImplementedError(f"{type(self).__name__} has no parts, so it must define save and restore")
        return self._parts

    def reset(self) -> None:
        """Undo and forget every edit."""
        self.model.undo()
        for part in self._parts:
            part.reset()
        self.start()

    def draws(self, *occasion: object) -> torch.Generator:
        """Random numbers on the CPU that depend on the seed and the occasion alone, so resuming draws the same."""
        return torch.Generator("cpu").manual_seed(random.Random(repr((self.seed, occasion))).getrandbits(63))


class Editor[S: EditorSettings](AnyModelEditor[S]):
    """Of decoders alone."""

    model: Decoder
