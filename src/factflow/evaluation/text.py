"""Longer texts about each fact's subject: how varied their wording is, and how near they come to reference texts."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import torch

from factflow.common.progress import Progress
from factflow.data.cases import Case
from factflow.evaluation import Tables
from factflow.models.decoder import Decoder
from factflow.models.decoding import drawing

READS = ("facts", "references")
KINDS = ("decoder",)
TABLES = {
    "texts": """
        position INTEGER, fact_id BIGINT, sample INTEGER,
        text VARCHAR, bigram_entropy DOUBLE, trigram_entropy DOUBLE
    """,
    "similarities": "position INTEGER, fact_id BIGINT, cosine DOUBLE, reason VARCHAR",
}
LENGTH = 100  # tokens, with the prompt's
TOP_K = 5
WORD = re.compile(r"\w+(?:[-.,]\w+)*|'\w+|\S")

Similarity = Callable[[str, str], float | None]  # a topic and a text -> their cosine, if the topic has reference texts


def evaluate(model: Decoder, progress: Progress, facts: Mapping[int, Case], references: Similarity | None) -> Tables:
    openings = {position: fact.generation_prompts or (fact.request.prompt,) for position, fact in facts.items()}
    every = [opening for own in openings.values() for opening in own]
    prompts = [model.tokens.prompt(opening) for opening in every]
    counts = [LENGTH - len(model.tokens.plain(opening)) for opening in every]
    # Seeded by the fact, so that every model and every way of cutting the work gets the same draws.
    draws = [
        torch.rand(len(own), LENGTH, generator=torch.Generator("cpu").manual_seed(facts[position].id), device="cpu")
        for position, own in openings.items()
    ]
    replies = model.generate(prompts, counts, drawing(torch.cat(draws), TOP_K), progress=progress)
    gap = " " if model.tokens.format.is_chat else ""  # where a chat template stood between prompt and reply
    texts = (
        opening + gap + model.tokens.continuation(prompt, reply)
        for opening, prompt, reply in zip(every, prompts, replies, strict=True)
    )

    tables: Tables = {"texts": [], "similarities": []}
    for position, fact in facts.items():
        keys, own = {"position": position, "fact_id": fact.id}, list(islice(texts, len(openings[position])))
        tables["texts"] += [
            keys | {"sample": n, "text": text, "bigram_entropy": entropy(text, 2), "trigram_entropy": entropy(text, 3)}
            for n, text in enumerate(own)
        ]
        tables["similarities"].append(keys | _similarity(fact, " ".join(own), references))
    return tables


def entropy(text: str, n: int) -> float:
    """Of the text's word n-grams, in bits. A punctuation mark counts as a word."""
    words = WORD.findall(text)
    counts = Counter(zip(*(words[start:] for start in range(n)), strict=False))
    total = counts.total()
    return math.fsum(count / total * math.log2(total / count) for count in counts.values())


def _similarity(fact: Case, text: str, references: Similarity | None) -> dict[str, Any]:
    if fact.topic is None:
        return {"reason": "only CounterFact's records name reference texts"}
    if references is None:
        return {"reason": "the data set has no 'references'"}
    if (cosine := references(fact.topic, text)) is None:
        return {"reason": "the references hold no text for this relation and target"}
    return {"cosine": cosine}
