"""FEVER (Thorne et al., 2018), as a task: claims with their right labels."""

from pathlib import Path
from typing import Any

from factflow.data.cases import Case, Probe, Request, plainly
from factflow.data.dataset import Dataset, Selection
from factflow.data.records import Record, Text, convert_all
from factflow.data.tasks import MEASURES, as_task

ENDING = ".jsonl"
UNDECIDED = "NOT ENOUGH INFO"


class Claim(Record):
    claim: Text
    label: Text


def recognises(record: dict[str, Any]) -> bool:
    return "claim" in record


def read(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "a task's file")
    facts, notices = convert_all(path, records, Claim, _case, selection.skip)
    if undecided := len(records[selection.skip :]) - len(facts):
        notices.append(f"{undecided} claims labelled {UNDECIDED} are left out.")
    return as_task(Dataset(facts, *MEASURES, notices))


def _case(index: int, record: Claim) -> Case | None:
    label = plainly(record.label).upper()
    if label == UNDECIDED:
        return None
    request = Request.of(record.claim, label, origin=f"record {index}")
    return Case(index, request, (Probe("edit", request.prompt, request.target),))
