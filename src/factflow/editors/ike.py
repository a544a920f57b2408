"""IKE (Zheng et al., 2023): nothing is trained. The model reads demonstrations and the new fact before each query.

The paper hands each query its own fact. Here a query retrieves the stored edit whose prompt is nearest in meaning,
which is the same under the independent protocol. An edit's demonstrations are fixed, so its queries share their cache.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from operator import eq

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.data.cases import Case, Request
from factflow.editors.base import Editor, Outcome, Saved
from factflow.editors.settings import EditorSettings, Need, SentenceEncoder, TrainingFacts, bounded
from factflow.models.routing import Routed

KINDS = ("copy", "update", "retain")
MIX = ("retain", "update", "retain", "copy", "retain", "update", "retain", "update")  # 1 : 3 : 4
SPARE_TOKENS = 64  # kept free for the query and again for the answer, so that neither's length decides the prefix
QUERIES = 1024  # retrieved at a time


@dataclass(frozen=True)
class Settings(EditorSettings):
    changes_weights = False
    # How many examples go before each query. The farthest give way where the model's context is too short.
    demonstrations: int = bounded(32, ge=0, le=1000)
    # The hub id or folder of the sentence encoder that finds the nearest edit and demonstrations.
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"

    def needs(self) -> list[Need]:
        return [TrainingFacts(), SentenceEncoder(self.encoder)]


@dataclass(frozen=True, eq=False)
class Stored:
    fact: str  # its prompt and target
    question: str
    key: Tensor  # its prompt's embedding
    shown: Tensor  # (demonstrations, 2): a training fact's number and a kind's, the nearest fact last


class Ike(Editor[Settings]):
    def start(self) -> None:
        self.store: list[Stored] = []
        self.saved = 0

    @cached_property
    def embed(self) -> Callable[[Sequence[str]], Tensor]:
        return self.supply(SentenceEncoder(self.settings.encoder))

    @cached_property
    def training(self) -> list[Case]:
        return self.supply(TrainingFacts())

    def prepare(self) -> None:
        self.kinds = [KINDS.index(MIX[n % len(MIX)]) for n in range(self.settings.demonstrations)]
        self.texts = [demonstrations(fact) for fact in self.training]
        for kind, remedy in zip(KINDS, ("facts", "paraphrases", "neighbours and their answers"), strict=True):
            wanted, found = self.kinds.count(KINDS.index(kind)), sum(kind in texts for texts in self.texts)
            if found < wanted:
                raise FactflowError(
                    f"the training facts give {found} {kind} demonstrations, and {wanted} are needed. "
                    f"Name a file with more {remedy} under train, or lower demonstrations."
                )
        self.vectors = self.embed([stated(fact.request) for fact in self.training]) if self.kinds else None

    def edit(self, requests: Sequence[Request], progress: Progress = silent) -> Outcome:
        for request in requests:  # raises if not even the fact's own prompt could be shown it
            self.model.tokens.example(f"{announced(stated(request))} {request.prompt}", request.target, request)
        keys, vectors = self.embed([each.prompt for each in requests]), self.embed(list(map(stated, requests)))
        for number, (request, key, vector) in enumerate(zip(requests, keys, vectors, strict=True), start=1):
            self.store.append(Stored(stated(request), request.question, key, self._choose(request, vector)))
            progress(number / len(requests))
        self.model.router = self._route
        return Outcome(0.0, {"entries": len(self.store)})

    def _choose(self, request: Request, vector: Tensor) -> Tensor:
        """The kinds in a shuffled order. Each takes the nearest fact that can show it, among those shown least."""
        nearest = [] if self.vectors is None else (self.vectors @ vector).argsort(descending=True, stable=True).tolist()
        chosen: list[tuple[int, int]] = []
        for place in torch.randperm(len(self.kinds), generator=self.draws(request.prompt), device="cpu").tolist():
            kind, used = self.kinds[place], {fact for fact, _ in chosen}
            able = (fact for fact in nearest if KINDS[kind] in self.texts[fact] and (fact, kind) not in chosen)
            first = next(able)
            chosen.append((first if first not in used else next((n for n in able if n not in used), first), kind))
        chosen.sort(key=lambda pair: nearest.index(pair[0]), reverse=True)
        return torch.tensor(chosen, dtype=torch.int32, device="cpu").reshape(-1, 2)

    def retrieve(self, queries: Sequence[str]) -> list[Stored]:
        latest = list({entry.question: entry for entry in self.store}.values())
        if len(latest) == 1:
            return latest * len(queries)
        keys, distinct = torch.stack([entry.key for entry in latest]), list(dict.fromkeys(queries))
        nearest = torch.cat([(chunk @ keys.T).argmax(1) for chunk in self.embed(distinct).split(QUERIES)])
        found = dict(zip(distinct, nearest.tolist(), strict=True))
        return [latest[found[query]] for query in queries]

    def _route(self, prompts: Sequence[list[int]], rooms: Sequence[int]) -> list[Routed]:
        tokens = self.model.tokens
        spare = min(SPARE_TOKENS, tokens.limit // 8)

        @cache
        def prefix(entry: Stored, dropped: int) -> tuple[str, tuple[int, ...]]:
            shown = [demonstrations(self.training[fact])[KINDS[kind]] for fact, kind in entry.shown.tolist()]
            text = "".join([*shown, demonstration(entry.fact, entry.fact)][dropped:]) + announced(entry.fact)
            return text, tuple(tokens.opening(text))

        @cache
        def fit(entry: Stored, query: str, room: int) -> Routed | None:
            """Demonstrations give way, the farthest first, until the query and its answer fit."""
            for dropped in range(len(entry.shown) + 2):
                text, opening = prefix(entry, dropped)
                kept_free = spare if dropped <= len(entry.shown) else 0
                if len(opening) + 2 * kept_free <= tokens.limit:
                    whole = tokens.prompt(f"{text} {query}")
                    if len(whole) <= min(room, tokens.limit - kept_free):
                        shared = sum(takewhile(bool, map(eq, opening, whole[:-1])))
                        return Routed(whole[shared:], prefix=opening[:shared])
            return None

        queries = [tokens.text_of(prompt).strip() for prompt in prompts]
        fitted = map(fit, self.retrieve(queries), queries, rooms)
        return [routed or Routed(prompt) for routed, prompt in zip(fitted, prompts, strict=True)]

    def save(self) -> Saved:
        new, self.saved = self.store[self.saved :], len(self.store)
        tensors = {"keys": torch.stack([each.key for each in new]), "shown": torch.stack([each.shown for each in new])}
        return Saved(tensors, {"facts": [each.fact for each in new], "questions": [each.question for each in new]})

    def restore(self, saved: Saved) -> None:
        notes, tensors = saved.notes, saved.tensors
        self.store += map(Stored, notes["facts"], notes["questions"], tensors["keys"], tensors["shown"])
        self.saved = len(self.store)
        self.model.router = self._route


def stated(request: Request) -> str:
    return f"{request.prompt} {request.target}"


def announced(fact: str) -> str:
    return f"New Fact: {fact}\nPrompt:"


def demonstration(fact: str, answered: str) -> str:
    return f"{announced(fact)} {answered}\n\n"


def demonstrations(fact: Case) -> dict[str, str]:
    """By kind, those that a training fact can give. With no paraphrase, another prompt where the edit shows serves."""
    answered = {"copy": stated(fact.request)}
    for probe in fact.probes:
        if probe.in_scope and probe.kind != "edit":
            answered.setdefault("update", f"{without_prefix(probe.prompt, fact.request.subject)} {probe.new}")
        elif not probe.in_scope and probe.old:
            answered.setdefault("retain", f"{probe.prompt} {probe.old}")
    return {kind: demonstration(answered["copy"], text) for kind, text in answered.items()}


def without_prefix(prompt: str, subject: str) -> str:
    """CounterFact's paraphrases open with an unrelated sentence. This keeps from the subject's sentence on."""
    before = prompt[: max(prompt.rfind(subject), 0)]
    return prompt[max((match.end() for match in re.finditer(r"[.!?]\S?\s+|\n\s*", before)), default=0) :]
