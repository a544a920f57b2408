"""Free generation: what the model says where an edit should show and where it must not, decoding greedily."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from factflow.common.progress import Progress, portion, silent
from factflow.data.cases import UNSPACED, Case
from factflow.evaluation import Tables
from factflow.models.base import Model
from factflow.models.shape import EVERY_KIND

READS = ("facts",)
KINDS = EVERY_KIND
TABLES = {
    "answers": """
        position INTEGER, fact_id BIGINT, probe INTEGER,
        kind VARCHAR, prompt VARCHAR, target VARCHAR, text VARCHAR, begins_with BOOLEAN, first_sentence BOOLEAN
    """,
}
SPARE_TOKENS = 16  # past the target's length, to see how the sentence goes on

# Not every mark: C# is not C, nor -5 5. The escapes are curly quotes, dashes and the full-width stops.
OUTER = " .,;:!?\"'()[]*_«»…\u201c\u201d\u2018\u2019\u2013\u2014\u3002\uff01\uff1f"
LEADING = re.compile(rf"(?:(?!(?<!\.)\.\w)[{re.escape(OUTER)}])*")  # but for the point of .5 or .NET
LETTER = rf"[^\W{UNSPACED}\uac00-\ud7af]"  # whose word a space ends. Not so in Korean, where particles follow it
# Austria-Hungary is not Austria, nor O'Brien O, but "Tamil-speaking" and "Sega's" do begin with Tamil and Sega.
WORD_GOES_ON = re.compile(rf"{LETTER}|[-'\u2019][A-Z]|[-/.,]\d|[+#]")
LINE = r"\S.*"
CLOSING = r"[\"')\]\u201d\u2019]*"
SENTENCE_ENDS = re.compile(rf"[{re.escape(OUTER)}]*$|{CLOSING}([.!?]+{CLOSING}(\[| (?![a-z]))|[\u3002\uff01\uff1f])")


def evaluate(model: Model, progress: Progress, facts: Mapping[int, Case]) -> Tables:
    records: list[dict[str, Any]] = []
    prompts, counts, accepted = [], [], []
    for position, fact in facts.items():
        for number, probe in enumerate(fact.probes):
            if probe.in_scope or probe.kind == "keep":
                targets = probe.answers().get("new" if probe.in_scope else "old", ())
                lengths = [len(model.tokens.example(probe.prompt, each, fact.request).answer) for each in targets]
                target = next(iter(targets), None)
                records.append(fact.keys(position, number) | {"prompt": probe.prompt, "target": target})
                prompts.append(probe.prompt)
                counts.append(max(lengths, default=0) + SPARE_TOKENS)
                accepted.append(targets)

    texts = replies(model, prompts, counts, list(map(lines_for, accepted)), progress)
    for record, text, targets in zip(records, texts, accepted, strict=True):
        verdicts = [judge(text, target) for target in targets]
        begins, whole = map(any, zip(*verdicts, strict=True)) if verdicts else (None, None)
        record |= {"text": text, "begins_with": begins, "first_sentence": whole}
    return {"answers": records}


def lines_for(targets: Iterable[str]) -> int:
    """How many lines a reply needs to give any of them, not counting empty ones."""
    return max((len(re.findall(LINE, target)) for target in targets), default=1)


def replies(
    model: Model, prompts: list[str], counts: list[int], lines: list[int], progress: Progress = silent
) -> list[str]:
    """The first so many lines of each, within its count of tokens."""
    rows, added = list(map(model.tokens.prompt, prompts)), dict[int, list[int]]()
    for one_line in (True, False):
        if own := [number for number, most in enumerate(lines) if (most == 1) == one_line]:
            share = portion(progress, len(added) / len(rows), (len(added) + len(own)) / len(rows))
            found = model.predict([rows[n] for n in own], [counts[n] for n in own], share, one_line)
            added.update(zip(own, found, strict=True))
    texts = (model.tokens.continuation(row, added[number]) for number, row in enumerate(rows))
    return list(map(_first_lines, texts, lines))


def _first_lines(text: str, count: int) -> str:
    """One that starts with a line end has said nothing."""
    match = re.match(rf"(?:{LINE}\s*){{1,{count}}}", re.sub(r"^[^\S\n]+", "", text))
    return match[0].strip() if match else ""


def judge(text: str, target: str) -> tuple[bool, bool]:
    """Whether the text begins with the target, and whether its first sentence is the target.

    The sentence's end is looked for only after the target, so that "St. Louis" is not cut short.
    """
    text, target = (" ".join(unicodedata.normalize("NFC", each).split()) for each in (text, target))
    if core := LEADING.sub("", target, count=1).rstrip(OUTER):
        text, target = LEADING.sub("", text, count=1), core
    if not (match := re.match(re.escape(target), text, re.IGNORECASE)):
        return False, False
    rest = text[match.end() :]
    has_mark = rest and unicodedata.category(rest[0]).startswith("M")  # on its last letter
    if WORD_GOES_ON.match(rest) or has_mark:
        return False, False
    return True, bool(SENTENCE_ENDS.match(rest))
