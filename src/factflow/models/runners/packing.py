"""Many rows of tokens in one sequence.

Rows that begin alike form a tree. Laid out in one sequence, with each token's depth as its position and a mask that
shows it only its ancestors, the tree gives every token the activations of its own row. Shared beginnings run once.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

ROOT = -1
TREE_TOKENS = 256  # attention costs the square of this
FOREST_TOKENS = 48  # likewise, where trees share nothing but their sequence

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

    def plant(self, other: "Tree") -> int:
        """Put a copy of another tree after this one's nodes, sharing none. Returns the number of its first."""
        first = len(self)
        self.tokens += other.tokens
        self.parents += [parent if parent == ROOT else first + parent for parent in other.parents]
        return first

    def seal(self) -> int:
        """Share none of the present nodes with later rows. Returns how many there are."""
        self._children.clear()
        return len(self)

    def layout(self) -> tuple[list[int], list[int], list[int]]:
        """Each node's depth, its rank in a depth-first walk, and the size of its subtree, which the walk takes next."""
        sizes = [1] * (len(self) + 1)  # the last entries stand for ROOT
        for node in reversed(range(len(self))):
            sizes[self.parents[node]] += sizes[node]
        depths, ranks, next_rank = [-1] * len(sizes), [], [0] * len(sizes)
        for node, parent in enumerate(self.parents):
            rank = next_rank[parent]
            depths[node], next_rank[node], next_rank[parent] = depths[parent] + 1, rank + 1, rank + sizes[node]
            ranks.append(rank)
        return depths[:-1], ranks, sizes[:-1]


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
        table = np.zeros((4, len(trees), length), dtype=np.int64)
        table[2], table[3] = np.arange(length) + length, 1  # padding has ranks that no tree reaches
        for row, (tree, offset) in enumerate(placed):
            table[:, row, offset : offset + len(tree)] = tree.tokens, *tree.layout()
        # The mask grows with the square of the length, so the device makes it, from four numbers a token.
        tokens, depths, ranks, sizes = torch.from_numpy(table).to(device)
        visible = (ranks[:, None] <= ranks[..., None]) & (ranks[..., None] < (ranks + sizes)[:, None])
        return cls(tokens, depths, visible)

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


@dataclass(frozen=True, eq=False)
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


def pack_forest(trees: Sequence[Tree], device: torch.device) -> tuple[Pack, list[int]]:
    """Small trees stand side by side in sequences of like length, to spare padding. Also returns where each starts."""
    count = sum(map(len, trees)) // FOREST_TOKENS
    sequences, places = [Tree() for _ in range(min(max(count, 1), len(trees)))], {}
    lengths = [(0, row) for row in range(len(sequences))]  # a heap
    for number in sorted(range(len(trees)), key=lambda number: -len(trees[number])):
        _, shortest = lengths[0]
        places[number] = shortest, sequences[shortest].plant(trees[number])
        heapq.heapreplace(lengths, (len(sequences[shortest]), shortest))
    pack = Pack.of(sequences, device)
    return pack, [row * pack.tokens.shape[1] + first for _, (row, first) in sorted(places.items())]
