"""Free generation: what the model says where an edit should show and where it must not, decoding greedily."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from factflow.evaluation import Tables
from factflow.facts import Fact
from factflow.models.base import Model
from factflow.progress import Progress, silent
from factflow.shape import EVERY_KIND

READS = ("facts",)
KINDS = EVERY_KIND
SPARE_TOKENS = 16  # past the target's length, to see how the sentence goes on

# Not every mark: C# is not C, nor -5 5. The escapes are curly quotes, dashes and the full-width stops.
OUTER = " .,;:!?\"'()[]*_«»…\u201c\u201d\u2018\u2019\u2013\u2014\u3002\uff01\uff1f"
LEADING = re.compile(rf"(?:(?!(?<!\.)\.\w)[{re.escape(OUTER)}])*")  # but for the point of .5 or .NET
LETTER = r"[^\W\u2e80-\U0010ffff]"  # of a script that puts spaces between words
# Austria-Hungary is not Austria, nor O'Brien O, but "Tamil-speaking" and "Sega's" do begin with Tamil and Sega.
WORD_GOES_ON = re.compile(rf"{LETTER}|[-'\u2019][A-Z]|[-/.,]\d|[+#]")
CLOSING = r"[\"')\]\u201d\u2019]*"
SENTENCE_ENDS = re.compile(rf"[{re.escape(OUTER)}]*$|{CLOSING}([.!?]+{CLOSING}(\[| (?![a-z]))|[\u3002\uff01\uff1f])")


def evaluate(model: Model, progress: Progress, facts: Mapping[int, Fact]) -> Tables:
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

    for record, text, targets in zip(records, replies(model, prompts, counts, progress), accepted, strict=True):
        verdicts = [judge(text, target) for target in targets]
        begins, whole = map(any, zip(*verdicts, strict=True)) if verdicts else (None, None)
        record |= {"text": text, "begins_with": begins, "first_sentence": whole}
    return {"answers": records}


def replies(model: Model, prompts: list[str], counts: list[int], progress: Progress = silent) -> list[str]:
    """The first line of each, within its count of tokens."""
    rows = list(map(model.tokens.prompt, prompts))
    added = model.predict(rows, counts, progress)
    return [model.tokens.continuation(*pair).partition("\n")[0].strip() for pair in zip(rows, added, strict=True)]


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
    if WORD_GOES_ON.match(rest) or (
        rest and unicodedata.category(rest[0]).startswith("M")
    ):  # a mark on its last letter
        return False, False
    return True, bool(SENTENCE_ENDS.match(rest))
