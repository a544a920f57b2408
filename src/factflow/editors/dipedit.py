"""DipEdit: AlphaEdit, with a search that keeps out of the directions which earlier facts rely on, and varied contexts.

The paper writes its projection on the gradient of W, but shows bases of the hidden size. This file projects the
gradient of δ, a reading that has not been checked against the authors' code. Equations have the paper's numbers.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from factflow.editors.alphaedit import null_space_write
from factflow.editors.base import Outcome, Part, Saved
from factflow.editors.parts.contexts import Contexts, sample_prefixes
from factflow.editors.parts.locate import LocateThenEdit, Target
from factflow.editors.parts.search import AdamSearch, Projection
from factflow.editors.settings import ContextSettings, LayerSettings, NullSpaceSettings, SearchSettings, bounded
from factflow.models.decoder import Decoder
from factflow.models.runners.base import FactRows

OPENINGS = (
    *("The", "In fact", "It is known that"),  # declarative
    *("Why", "Is it true that", "How"),  # interrogative
    *("If", "Suppose that", "Imagine"),  # hypothetical
    *("Yesterday", "I", "Please note"),  # narrative, personal, imperative
)
CANDIDATES_PER_PREFIX = 8
RELEVANCE_WEIGHT = 0.5

# From a basis's place among the unretained ones, 0 to 1, to a falling curve. The paper defines only the first.
DECAYS = {
    "linear": lambda place: -place,
    "exponential": lambda place: torch.exp(-5 * place),
    "sigmoid": lambda place: torch.sigmoid(5 - 10 * place),
}


@dataclass(frozen=True)
class Settings(NullSpaceSettings, SearchSettings, ContextSettings, LayerSettings):
    # The paper's γ: the share of a fact's hidden states that the memory's bases must cover.
    energy: float = bounded(0.7, gt=0, le=1)
    # The paper's α, which says how much importance a weak direction gets.
    curvature: float = bounded(0.5, ge=0)
    # The paper's r: the share of the bases that are wholly closed to the search. 1 is strict projection.
    retention: float = bounded(0.5, ge=0, le=1)
    # The paper's τ: how far the least important basis is closed.
    floor: float = bounded(0.5, ge=0, le=1)
    # The shape of the curve along which the other bases go from wholly closed to `floor`.
    decay: Literal["linear", "exponential", "sigmoid"] = "linear"
    # Whether contexts are chosen to differ from each other. If not, they are sampled as in AlphaEdit.
    diverse_contexts: bool = True


class DipEdit(LocateThenEdit[Settings]):
    def compose(self) -> None:
        model, settings = self.model, self.settings
        self.memory = ProjectionMemory(model.shape.width, settings, model.device)
        self.contexts = Contexts(
            model, settings, self.seed, diverse_prefixes if settings.diverse_contexts else sample_prefixes
        )
        self.search = AdamSearch(model, settings, projection=self.memory.projection)
        self.write = null_space_write(self, settings)

    def write_round(self, facts: Sequence[FactRows], targets: Sequence[Target]) -> Outcome:
        outcome = super().write_round(facts, targets)
        states = self.model.last_outputs(
            self.settings.edited_layers[-1], [row for fact in facts for row in fact.subjects]
        )
        for own in states.unflatten(0, (len(facts), -1)):
            self.memory.absorb(own)
        return replace(outcome, details=outcome.details | {"bases": len(self.memory.bases)})

    def curves(self) -> dict[str, list[float]]:
        importance, order = self.memory.importance.sort(descending=True, stable=True)
        return {"importance": importance.tolist(), "closed_share": self.memory.shares()[order].tolist()}


class ProjectionMemory(Part):
    """Orthonormal bases for the hidden states of the facts edited so far, each with its accumulated importance."""

    def __init__(self, width: int, settings: Settings, device: torch.device) -> None:
        self.width, self.settings, self.device = width, settings, device
        self.reset()

    def reset(self) -> None:
        self.bases = torch.zeros(0, self.width, dtype=torch.float64, device=self.device)  # (k, d)
        self.importance, self.saved = self.bases.new_zeros(0), 0

    def projection(self) -> Projection:
        """(6): takes out of a gradient its share along each basis."""
        bases, shares = self.bases.float(), self.shares().float()
        return lambda gradients: gradients - ((gradients @ bases.T) * shares) @ bases

    def absorb(self, states: Tensor) -> None:
        """Take in one fact's hidden states: (contexts, d)."""
        states = states.to(self.bases)
        known = states @ self.bases.T
        rest = states - known @ self.bases  # (7)
        rest -= (rest @ self.bases.T) @ self.bases  # once more, or rounding wears the orthogonality down
        _, values, directions = torch.linalg.svd(rest, full_matrices=False)

        # (3), (8): a direction is needed while those before it fall short. The margin keeps rounding noise out.
        covered = known.square().sum() + values.square().cumsum(0) - values.square()
        needed = covered < (self.settings.energy - 1e-12) * states.square().sum()

        strengths = torch.cat([known.norm(dim=0), values[needed]])  # (9), (10)
        alpha = self.settings.curvature
        gained = (alpha + 1) * strengths / (alpha * strengths + strengths.max())  # (4)
        gained[: len(self.importance)] += self.importance  # (11)
        self.bases, self.importance = torch.cat([self.bases, directions[needed]]), gained

    def shares(self) -> Tensor:
        """(5): the share of a gradient removed along each basis: 1 for the retained, then falling to the floor."""
        count = len(self.bases)
        retained = math.floor(round(self.settings.retention * count, 9))  # 0.29 × 100 is just under 29
        ranks = self.importance.argsort(descending=True, stable=True).argsort() + 1
        places = (ranks - retained).clamp(min=0).double() / max(count - retained, 1)
        curve = DECAYS[self.settings.decay]
        top, bottom = curve(places.new_tensor([0.0, 1.0]))
        return self.settings.floor + (1 - self.settings.floor) * (curve(places) - bottom) / (top - bottom)

    def save(self) -> Saved:
        new, self.saved = self.bases[self.saved :], len(self.bases)
        return Saved({"memory.new_bases": new, "memory.importance": self.importance}, {})

    def restore(self, saved: Saved) -> None:
        self.bases = torch.cat([self.bases, saved.tensors["memory.new_bases"].to(self.device)])
        self.importance, self.saved = saved.tensors["memory.importance"].to(self.device), len(self.bases)


