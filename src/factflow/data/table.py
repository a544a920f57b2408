"""A user's own facts, as a table of prompts and targets."""

import csv
import io
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from factflow.data.dataset import Dataset, Selection, listed
from factflow.data.files import read_text
from factflow.data.unrelated import with_unrelated
from factflow.errors import FactflowError, meant_for
from factflow.facts import Fact, Probe, Request

REQUIRED = ("prompt", "target")
COLUMNS = (*REQUIRED, "subject", "old_target", "paraphrase")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines; those above the header are a title


def read_table(path: Path, selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "a table")
    # Pasted text brings no-break spaces and split accents. They look like what people type, but give other tokens.
    lines = io.StringIO(unicodedata.normalize("NFC", read_text(path)).replace("\xa0", " ")).readlines()
    header_line, separator, header = _find_header(path, lines)
    notices = _check_header(path, header)

    latest: dict[str, Fact] = {}  # by prompt
    problems, replaced = [], []
    rows = enumerate(_rows(path, lines, header_line, separator))
    for index, (line, cells) in islice(rows, selection.skip, None):
        try:
            fact = _fact(index, f"line {line}", header, cells)
        except ValueError as error:
            problems.append(f"line {line}: {error}.")
            continue
        if earlier := latest.pop(fact.request.question, None):
            replaced.append(
                f"line {line} ({fact.request.target!r}) replaces {earlier.request.origin} ({earlier.request.target!r})"
            )
        latest[fact.request.question] = fact
    if problems:
        raise FactflowError(f"{path} has rows to mend:{listed(problems)}")

    facts = list(latest.values())
    if replaced:
        notices.append(f"Where a prompt is repeated, only the later row is edited:{listed(replaced)}")
    if unnamed := sum(fact.request.subject == fact.request.prompt for fact in facts):
        notices.append(
            f"{unnamed} of {len(facts)} facts have no subject, so they are written at the prompt's last token."
        )
    return Dataset(with_unrelated(facts), "exact_match", "agreement", notices)


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.casefold().replace("-", " ").split()) for cell in cells]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that some separator splits into the required names."""
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        for separator in SEPARATORS:
            header = _names(
                next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            )
            if all(name in header for name in REQUIRED):
                return number, separator, header
    first = next((line.strip()[:100] for line in lines if line.strip()), "")
    raise FactflowError(
        f"{path} has no header with the columns 'prompt' and 'target' in its first {HEADER_WITHIN} lines. It starts "
        f"{first!r}. Name the columns so; optional ones are {', '.join(COLUMNS[2:])}."
    )


def _check_header(path: Path, header: list[str]) -> list[str]:
    """Refuse a column that is repeated or looks misspelt. Returns a notice of any that are ignored."""
    if repeated := [name for name in COLUMNS if header.count(name) > 1]:
        raise FactflowError(f"{path} has two columns '{repeated[0]}'. Remove or rename one.")
    ignored = [name for name in header if name and name not in COLUMNS]
    for name in ignored:
        if meant := meant_for(name, [column for column in COLUMNS if column not in header]):
            raise FactflowError(
                f"{path} has a column '{name}'. Did you mean '{meant}'? Rename it to that, or to something else."
            )
    return [f"These columns are not used: {', '.join(ignored)}."] if ignored else []


def _rows(path: Path, lines: list[str], header_line: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on."""
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise FactflowError(
            f"{path}, line {line}: {error}. Put quotes around the whole cell, and double those inside it."
        ) from error


def _fact(index: int, origin: str, header: list[str], cells: list[str]) -> Fact:
    if any(cells[len(header) :]):
        raise ValueError("it has more cells than the header. Put quotes around a cell that holds the separator")
    row = dict.fromkeys(COLUMNS, "") | dict(zip(header, cells, strict=False))
    request = Request.of(row["prompt"], row["target"], row["subject"], origin)
    prompts = {"edit": request.prompt, "paraphrase": row["paraphrase"]}
    if "{}" in row["paraphrase"]:
        prompts["paraphrase"] = Request.of(row["paraphrase"], row["target"], row["subject"]).prompt
    old = row["old_target"] or None
    return Fact(
        index, request, tuple(Probe(kind, prompt, request.target, old) for kind, prompt in prompts.items() if prompt)
    )
