"""JSON Lines files of a task's inputs and right answers.

They are FEVER's (Thorne et al., 2018), or KILT's (Petroni et al., 2021) with or without De Cao et al.'s (2021) keys.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from factflow.data.cases import Fact, Probe, Request, plainly
from factflow.data.dataset import Dataset, Selection, not_used
from factflow.data.files import whole_records
from factflow.data.records import Record, Text, convert_all
from factflow.data.tables.columns import EVERYDAY, is_header, letters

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


def read_task(path: Path, lines: dict[str, Any], selection: Selection) -> Dataset | None:
    """None if the file is in neither format."""
    first = next(iter(lines.values()), None)
    keys = set(first) if isinstance(first, dict) else set()
    if ("claim" not in keys and not {"input", "output"} <= keys) or _is_table(keys):
        return None
    selection.refuse(["relations", "target"], path, "a task's file")
    records = whole_records(path, lines)
    if "claim" not in keys:
        facts, notices = convert_all(path, records, KiltRecord, _kilt, selection.skip)
    else:
        facts, notices = convert_all(path, records, Claim, _claim, selection.skip)
        if undecided := len(records[selection.skip :]) - len(facts):
            notices.append(f"{undecided} claims labelled {UNDECIDED} are left out.")
    return as_task(Dataset(facts, *MEASURES, notices))


def _is_table(keys: set[str]) -> bool:
    return is_header([key for key in keys if letters(key) not in EVERYDAY])


def as_task(dataset: Dataset) -> Dataset:
    """Each target is now taken for the right answer, and is not what will be written. Other probes have no use."""
    kinds = ("edit", "paraphrase", "alternative")
    others = {probe.kind for fact in dataset.facts for probe in fact.probes} - {*kinds, "unrelated"}
    facts = [replace(fact, probes=tuple(each for each in fact.probes if each.kind in kinds)) for fact in dataset.facts]
    return Dataset(facts, *MEASURES, dataset.notices + not_used("kinds of probe", sorted(others)), is_task=True)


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
