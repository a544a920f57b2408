"""Balls around the keys of edited prompts, by which GRACE and MELO know a prompt again."""

import torch
from torch import Tensor

SAME_KEY = 1e-4  # as a share of its length. Packing beside other prompts changes a key's last digits
GAP = 1e-5
QUERIES = 1024  # at a time


class Codebook:
    """Each ball has a centre, a radius and a target. All are on the CPU, where a few numbers are quickest."""

    def __init__(self) -> None:
        self._room = torch.zeros(0, device="cpu")  # doubles as it fills
        self.radii: list[float] = []
        self.targets: list[str] = []

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def centres(self) -> Tensor:
        return self._room[: len(self)]

    def find(self, queries: Tensor) -> list[int | None]:
        """For each query, the ball with the nearest centre, if that ball holds it."""
        # In float64, since distances by way of products lose half their digits.
        centres = self.centres.double()
        found: list[tuple[int, float]] = []
        for chunk in queries.double().split(QUERIES):
            distances, nearest = torch.cdist(chunk, centres).min(dim=1)
            found += zip(nearest.tolist(), distances.tolist(), strict=True)
        return [ball if distance <= self.radii[ball] + GAP / 2 else None for ball, distance in found]

    def insert(self, key: Tensor, target: str, radius: float) -> tuple[int, int | None]:
        """The ball that now answers for the key, and the one that shrank to make room for it, if any did."""
        if not len(self):
            return self._add(key, target, radius), None
        distances = (self.centres - key).norm(dim=1)
        ball = int(distances.argmin())
        distance = distances[ball].item()
        if distance <= SAME_KEY * key.norm():
            self.targets[ball] = target
        elif distance > self.radii[ball] + radius:
            return self._add(key, target, radius), None
        elif self.targets[ball] != target:
            self.radii[ball] = distance / 2 - GAP
            return self._add(key, target, distance / 2), ball
        self.radii[ball] = max(self.radii[ball], distance * (1 + SAME_KEY))
        return ball, None

    def _add(self, key: Tensor, target: str, radius: float) -> int:
        if len(self) == len(self._room):
            self._room = torch.cat([self._room, key.new_zeros(len(self) + 1, len(key))])
        self._room[len(self)] = key
        self.radii.append(radius)
        self.targets.append(target)
        return len(self) - 1
