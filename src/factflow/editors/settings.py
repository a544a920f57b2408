"""Settings that editors share. Plain dataclasses: planning reads them without importing torch."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from factflow.shape import Shape


def bounded(default: float | None, **bounds: float) -> Any:
    """A numeric setting with limits (gt, ge, le), which are checked when a config is read."""
    return field(default=default, metadata=bounds)


def usual_layers(depth: int) -> range:
    """From an eighth to a quarter of the depth. A shallow model needs a few blocks to put a subject together first."""
    return range(max(depth // 8, min(3, depth // 4)), max(depth // 4, min(5, depth // 2 - 1)) + 1)


@dataclass(frozen=True)
class Covariance:
    layer: int


@dataclass(frozen=True)
class NullSpace:
    layer: int
    threshold: float | None  # None: whichever leaves a fixed share of the directions free


Statistic = Covariance | NullSpace


@dataclass(frozen=True)
class EditorSettings:
    def fitted(self, shape: Shape) -> Self:
        """With whatever depends on the model filled in. Raises ValueError where a setting does not fit it."""
        return self

    def statistics(self) -> list[Statistic]:
        """What must be computed before the editor can run."""
        return []


@dataclass(frozen=True)
class LocateSettings(EditorSettings):
    layers: tuple[int, ...] | None = None  # None: from the model's depth
    contexts: tuple[str, ...] | None = None  # None: the bare template and `prefixes` sampled ones
    prefixes: int = bounded(5, ge=0, le=50)
    steps: int = bounded(20, ge=1, le=10_000)
    learning_rate: float | None = bounded(None, gt=0)  # None: from the size of the hidden states
    clamp: float = bounded(0.75, gt=0)
    kl_factor: float = bounded(0.0625, ge=0)
    weight_decay: float = bounded(0.5, ge=0)
    stop_loss: float = bounded(0.05, ge=0)

    def __post_init__(self) -> None:
        if self.layers is not None and (not self.layers or min(self.layers) < 0):
            raise ValueError("layers must list one layer or more, counted from 0")
        if self.contexts is not None:
            if self.contexts[:1] != ("{}",):
                raise ValueError("contexts must start with the bare template, '{}'")
            if wrong := [context for context in self.contexts if context.count("{}") != 1]:
                raise ValueError(
                    f"each of contexts must hold {{}} once, where the prompt goes, but {wrong[0]!r} does not"
                )

    def fitted(self, shape: Shape) -> Self:
        layers = sorted(set(self.layers or usual_layers(shape.depth)))
        if layers[-1] >= shape.depth:
            raise ValueError(f"layers has {layers[-1]}, but the model's layers are 0 to {shape.depth - 1}")
        return replace(self, layers=tuple(layers))

    @property
    def edited_layers(self) -> tuple[int, ...]:
        if self.layers is None:
            raise ValueError("give layers, or call fitted() first")
        return self.layers


@dataclass(frozen=True)
class NullSpaceSettings(LocateSettings):
    threshold: float | None = bounded(None, gt=0)  # None: per layer, from the covariance's eigenvalues
    ridge: float | None = bounded(None, gt=0)  # None: likewise

    def statistics(self) -> list[Statistic]:
        return [NullSpace(layer, self.threshold) for layer in self.edited_layers]
