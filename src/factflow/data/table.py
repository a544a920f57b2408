"""A user's own facts, from a table of prompts and targets."""

import unicodedata
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from factflow.data.columns import REPEATABLE, Column, column_of, unused
from factflow.data.dataset import Dataset, Selection, listed
from factflow.data.sheets import Sheet, text_of
from factflow.data.unrelated import with_unrelated
from factflow.errors import FactflowError
from factflow.facts import Fact, Probe, Request, last_content_word, plainly, replacements

MOST_CHARACTERS = 20_000  # in a cell
PROBLEMS_SHOWN = 1000
NO_ANSWER = "<|endoftext|>"  # what EasyEdit's files have for an old answer that is not known

Cells = dict[Column, list[str]]


def read_table(path: Path, sheet: Sheet, selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "a table")
    headings = [heading.strip() for heading in sheet.headings]
    ignored, columns = unused(path, headings), list(map(column_of, headings))
    notices = sheet.notices + [f"These columns are not used: {', '.join(ignored)}."] * bool(ignored)

    facts, problems = [], []
    rows = (row for row in sheet.rows if isinstance(row[1], ValueError) or any(map(_filled, row[1])))
    for index, (origin, row) in enumerate(rows):
        try:
            if index >= selection.skip:
                facts.append(_fact(index, origin, _cells(columns, row)))
        except ValueError as error:
            problems.append(f"{origin}: {error}.")
    problems += _both_kept_and_edited(facts)
    if problems:
        raise FactflowError(f"{path} has rows to mend:{listed(problems, PROBLEMS_SHOWN)}")

    requests = dict(enumerate(fact.request for fact in facts))
    if pairs := [(requests[later], requests[earlier]) for earlier, later in replacements(requests).items()]:
        lines = [f"{new.origin} ({new.target!r}) replaces {old.origin} ({old.target!r})" for new, old in pairs]
        notices.append(f"Where a prompt is repeated, the later row counts:{listed(lines)}")
    if unnamed := sum(not request.has_subject for request in requests.values()):
        notices.append(
            f"{unnamed} of {len(facts)} facts have no subject, so they are written at the prompt's last content word."
        )
    return Dataset(with_unrelated(_keyed_apart(facts)), "exact_match", "agreement", notices)


def _keyed_apart(facts: list[Fact]) -> list[Fact]:
    """A subject's token can hold one answer. Further facts about that subject are written as if they had none."""
    first: dict[str, str] = {}  # subject -> the prompt that is written there
    apart = []
    for fact in facts:
        request = fact.request
        if first.setdefault(plainly(request.subject), request.question) != request.question:
            request = replace(request, subject=request.prompt, subject_end=last_content_word(request.prompt))
        apart.append(replace(fact, request=request))
    return apart


def _filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def _cells(columns: list[Column | None], row: list[Any] | ValueError) -> Cells:
    if isinstance(row, ValueError):
        raise row
    if any(map(_filled, row[len(columns) :])):
        raise ValueError("it has more cells than the header. Put quotes around a cell that holds the separator")
    cells = {}
    for column, cell in zip(columns, row, strict=False):
        if column:
            several = isinstance(cell, list) and column.name in (*REPEATABLE, "old_target")
            try:
                cells[column] = [_cleaned(text_of(each)) for each in (cell if several else [cell])]
            except ValueError as error:
                raise ValueError(f"{column.name}: {error}") from error
    return cells


def _cleaned(text: str) -> str:
    """Pasted text brings no-break spaces and split accents. They look like what people type, but give other tokens."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"it has more than {MOST_CHARACTERS:,} characters. Shorten it, or look for an unclosed quote")
    text.encode()  # JSON can spell half of a character
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip(" \t\r\n\u200b\ufeff")


def _fact(index: int, origin: str, cells: Cells) -> Fact:
    def first(name: str) -> str:
        return next(iter(cells.get(Column(name), [])), "")

    def filled_in(prompt: str) -> str:
        return Request.of(prompt, request.target, first("subject")).prompt if "{}" in prompt else prompt

    request = Request.of(first("prompt"), first("target"), first("subject"), origin, revisable=True)
    old = None if first("old_target") in ("", NO_ANSWER) else first("old_target")
    probes = [Probe("edit", request.prompt, request.target, old)]
    for number in sorted({column.number for column in cells}):
        paraphrases, prompts, answers = (cells.get(Column(name, number), []) for name in REPEATABLE)
        probes += [Probe("paraphrase", filled_in(each), request.target, old) for each in paraphrases if each]
        for prompt, answer in zip_longest(prompts, answers):
            if answer and not prompt:
                raise ValueError(f"the keep_answer {answer!r} has no keep_prompt. Give the prompt, or remove it")
            if prompt:
                probes.append(Probe("keep", filled_in(prompt), old=answer or None))
    return Fact(index, request, tuple(probes))


def _both_kept_and_edited(facts: list[Fact]) -> list[str]:
    edited = {fact.request.question: fact.request for fact in facts}
    return [
        f"{fact.request.origin}: the keep_prompt {probe.prompt!r} is edited by {other.origin}. Remove one of the two."
        for fact in facts
        for probe in fact.probes
        if probe.kind == "keep"
        and (other := edited.get(plainly(probe.prompt)))
        and plainly(probe.old or "") != plainly(other.target)
    ]
