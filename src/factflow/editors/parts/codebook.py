"""Balls around the keys of edited prompts, by which GRACE and MELO know a prompt again."""

from collections.abc import Iterator

import torch
from torch import Tensor

from factflow.editors.base import Part, Saved

SAME_KEY = 1e-4  # as a share of its length. Packing beside other prompts changes a key's last digits
MARGIN = 0.03  # likewise, around a key that joins a ball: running the model in bfloat16 moves it nearly that far
GAP = 1e-5
QUERIES = 1024  # at a time


def nearest(queries: Tensor, keys: Tensor) -> Iterator[tuple[int, float]]:
    """For each query, the number of the nearest key, and its distance."""
    keys = keys.double()  # distances by way of products lose half their digits
    for chunk in queries.double().split(QUERIES):
        distances, numbers = torch.cdist(chunk, keys).min(dim=1)
        yield from zip(numbers.tolist(), distances.tolist(), strict=True)


class Codebook(Part):
    """Each ball has a centre, a radius and a target. All are on the CPU, where a few numbers are quickest."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._room = torch.zeros(0, device="cpu")  # doubles as it fills
        self.radii: list[float] = []
        self.targets: list[str] = []
        self._unsaved: set[int] = set()  # the balls that took a key

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def centres(self) -> Tensor:
        return self._room[: len(self)]

    def find(self, queries: Tensor) -> list[int | None]:
        """For each query, the ball with the nearest centre, if that ball holds it."""
        found = nearest(queries, self.centres)
        return [ball if distance <= self.radii[ball] + GAP / 2 else None for ball, distance in found]

    def insert(self, key: Tensor, target: str, radius: float) -> tuple[int, int | None]:
        """The ball that now answers for the key, and the one that shrank to make room for it, if any did."""
        if not len(self):
            return self._add(key, target, radius), None
        distances = torch.cdist(key[None], self.centres, compute_mode="donot_use_mm_for_euclid_dist")[0]
        ball = int(distances.argmin())
        distance = distances[ball].item()
        if distance <= SAME_KEY * key.norm():
            self.targets[ball] = target
        elif distance > self.radii[ball] + radius:
            return self._add(key, target, radius), None
        elif self.targets[ball] != target:
            self.radii[ball] = distance / 2 - GAP
            return self._add(key, target, distance / 2), ball
        else:
            self.radii[ball] = max(self.radii[ball], distance + MARGIN * key.norm().item())
        self._unsaved.add(ball)
        return ball, None

    def save(self) -> Saved:
        """`balls` are those that took a key since the last save, and `centres` are theirs."""
        balls, self._unsaved = sorted(self._unsaved), set()
        notes = {"balls": balls, "targets": [self.targets[ball] for ball in balls]}
        radii = torch.tensor(self.radii, dtype=torch.float64, device="cpu")
        return Saved({"centres": self.centres[balls], "radii": radii}, notes)

    def restore(self, saved: Saved) -> None:
        for ball, centre, target in zip(
            saved.notes["balls"], saved.tensors["centres"], saved.notes["targets"], strict=True
        ):
            if ball == len(self):
                self._add(centre, target, 0)
            self.centres[ball], self.targets[ball] = centre, target
        self.radii, self._unsaved = saved.tensors["radii"].tolist(), set()

    def _add(self, key: Tensor, target: str, radius: float) -> int:
        if len(self) == len(self._room):
            self._room = torch.cat([self._room, key.new_zeros(len(self) + 1, len(key))])
        self._room[len(self)] = key
        self._unsaved.add(len(self))
        self.radii.append(radius)
        self.targets.append(target)
        return len(self) - 1
