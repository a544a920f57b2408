"""The facts that GPT-2 XL knows, as distributed with ROME (Meng et al., 2022)."""

from pathlib import Path
from typing import Any

from factflow.data.cases import Case, Probe, Request
from factflow.data.dataset import Dataset, Selection
from factflow.data.records import Id, Record, Text, convert_all
from factflow.data.unrelated import with_unrelated

ENDING = ".json"


class KnownRecord(Record):
    known_id: Id
    subject: Text
    prompt: Text
    attribute: Text


def recognises(record: dict[str, Any]) -> bool:
    return "known_id" in record


def read(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "ROME's list of known facts")

    def convert(index: int, record: KnownRecord) -> Case:
        request = Request.of(record.prompt, record.attribute, record.subject, f"record {index}")
        return Case(record.known_id, request, (Probe("edit", request.prompt, request.target),))

    facts, notices = convert_all(path, records, KnownRecord, convert, selection.skip)
    return Dataset(with_unrelated(facts), "exact_match", "agreement", notices)