def diverse_prefixes(model: Decoder, count: int, seed: int) -> list[str]:
    candidates = sample_prefixes(model, count * CANDIDATES_PER_PREFIX, seed, OPENINGS)
    sound = [text for text in candidates if is_sound(text)]
    return most_diverse(sound if len(sound) >= count else candidates, count)


def is_sound(text: str) -> bool:
    """Neither short nor degenerate: one line of four words or more, few of them repeated."""
    words = text.lower().split()
    return len(words) >= 4 and "\n" not in text and len(set(words)) >= 0.75 * len(words)


def most_diverse(texts: Sequence[str], count: int) -> list[str]:
    """Maximal marginal relevance (appendix A.5). A text's vector comes from its hash, so it tells only copies apart."""
    if not texts:
        return []
    seeds = [int(hashlib.md5(text.encode(), usedforsecurity=False).hexdigest(), 16) for text in texts]
    vectors = np.stack([np.random.default_rng(seed).standard_normal(32) for seed in seeds])
    centroid = vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    relevance = vectors @ centroid / np.linalg.norm(centroid)
    chosen: list[int] = []
    for _ in range(count):
        redundancy = (vectors @ vectors[chosen].T).max(axis=1) if chosen else 0
        merit = RELEVANCE_WEIGHT * relevance - (1 - RELEVANCE_WEIGHT) * redundancy
        merit[chosen] = -np.inf
        chosen.append(int(merit.argmax()))
    return [texts[index] for index in chosen]
