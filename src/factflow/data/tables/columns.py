"""The columns of a table of facts, and the names that people give them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from factflow.common.errors import FactflowError, meant_for, quoted

COLUMNS = {  # each with other toolkits' names for it
    "prompt": ("prompts",),
    "target": ("target_new",),
    "subject": (),
    "old_target": ("ground_truth", "target_true"),
    "paraphrase": ("paraphrases", "rephrase", "rephrase_prompt", "rephrase_prompts"),
    "keep_prompt": ("locality_prompt",),
    "keep_answer": ("locality_ground_truth",),
    "other_prompt": (),
    "sibling_prompt": (),
    "wording": ("wordings",),
    "protect_prompt": (),
}
# These count only where no column has one of the names above, since a table may also have them for its own use.
EVERYDAY = {"question": "prompt", "answer": "target", "completion": "target", "response": "target"}
REQUIRED = ("prompt", "target")
NEAR_MISSES = {"other_prompt": "other_name", "sibling_prompt": "sibling"}  # prompts to keep, with their category
REPEATABLE = ("paraphrase", "keep_prompt", "keep_answer", *NEAR_MISSES, "wording", "protect_prompt")  # as wording_2
SPELLINGS = {name: column for column, others in COLUMNS.items() for name in (column, *others)}
BY_LETTERS = {spelling.replace("_", ""): name for spelling, name in SPELLINGS.items()}
CORRECTED = re.compile(r"(new|correct|right|fixed|updated)\w*(answer|completion|response|target)|answer(new|correct)")
MOST_COLUMNS = 1000


class Column(NamedTuple):
    name: str
    number: int = 1


def letters(heading: str) -> str:
    """Letter case, and whatever stands between the words, make no difference."""
    return re.sub(r"[\W_]+", "", heading[:100].casefold())


def columns_of(headings: Sequence[str]) -> list[Column | None]:
    plain = list(map(letters, headings))
    named = list(map(_named, plain))
    lacking = {word: Column(name) for word, name in EVERYDAY.items() if Column(name) not in named}
    return [column or lacking.get(word) for column, word in zip(named, plain, strict=True)]


def _named(plain: str) -> Column | None:
    stem = plain.rstrip("0123456789")
    name = BY_LETTERS.get(stem)
    return Column(name, int(plain[len(stem) :] or 1)) if name and (stem == plain or name in REPEATABLE) else None


def is_header(headings: Sequence[str]) -> bool:
    headings = headings[:MOST_COLUMNS]
    if not any(word in EVERYDAY or _named(word) for word in map(letters, headings)):  # every row is asked, so be quick
        return False
    return {Column(name) for name in REQUIRED} <= set(columns_of(headings))


def no_header(path: Path, where: str, found: str) -> FactflowError:
    optional = ", ".join(name for name in COLUMNS if name not in REQUIRED)
    return FactflowError(
        f"{path} has no header with the columns 'prompt' and 'target'{where}. It starts {quoted(found[:100])}. "
        f"Name the columns so, or 'question' and 'answer'; optional ones are {optional}."
    )


def unused(path: Path, headings: Sequence[str]) -> list[str]:
    """The headings that name no column. Refuses one that is repeated, looks misspelt or may be the real target."""
    seen: dict[Column, str] = {}
    others = []
    for heading, column in zip(headings, columns_of(headings), strict=True):
        if column and column in seen:
            raise FactflowError(
                f"{path} has two columns '{column.name}': '{seen[column]}' and '{heading}'. Remove or rename one."
            )
        if column:
            seen[column] = heading
        elif heading:
            others.append(heading)
    named = {column for column, heading in seen.items() if letters(heading) not in EVERYDAY}
    absent = [spelling for spelling, name in SPELLINGS.items() if Column(name) not in named]
    for heading in others:
        if meant := meant_for(heading, absent):
            raise FactflowError(
                f"{path} has a column '{heading}'. Did you mean '{meant}'? Rename it to that, or to something else."
            )
        if Column("target") not in named and CORRECTED.search(letters(heading)):
            raise FactflowError(
                f"{path} has the columns '{seen[Column('target')]}' and '{heading}'. "
                "Rename the one that the model should say to 'target'."
            )
    return others
