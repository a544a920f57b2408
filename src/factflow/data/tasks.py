"""JSON Lines files of a task's inputs and right answers.

They are FEVER's (Thorne et al., 2018), or KILT's (Petroni et al., 2021) with or without De Cao et al.'s (2021) keys.
"""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from factflow.data.columns import is_header
from factflow.data.dataset import Dataset, Selection
from factflow.data.files import json_lines, open_text
from factflow.data.records import Record, Text, convert_all
from factflow.facts import Fact, Probe, Request, plainly

UNDECIDED = "NOT ENOUGH INFO"
MEASURES = "exact_match", "full_agreement"


class Claim(Record):
    claim: Text
    label: Text


class Output(Record):
    answer: str = ""  # some give only a source


class KiltRecord(Record):
    input: Text
    output: list[Output] = Field(min_length=1)
    alternatives: tuple[str, ...] = ()
    rephrases: tuple[str, ...] = ()
    filtered_rephrases: tuple[str, ...] | None = None


def read_task(path: Path, selection: Selection) -> Dataset | None:
    """None if the file is in neither format."""
    first: Any = None
    with open_text(path) as lines, suppress(ValueError, RecursionError):
        first = json.loads(next(filter(str.strip, lines), ""))
    keys = set(first) if isinstance(first, dict) and not is_header(list(first)) else set()
    if "claim" not in keys and not {"input", "output"} <= keys:
        return None
    selection.refuse(["relations", "target"], path, "a task's file")
    records = json_lines(path)
    if "claim" not in keys:
        return as_task(Dataset(convert_all(path, records, KiltRecord, _kilt, selection.skip), *MEASURES))
    facts = convert_all(path, records, Claim, _claim, selection.skip)
    undecided = len(records[selection.skip :]) - len(facts)
    return as_task(
        Dataset(facts, *MEASURES, [f"{undecided} claims labelled {UNDECIDED} are left out."] * bool(undecided))
    )


def as_task(dataset: Dataset) -> Dataset:
    """Each target is now taken for the right answer, and is not what will be written. Other probes have no use."""
    kinds = ("edit", "paraphrase", "alternative")
    facts = [replace(fact, probes=tuple(each for each in fact.probes if each.kind in kinds)) for fact in dataset.facts]
    return Dataset(facts, *MEASURES, dataset.notices, is_task=True)


def _claim(index: int, record: Claim) -> Fact | None:
    label = plainly(record.label).upper()
    if label == UNDECIDED:
        return None
    request = Request.of(record.claim, label, origin=f"record {index}")
    return Fact(index, request, (Probe("edit", request.prompt, request.target),))


def _kilt(index: int, record: KiltRecord) -> Fact:
    answer, *aliases = list(dict.fromkeys(each.answer for each in record.output if each.answer)) or [""]
    request = Request.of(record.input, answer, origin=f"record {index}")
    rephrases = record.rephrases if record.filtered_rephrases is None else record.filtered_rephrases
    probes = (
        Probe("edit", request.prompt, answer, aliases=tuple(aliases)),
        *(Probe("paraphrase", prompt, answer) for prompt in rephrases if prompt),
        *(Probe("alternative", request.prompt, other) for other in record.alternatives if other),
    )
    return Fact(index, request, probes)
