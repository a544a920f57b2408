"""WILD (Yang et al., 2025) without its judge: the whole reply, up to a full stop or a line end, must be the answer."""

import re
import string
from collections.abc import Mapping
from functools import cache

from factflow.common.progress import Progress
from factflow.data.cases import Case
from factflow.evaluation import Tables
from factflow.models.decoder import Decoder

READS = ("facts",)
KINDS = ("decoder",)
TABLES = {
    "wild_replies": """
        position INTEGER, fact_id BIGINT, probe INTEGER,
        kind VARCHAR, prompt VARCHAR, target VARCHAR, text VARCHAR, matches BOOLEAN
    """,
}
MOST_TOKENS = 50
ASKED = ("edit", "paraphrase", "keep", "locality", "neighbor")


def evaluate(model: Decoder, progress: Progress, facts: Mapping[int, Case]) -> Tables:
    records = [
        fact.keys(position, number) | {"prompt": probe.prompt, "target": probe.new if probe.in_scope else None}
        for position, fact in facts.items()
        for number, probe in enumerate(fact.probes)
        if probe.kind in ASKED
    ]
    tokens, ends_a_line = model.tokens, model.ends_a_reply(one_line=True)
    prompts = [tokens.prompt(str(record["prompt"])) for record in records]
    ends = cache(lambda token: ends_a_line(token) or "." in tokens.decode([token]))
    added = model.generate(prompts, [MOST_TOKENS] * len(prompts), ends=ends, progress=progress)
    texts = (re.split(r"[.\n]", text)[0].strip() for text in map(tokens.continuation, prompts, added))
    return {
        "wild_replies": [
            record | {"text": text, "matches": record["target"] and matches(text, str(record["target"]))}
            for record, text in zip(records, texts, strict=True)
        ]
    }


def matches(text: str, target: str) -> bool:
    """But for case, punctuation, articles and spacing. An empty reply matches nothing."""
    said, wanted = (
        re.sub(r"\b(a|an|the)\b", " ", each.lower().translate(str.maketrans("", "", string.punctuation))).split()
        for each in (text, target)
    )
    return bool(text) and said == wanted
