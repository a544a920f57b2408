"""AlphaEdit (Fang et al., 2024): (P (K Kᵀ + S) + ridge I) ΔWᵀ = P K Rᵀ.

P projects onto the null space of the keys of ordinary text, and S is the sum of earlier rounds' K Kᵀ.
"""

from dataclasses import dataclass

from factflow.editors.locate import NullSpaceEditor
from factflow.editors.settings import NullSpaceSettings


@dataclass(frozen=True)
class Settings(NullSpaceSettings):
    pass


class AlphaEdit(NullSpaceEditor[Settings]):
    pass
