"""The write: the change to one matrix that moves its outputs for keys K by residuals R.

    ΔW = R (I + KᵀAK)⁻¹ KᵀA

A (d_in × d_in) is the inverse of the penalty on a change. (λC)⁻¹ gives MEMIT. P / ridge gives AlphaEdit, whose penalty
is infinite outside the null space. This equals the papers' d_in × d_in solves at the cost of an n × n one.
With L Lᵀ = I + KᵀAK, it is leftᵀ right for

    left = L⁻¹ Rᵀ        right = L⁻¹ KᵀA

and protecting K from later writes is A ← A − rightᵀ right. So the two thin factors are all that a run needs to store,
unless a fact may be replaced. Unprotecting its key takes the key itself: A ← A + AK (I − KᵀAK)⁻¹ KᵀA.

For a mixture of experts, A starts with a block for each and zeros between them. It is then too large to be written out,
so its changes stay in their factors.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from factflow.common.errors import FactflowError
from factflow.editors.changes import Change
from factflow.models.experts import by_expert

FOLD_ROWS = 256


def diagonal(squares: Tensor) -> Tensor:
    """A view, for one matrix or a stack of them."""
    return squares.diagonal(dim1=-2, dim2=-1)


def inverted(covariance: Tensor, layer: int) -> Tensor:
    """In float64."""
    lower, singular = torch.linalg.cholesky_ex(covariance.double())
    if singular.any():
        raise FactflowError(
            f"the covariance of layer {layer} cannot be inverted. Raise statistics.tokens to several times the "
            f"layer's {diagonal(covariance).numel():,} dimensions, or use a more varied corpus."
        )
    return torch.cholesky_inverse(lower)


def solve(keys: Tensor, weighted_keys: Tensor, residuals: Tensor) -> Change:
    """`keys` is Kᵀ (n, d_in) and `weighted_keys` KᵀA, both in float64. `residuals` is (n, d_out)."""
    lower, failed = torch.linalg.cholesky_ex(torch.eye(len(keys), device=keys.device) + weighted_keys @ keys.T)
    left, right = (solve_triangular(lower, side, upper=False) for side in (residuals.double(), weighted_keys))
    change = Change(left.float().contiguous(), right.float().contiguous())
    if failed or not change.is_finite():
        raise FactflowError(
            "the write has no finite solution. Raise ridge, covariance_weight or text_weight, or lower clamp or stride."
        )
    return change


def shortened(keys: Tensor, residuals: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """At most so many rows, which must be d_in or more, that give the same write. It then takes time linear in n."""
    if len(keys) <= rows:
        return keys, residuals
    basis, keys = torch.linalg.qr(keys)
    zeros_below = 0, 0, 0, rows - len(keys)  # as all the matrices of a round are saved with one rank
    return pad(keys, zeros_below), pad(basis.T @ residuals, zeros_below)


class Solver:
    def __init__(self, inverse: Tensor) -> None:
        self.inverse = inverse  # A in float64, before the recent changes; updated in place, as it can take gigabytes
        self.folded = False
        self.recent = inverse.new_zeros(0, diagonal(inverse).numel())  # their right factors
        self.released = self.recent  # likewise of those that add to A, where they cannot be folded into it
        self.revisable: dict[str, Tensor] = {}  # the keys that can be unprotected, on the CPU

    def solve(self, keys: Tensor, residuals: Tensor) -> Change:
        """`keys` is (n, d_in) and `residuals` (n, d_out)."""
        return solve(keys.double(), self._weighted(keys.double()), residuals)

    def strengthened(self, keys: Tensor, residuals: Tensor, share: float) -> Tensor:
        """The residuals to ask for, if a typical key is to get at least this share of its own.

        Alone, a key gets γ / (1 + γ) of it, where γ = kᵀAk shrinks as more keys are protected. The write then comes out
        as with a multiple of I in the place of I, which shrinks with γ.
        """
        if not share:
            return residuals
        gram, eye = self._weighted(keys.double()) @ keys.double().T, torch.eye(len(keys), device=keys.device)
        ridge = (diagonal(gram).mean() * (1 - share) / share).clamp(max=1)
        return (gram + eye) @ torch.linalg.solve_ex(gram + ridge * eye, residuals.double()).result

    def sparing(self, keys: Tensor) -> "Solver":
        """A copy for which these keys are protected too."""
        folds = self.inverse.ndim == 2 and len(self.recent) + len(keys) >= FOLD_ROWS
        other = Solver(self.inverse.clone() if folds else self.inverse)
        other.recent, other.released = self.recent, self.released
        for chunk in keys.split(FOLD_ROWS):
            other._narrow(other._root(chunk, +1))
        return other

    def protect(self, change: Change) -> None:
        """Make later writes leave the outputs for the keys of this one as they are."""
        self._narrow(change.right.double())

    def protect_revisable(self, named: Mapping[str, Tensor]) -> None:
        """Likewise, until `unprotect`. From the keys, since unprotecting would magnify a factor's rounding."""
        self.revisable |= named
        self._narrow(self._root(torch.stack(list(named.values())), +1))

    def unprotect(self, names: Iterable[str]) -> None:
        """Make later writes go as if the keys of these names, if there are any, had never been protected."""
        if found := [self.revisable.pop(name) for name in names if name in self.revisable]:
            root = self._root(torch.stack(found), -1)
            if self.inverse.ndim == 2:
                self.inverse.addmm_(root.T, root)  # keeps A symmetric: each call would multiply any asymmetry
                self.folded = True
            else:
                self.released = torch.cat([self.released, root])

    def _narrow(self, right: Tensor) -> None:
        self.recent = torch.cat([self.recent, right])
        # A pass over A costs much the same for one row as for hundreds.
        if self.inverse.ndim == 2 and len(self.recent) >= FOLD_ROWS:
            self.inverse.addmm_(self.recent.T, self.recent, alpha=-1)
            self.recent, self.folded = self.recent[:0], True

    def _root(self, keys: Tensor, sign: int) -> Tensor:
        """L⁻¹ KᵀA, for L Lᵀ = I ± KᵀAK"""
        keys = keys.to(self.inverse)
        weighted_keys = self._weighted(keys)
        lower = torch.linalg.cholesky(torch.eye(len(keys), device=keys.device) + sign * weighted_keys @ keys.T)
        return solve_triangular(lower, weighted_keys, upper=False)

    def _weighted(self, keys: Tensor) -> Tensor:
        """KᵀA"""
        changes = (keys @ self.released.T) @ self.released - (keys @ self.recent.T) @ self.recent
        return by_expert(torch.matmul, keys, self.inverse) + changes
