"""Many rows of tokens in one sequence.

Rows that begin alike form a tree. Laid out in one sequence, with each token's depth as its position and a mask that
shows it only its ancestors, the tree gives every token the activations of its own row. Shared beginnings run once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

ROOT = -1
TREE_TOKENS = 256  # attention costs the square of this

Places = dict[int, list[int]]  # by row number, where its tokens lie in a flattened pack


class Tree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}  # (parent, token) -> node

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Iterable[int], parent: int = ROOT) -> list[int]:
        """Hang a row under `parent`, and return its nodes."""
        nodes = []
        for token in tokens:
            node = self._children.setdefault((parent, token), len(self))
            if node == len(self):
                self.tokens.append(token)
                self.parents.append(parent)
            nodes.append(parent := node)
        return nodes

    def seal(self) -> int:
        """Share none of the present nodes with later rows. Returns how many there are."""
        self._children.clear()
        return len(self)


@dataclass(frozen=True)
class Pack:
    tokens: Tensor  # (batch, length)
    positions: Tensor  # (batch, length)
    visible: Tensor  # (batch, length, earlier + length), True where a token attends

    @classmethod
    def of(cls, trees: Sequence[Tree], device: torch.device, offsets: Sequence[int] | None = None) -> Self:
        """One tree per sequence, starting at its offset. Padding sees only itself, and nothing sees it."""
        placed = list(zip(trees, offsets or [0] * len(trees), strict=True))
        length = max(offset + len(tree) for tree, offset in placed)
        tokens = np.zeros((len(trees), length), dtype=np.int64)
        visible = np.tile(np.eye(length, dtype=bool), (len(trees), 1, 1))
        for row, (tree, offset) in enumerate(placed):
            tokens[row, offset : offset + len(tree)] = tree.tokens
            for node, parent in enumerate(tree.parents):
                if parent != ROOT:
                    visible[row, offset + node] |= visible[row, offset + parent]
        return cls(*(torch.from_numpy(array).to(device) for array in (tokens, visible.sum(-1) - 1, visible)))

    @classmethod
    def right_aligned(cls, rows: Sequence[Sequence[int]], device: torch.device) -> Self:
        """One row per sequence, with all their last tokens in the last column."""
        trees, length = [Tree() for _ in rows], max(map(len, rows))
        for tree, row in zip(trees, rows, strict=True):
            tree.add(row)
        return cls.of(trees, device, [length - len(row) for row in rows])

    def columns(self, start: int, end: int | None = None) -> Self:
        """A stretch of every sequence. The tokens before it must be in the attention cache."""
        return type(self)(self.tokens[:, start:end], self.positions[:, start:end], self.visible[:, start:end, :end])

    def after(self, length: int) -> Self:
        """With `length` tokens before every sequence, which must be in the attention cache."""
        visible = torch.nn.functional.pad(self.visible, (length, 0), value=True)
        return type(self)(self.tokens, self.positions + length, visible)

    def followed_by(self, tokens: Tensor) -> Self:
        """One more token for each sequence, after its last. All that came before must be in the attention cache."""
        visible = torch.nn.functional.pad(self.visible[:, -1:], (0, 1), value=True)
        return type(self)(tokens[:, None], self.positions[:, -1:] + 1, visible)

    def rows(self, keep: Tensor | list[int]) -> Self:
        return type(self)(self.tokens[keep], self.positions[keep], self.visible[keep])


@dataclass(frozen=True)
class Bundle:
    """A tree of whole rows."""

    tree: Tree
    nodes: dict[int, list[int]]  # by row number

    def __len__(self) -> int:
        return len(self.tree)


def bundles(rows: Sequence[list[int]]) -> list[Bundle]:
    found: list[Bundle] = []
    for number in sorted(range(len(rows)), key=rows.__getitem__):  # sorting brings like beginnings together
        if not found or len(found[-1]) + len(rows[number]) > TREE_TOKENS:
            found.append(Bundle(Tree(), {}))
        found[-1].nodes[number] = found[-1].tree.add(rows[number])
    return found


def pack_bundles(batch: Sequence[Bundle], device: torch.device) -> tuple[Pack, Places]:
    pack = Pack.of([bundle.tree for bundle in batch], device)
    length = pack.tokens.shape[1]
    places = {
        number: [sequence * length + node for node in nodes]
        for sequence, bundle in enumerate(batch)
        for number, nodes in bundle.nodes.items()
    }
    return pack, places
