"""Settings for a model that has no preset, from its own scales.

Each rule is a ratio that holds when activations are rescaled. docs/editors.md says where the constants are from.
"""

from collections.abc import Callable

from torch import Tensor

from factflow.models.decoder import Decoder

STEP_SHARE = 0.2
RIDGE_SHARE = 0.8
RADIUS_SHARE = 0.1


def learning_rate(model: Decoder, layer: int) -> float:
    """Adam moves each coordinate by about its rate, so that is a share of a typical coordinate of the hidden state."""
    states = model.last_outputs(layer, _typical_rows(model))
    return rounded(STEP_SHARE * states.square().mean(1).sqrt().median().item())  # the first token's is far larger


def ridge(null_eigenvalues: Tensor) -> float:
    """A write reaches ‖Pk‖² / (‖Pk‖² + ridge) of its target, so the ridge is a share of the mean ‖Pk‖²."""
    return rounded(RIDGE_SHARE * null_eigenvalues.sum().item())


def radius(model: Decoder, keys: Callable[[list[list[int]]], Tensor]) -> float:
    """A share of a typical key's length, above the few hundredths by which running in bfloat16 moves a key."""
    return rounded(RADIUS_SHARE * keys(_typical_rows(model)).norm(dim=1).median().item())


def _typical_rows(model: Decoder) -> list[list[int]]:
    tokens = model.tokens.ordinary_text()
    return [tokens[:end] for end in range(1, len(tokens) + 1)]


def rounded(value: float) -> float:
    return float(f"{value:.3g}")
