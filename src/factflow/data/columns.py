"""The columns of a table of facts, and the names that people give them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from factflow.errors import FactflowError, meant_for

COLUMNS = {  # each with EasyEdit's names for it
    "prompt": ("prompts",),
    "target": ("target_new",),
    "subject": (),
    "old_target": ("ground_truth",),
    "paraphrase": ("rephrase", "rephrase_prompt", "rephrase_prompts"),
    "keep_prompt": ("locality_prompt",),
    "keep_answer": ("locality_ground_truth",),
}
REQUIRED = ("prompt", "target")
REPEATABLE = ("paraphrase", "keep_prompt", "keep_answer")  # as paraphrase_2 and so on
SPELLINGS = {name: column for column, others in COLUMNS.items() for name in (column, *others)}


class Column(NamedTuple):
    name: str
    number: int = 1


def column_of(heading: str) -> Column | None:
    """Letter case, and whatever stands between the words, make no difference."""
    plain = re.sub(r"[\W_]", "", heading.casefold())
    for spelling, name in SPELLINGS.items():
        numbers = r"(\d{0,4})" if name in REPEATABLE else "()"
        if match := re.fullmatch(spelling.replace("_", "") + numbers, plain):
            return Column(name, int(match[1] or 1))
    return None


def is_header(headings: Sequence[str]) -> bool:
    return {Column(name) for name in REQUIRED} <= set(map(column_of, headings))


def no_header(path: Path, where: str, found: str) -> FactflowError:
    optional = ", ".join(name for name in COLUMNS if name not in REQUIRED)
    return FactflowError(
        f"{path} has no header with the columns 'prompt' and 'target'{where}. It starts {found[:100]!r}. "
        f"Name the columns so; optional ones are {optional}."
    )


def unused(path: Path, headings: Sequence[str]) -> list[str]:
    """The headings that name no column. Refuses one that is repeated or looks misspelt."""
    seen: dict[Column, str] = {}
    for heading in headings:
        if column := column_of(heading):
            if column in seen:
                raise FactflowError(
                    f"{path} has two columns '{column.name}': '{seen[column]}' and '{heading}'. Remove or rename one."
                )
            seen[column] = heading
    others = [heading for heading in headings if heading and not column_of(heading)]
    absent = [spelling for spelling, name in SPELLINGS.items() if Column(name) not in seen]
    for heading in others:
        if meant := meant_for(heading, absent):
            raise FactflowError(
                f"{path} has a column '{heading}'. Did you mean '{meant}'? Rename it to that, or to something else."
            )
    return others
