"""HoReN (arXiv:2605.08143): a codebook of unit keys, searched after one step of a Hopfield network. No weight changes.

A prompt's query q is the mean input of one linear map over its last tokens, at unit length. With the keys as K's rows,

    r = unit(Kᵀ softmax(β K q))        q' = unit((1 − α) q + α r)

If the best k·q' exceeds the threshold, that key's value is added to the map's output at the prompt's last token.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from factflow.common.progress import Progress, silent
from factflow.data.cases import Request
from factflow.editors.base import Editor, Outcome, Part, Saved
from factflow.editors.parts.codebook import QUERIES, SAME_KEY
from factflow.editors.parts.values import Values
from factflow.editors.settings import LayerSettings, ValueSettings, bounded


@dataclass(frozen=True)
class Settings(ValueSettings, LayerSettings):
    # The share of a prompt's tokens, counted from its end, whose mean is looked up.
    pooled: float = bounded(0.6, gt=0, le=1)
    # The paper's β. The higher it is, the more a query is drawn to its nearest key alone.
    sharpness: float = bounded(20, gt=0)
    # The paper's α: how far a query is drawn towards the stored keys. With 0, the nearest key is simply found by
    # cosine.
    pull: float = bounded(0.1, ge=0, lt=1)
    # The cosine from which a key answers. Higher leaks less, and carries over to fewer rewordings.
    threshold: float = bounded(0.85, gt=0, lt=1)


class Horen(Editor[Settings]):
    def compose(self) -> None:
        self.book = HopfieldBook(self.settings)
        self.values = Values(self.model, self.settings, self.draws, self._find, torch.add, "entries")

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        queries = self.queries([self.model.tokens.of(request).prompt for request in requests])
        entries = self.book.insert(queries, [request.target for request in requests])
        loss = self.values.train(requests, entries, progress)
        return Outcome(0.0, {"loss": loss, "entries": len(self.book.keys)})

    def queries(self, prompts: Sequence[list[int]]) -> Tensor:
        tokens = self.model.tokens
        opening = len(tokens.opening("")) if tokens.format.is_chat else 0  # a system prompt would drown the question

        def pool(inputs: Tensor, _: Tensor) -> Tensor:
            return inputs[-max(math.ceil(self.settings.pooled * (len(inputs) - opening)), 1) :].mean(0)

        return normalize(torch.stack(self.model.at_every_token(self.values.linear, prompts, pool)).cpu())

    def _find(self, prompts: Sequence[list[int]]) -> list[int | None]:
        return self.book.find(self.queries(prompts))


class HopfieldBook(Part):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.reset()

    def reset(self) -> None:
        self.keys = torch.zeros(0, device="cpu")  # (entries, d_in)
        self.targets: list[str] = []
        self.unsaved: set[int] = set()  # the entries that took a fact

    def find(self, queries: Tensor) -> list[int | None]:
        settings, keys, found = self.settings, self.keys, []
        for chunk in queries.split(QUERIES):
            recalled = normalize((settings.sharpness * chunk @ keys.T).softmax(1) @ keys)
            cosines, entries = (normalize(chunk.lerp(recalled, settings.pull)) @ keys.T).max(1)
            found += torch.where(cosines > settings.threshold, entries, -1).tolist()
        return [None if entry < 0 else entry for entry in found]

    def insert(self, queries: Tensor, targets: Sequence[str]) -> list[int]:
        """One after another. Returns each one's entry."""
        room, entries = torch.cat([self.keys, queries]), []
        for query, target in zip(queries, targets, strict=True):
            entries.append(entry := self._entry_for(query, target))
            if entry == len(self.keys):
                room[entry] = query
                self.keys = room[: entry + 1]
            self.targets[entry : entry + 1] = [target]
        self.unsaved.update(entries)
        return entries

    def _entry_for(self, query: Tensor, target: str) -> int:
        """The one that it finds, if that has its target or its very key. Two equal keys could not be told apart."""
        [entry] = self.find(query[None]) if len(self.keys) else [None]
        if entry is not None and (self.targets[entry] == target or (self.keys[entry] - query).norm() <= SAME_KEY):
            return entry
        return len(self.keys)

    def save(self) -> Saved:
        entries, self.unsaved = sorted(self.unsaved), set()
        return Saved({"keys": self.keys[entries]}, {"entries": entries, "targets": [self.targets[n] for n in entries]})

    def restore(self, saved: Saved) -> None:
        entries = saved.notes["entries"]
        self.keys = torch.cat([self.keys, saved.tensors["keys"][[entry >= len(self.keys) for entry in entries]]])
        for entry, target in zip(entries, saved.notes["targets"], strict=True):
            self.targets[entry : entry + 1] = [target]
