"""Free generation as people would ask: in other words, carelessly, within a chat, and about something else."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from factflow.common.progress import Progress, portion
from factflow.data.cases import Case
from factflow.evaluation import Tables
from factflow.evaluation.answers import LETTER, judge, lines_for, replies
from factflow.evaluation.asking import Asking, askings
from factflow.models.decoder import Decoder
from factflow.models.prompts import Turn
from factflow.models.tokens import Tokens

READS = ("facts",)
KINDS = ("decoder",)
TABLES = {
    "conversations": """
        position INTEGER, fact_id BIGINT, probe INTEGER,
        kind VARCHAR, made BOOLEAN, prompt VARCHAR, target VARCHAR, text VARCHAR,
        says BOOLEAN, begins_with BOOLEAN, stops BOOLEAN
    """,
}
SPARE_TOKENS = 24  # past the answer's length, since a reply may first repeat the question
WORD_START = re.compile(rf"(?<!{LETTER})(?<!\d[.,])\S")

Record = dict[str, Any]


def evaluate(model: Decoder, progress: Progress, facts: Mapping[int, Case]) -> Tables:
    chats: dict[tuple[str | None, tuple[Turn, ...]], list[Record]] = defaultdict(list)
    for position, fact in facts.items():
        for number, asking in enumerate(askings(fact)):
            chats[asking.system_prompt, asking.turns].append(record_of(position, fact, number, asking))

    records: list[Record] = []
    total = sum(map(len, chats.values()))
    for (system_prompt, turns), own in chats.items():
        tokens: Tokens | None = model.tokens
        if system_prompt or turns:
            tokens = model.tokens.in_chat(system_prompt or model.tokens.format.system_prompt, turns)
        if tokens:
            with model.asked_with(tokens):
                share = portion(progress, len(records) / total, (len(records) + len(own)) / total)
                records += _answered(model, own, facts, share)
    return {"conversations": sorted(records, key=lambda record: (record["position"], record["probe"]))}


def record_of(position: int, fact: Case, number: int, asking: Asking) -> Record:
    keys = {"position": position, "fact_id": fact.id, "probe": number}
    return keys | {"kind": asking.kind, "made": asking.made, "prompt": asking.prompt, "target": asking.target}


def _answered(model: Decoder, records: Sequence[Record], facts: Mapping[int, Case], progress: Progress) -> list[Record]:
    """In a chat the whole turn is read. Plain text has no end, so there the reply has as many lines as the answer."""
    is_chat = model.tokens.format.is_chat
    answers = [record["target"] or facts[record["position"]].request.target for record in records]
    counts = [len(model.tokens.plain(answer)) + SPARE_TOKENS for answer in answers]
    lines = counts if is_chat else [lines_for([answer]) for answer in answers]
    texts = replies(model, [record["prompt"] for record in records], counts, lines, progress)
    return [
        record | {"text": text} | judged(text, record["target"], is_chat)
        for record, text in zip(records, texts, strict=True)
    ]


def judged(text: str, target: str | None, is_chat: bool) -> dict[str, bool | None]:
    """A reply `stops` if it is the answer and no more. In plain text it is enough that its first sentence is."""
    if target is None:
        return dict.fromkeys(["says", "begins_with", "stops"])
    begins_with, first_sentence = judge(text, target)
    goes_on = is_chat and len(re.findall(r"\w", text)) > len(re.findall(r"\w", target))
    return {"says": says(text, target), "begins_with": begins_with, "stops": first_sentence and not goes_on}


def says(text: str, target: str) -> bool:
    """Whether the answer is anywhere in the text, in whole words."""
    return any(judge(text[start.start() :], target)[0] for start in WORD_START.finditer(text))
