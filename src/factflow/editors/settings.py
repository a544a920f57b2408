"""Settings that editors share, and what they can ask for. Plain dataclasses: planning reads them without torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from factflow.models.shape import EVERY_KIND, Shape

# Of a layer's keys over ordinary text, of those at the end of names, of the text's gradients for the MLP's output, or
# of the columns of its gradient for the output matrix.
Moment = Literal["text", "names", "gradients", "weight gradient"]
Matrix = Literal["gate", "up", "down"]  # of an MLP: `down` gives its output. With no gate, `gate` is `up`


def bounded(default: float | None, **bounds: float) -> Any:
    """A numeric setting with limits (gt, ge, le), which are checked when a config is read."""
    return field(default=default, metadata=bounds)


@dataclass(frozen=True)
class Covariance:
    """Supplied as tensors: `covariance`."""

    layer: int
    of: Moment = "text"


@dataclass(frozen=True)
class NullSpace:
    """Supplied as tensors: `used` and `eigenvalues`."""

    layer: int
    threshold: float | None  # None: whichever leaves a fixed share of the directions free
    of: ClassVar[Moment] = "text"


@dataclass(frozen=True)
class OrdinaryText:
    """The text of the statistics. Supplied as tensors: `tokens`."""


@dataclass(frozen=True)
class TrainingFacts:
    """The editor entry's `train`, less whatever overlaps the facts under test. Supplied as a list of `Case`."""


@dataclass(frozen=True)
class SentenceEncoder:
    """Supplied as an `Encoder`: a function from texts to unit vectors."""

    model: str  # a hub id or a folder


@dataclass(frozen=True)
class SmallModel:
    """Another decoder. Supplied as a `Decoder`."""

    model: str  # a hub id or a folder


@dataclass(frozen=True)
class TrainedWeights:
    """Of the editor's own network, trained on the editor entry's `train`. Supplied as tensors."""


Need = Covariance | NullSpace | OrdinaryText | TrainingFacts | SentenceEncoder | SmallModel | TrainedWeights


@dataclass(frozen=True)
class EditorSettings:
    kinds: ClassVar[tuple[str, ...]] = ("decoder",)  # of the models that the editor can edit
    changes_weights: ClassVar[bool] = True  # and does not keep its edits beside them, so that a run can be exported

    def __post_init__(self) -> None:
        """Raises ValueError for a wrong combination."""

    def fitted(self, shape: Shape) -> Self:
        """With whatever depends on the model filled in. Raises ValueError where a setting does not fit it."""
        return self

    def needs(self) -> list[Need]:
        """What the workflow must compute or fetch before the editor can run."""
        return []

    def held_bytes(self, shape: Shape) -> int:
        """About what the editor holds beside the model while it edits."""
        return 0

    @property
    def edited_layers(self) -> tuple[int, ...]:
        """The blocks that the editor changes, once it is `fitted`."""
        raise TypeError(f"{type(self).__name__} has no layers. Add LayerSettings to its bases")

    def usual_layers(self, depth: int) -> Sequence[int]:
        """Those that it changes if the setting `layers` is left open."""
        return [depth * 3 // 4]


# Groups of settings that several methods have. A method's `Settings` lists its groups, and `LayerSettings`.


@dataclass(frozen=True)
class LayerSettings(EditorSettings):
    one_layer: ClassVar[bool] = False
    # The blocks to edit, counted from 0. By default they follow from the model's depth.
    layers: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layers is not None and (not self.layers or min(self.layers) < 0):
            raise ValueError("layers must list one layer or more, counted from 0")
        if self.one_layer and len(set(self.layers or [])) > 1:
            raise ValueError("layers must list just one layer, as this editor changes one matrix")

    def fitted(self, shape: Shape) -> Self:
        fitted = super().fitted(shape)
        return replace(fitted, layers=within("layers", fitted.layers or self.usual_layers(shape.depth), shape))

    @property
    def edited_layers(self) -> tuple[int, ...]:
        if self.layers is None:
            raise ValueError("give layers, or call fitted() first")
        return self.layers


def within(key: str, layers: Sequence[int], shape: Shape) -> tuple[int, ...]:
    """In order, each once. Raises ValueError if the model lacks one."""
    if outside := [layer for layer in layers if not 0 <= layer < shape.depth]:
        raise ValueError(f"{key} has {max(outside)}, but the model's layers are 0 to {shape.depth - 1}")
    return tuple(sorted(set(layers)))


def early_layers(depth: int) -> Sequence[int]:
    """From an eighth to a quarter of the depth. A shallow model needs a few blocks to put a subject together."""
    return range(max(depth // 8, min(3, depth // 4)), max(depth // 4, min(5, depth // 2 - 1)) + 1)


@dataclass(frozen=True)
class ContextSettings(EditorSettings):
    """Texts that go in front of a prompt, so that an edit does not depend on what precedes it."""

    # Texts to put a prompt in, each with `{}` in the prompt's place, and the bare `{}` first. By default the model
    # writes them.
    contexts: tuple[str, ...] | None = None
    # How many contexts of ten tokens the model writes, besides the bare one, if `contexts` is not given.
    prefixes: int = bounded(5, ge=0, le=50)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.contexts is not None:
            if self.contexts[:1] != ("{}",):
                raise ValueError("contexts must start with the bare template, '{}'")
            if wrong := [context for context in self.contexts if context.count("{}") != 1]:
                raise ValueError(
                    f"each of contexts must hold {{}} once, where the prompt goes, but {wrong[0]!r} does not"
                )


@dataclass(frozen=True)
class SearchSettings(EditorSettings):
    """Adam's search for the vector δ that gives the new answer, as in ROME and the methods that follow it."""

    # The most steps of the search for δ, the vector that gives the new answer. The last one only measures the loss.
    steps: int = bounded(20, ge=1, le=10_000)
    # Adam's rate in that search. By default it follows from the size of the hidden states.
    learning_rate: float | None = bounded(None, gt=0)
    # The longest that δ may be, as a share of the hidden state's length. Raise it if edits do not take.
    clamp: float = bounded(0.75, gt=0)
    # How much the search cares to keep what the model predicts after the subject alone.
    kl_factor: float = bounded(0.0625, ge=0)
    # How much the search cares to keep δ short: the weight of ‖δ‖ / ‖h‖², where h is the hidden state.
    weight_decay: float = bounded(0.5, ge=0)
    # A fact's search ends once its whole loss is below this.
    stop_loss: float = bounded(0.05, ge=0)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return early_layers(depth)

    def held_bytes(self, shape: Shape) -> int:
        return len(self.edited_layers) * shape.write_bytes


@dataclass(frozen=True)
class CovarianceSettings(EditorSettings):
    """MEMIT's write, which keeps the outputs for ordinary text as a soft constraint."""

    # The paper's λ. Higher changes ordinary text less, and writes facts more weakly. By default it is the MLP's width.
    covariance_weight: float | None = bounded(None, gt=0)
    # Whether later rounds leave the facts of earlier ones in place, as AlphaEdit's `MEMIT_seq` does. RECT and AnyEdit
    # refuse it.
    protect: bool = False

    def needs(self) -> list[Need]:
        return [Covariance(layer) for layer in self.edited_layers]


@dataclass(frozen=True)
class NullSpaceSettings(EditorSettings):
    """AlphaEdit's write, which uses only the directions that ordinary text leaves free."""

    # A direction counts as free to write in if its eigenvalue in the covariance is below this. By default each layer
    # gets its own.
    threshold: float | None = bounded(None, gt=0)
    # Higher makes smaller changes, which take less well. By default each layer gets its own.
    ridge: float | None = bounded(None, gt=0)

    def needs(self) -> list[Need]:
        return [NullSpace(layer, self.threshold) for layer in self.edited_layers]


@dataclass(frozen=True)
class TuningSettings(EditorSettings):
    """Gradient descent on the new answers."""

    kinds: ClassVar[tuple[str, ...]] = EVERY_KIND
    trains_biases: ClassVar[bool] = True  # with `trains: mlp_output`
    # What is trained: the MLP's output map in `layers`, every attention and MLP matrix in those blocks, or those of all
    # blocks.
    trains: Literal["mlp_output", "block", "all_blocks"] = "mlp_output"
    # `each_position` is teacher forcing. `last_position` reads every token of the answer at the prompt's end. That is
    # wrong for answers of several tokens, but the published FT and FT-L rows used it.
    loss: Literal["each_position", "last_position"] = "each_position"
    # Each round starts a fresh one.
    optimizer: Literal["adam", "rmsprop"] = "adam"
    # The optimizer's rate.
    learning_rate: float = bounded(5e-4, gt=0)
    # The most passes over a round's facts.
    steps: int = bounded(25, ge=1, le=10_000)
    # How many facts share one step.
    mini_batch: int = bounded(100, ge=1)
    # When facts count as learnt: once their mean loss is below `stop_loss`, or once every token of the answers is the
    # top one.
    until: Literal["low_loss", "correct"] = "low_loss"
    # The mean loss, over a mini-batch or a whole pass, below which facts count as learnt.
    stop_loss: float = bounded(0.01, ge=0)

    def usual_layers(self, depth: int) -> Sequence[int]:
        return [depth * 2 // 3]

    def fitted(self, shape: Shape) -> Self:
        if self.loss == "last_position" and shape.kind != "decoder":
            raise ValueError("loss: last_position is for decoders. Remove it")
        every: dict[str, Any] = {"layers": tuple(range(shape.depth))}
        return replace(self, **every) if self.trains == "all_blocks" else super().fitted(shape)

    def held_bytes(self, shape: Shape) -> int:
        # The weight in float32, its change in all and in this round, a gradient and two moments.
        return 6 * len(self.edited_layers) * shape.matrix_bytes * (1 if self.trains == "mlp_output" else 4)


@dataclass(frozen=True)
class ValueSettings(EditorSettings):
    """A memory at one linear map, with a trained vector for each entry. Goes before `LayerSettings`."""

    changes_weights = False
    one_layer = True
    # The MLP's map whose input is looked up, and on whose output a stored value acts.
    matrix: Matrix = "down"
    # The steps of training for each value.
    steps: int = bounded(50, ge=1, le=10_000)
    # Adam's rate for the values.
    learning_rate: float = bounded(1.0, gt=0)


@dataclass(frozen=True)
class TrainedSettings(EditorSettings):
    """For an editor with a network of its own."""

    # How long the editor's network is trained. Warm-up, decay and validations scale with it, and 0 leaves it untrained.
    training_steps: int = bounded(10_000, ge=0, le=100_000_000)
    # The training facts in one step. Each is tried alone, on the unedited model.
    edits_per_step: int = bounded(10, ge=1, le=10_000)
    # How often the network is tested, at even distances and besides once before the first step. The best state is kept.
    validations: int = bounded(50, ge=1, le=10_000)
    # How many facts are held out for those tests, by subject. They are at most a fifth of the training facts.
    validation_facts: int = bounded(200, ge=2)

    def parts(self) -> list[Need]:
        """What the network is built from."""
        return []

    def needs(self) -> list[Need]:
        return [*self.parts(), TrainedWeights()]

    def in_training(self) -> Self:
        """Alike for all the settings that can share one trained network."""
        return self

    def network_floats(self, shape: Shape) -> int:
        """About how many parameters it has."""
        return 0

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + 4 * 2 * self.network_floats(shape)


@dataclass(frozen=True)
class HypernetworkSettings(EditorSettings):
    """A trained network turns a fact's gradient into the change that writes it. Goes before `TrainedSettings`."""

    kinds = EVERY_KIND
    # Which matrices of `layers` are edited: those of attention and the MLP, the MLP's, or only the MLP's output matrix.
    matrices: Literal["block", "mlp", "mlp_output"] = "block"
    # The most times that a fact is written, from a new gradient each time, until it holds. De Cao's `+loop` is 5.
    loops: int = bounded(1, ge=1, le=100)

    def in_training(self) -> Self:
        return replace(self, loops=1)

    def held_bytes(self, shape: Shape) -> int:
        # The weight in float32, and its change in all, in this round and in this loop.
        count = {"block": 4, "mlp": 3, "mlp_output": 1}[self.matrices] * len(self.edited_layers)
        return super().held_bytes(shape) + 4 * count * shape.matrix_bytes
