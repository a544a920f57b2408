"""KILT (Petroni et al., 2021), with or without De Cao et al.'s (2021) keys, as a task: inputs and right answers."""

from pathlib import Path
from typing import Any

from pydantic import Field

from factflow.data.cases import Case, Probe, Request
from factflow.data.dataset import Dataset, Selection
from factflow.data.records import Record, Text, convert_all
from factflow.data.tasks import MEASURES, as_task

ENDING = ".jsonl"


class Output(Record):
    answer: str = ""  # some give only a source


class KiltRecord(Record):
    input: Text
    output: list[Output] = Field(min_length=1)
    alternatives: tuple[str, ...] = ()
    rephrases: tuple[str, ...] = ()
    filtered_rephrases: tuple[str, ...] | None = None


def recognises(record: dict[str, Any]) -> bool:
    return record.keys() >= {"input", "output"}


def read(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "a task's file")
    facts, notices = convert_all(path, records, KiltRecord, _case, selection.skip)
    return as_task(Dataset(facts, *MEASURES, notices))


def _case(index: int, record: KiltRecord) -> Case:
    answer, *aliases = list(dict.fromkeys(each.answer for each in record.output if each.answer)) or [""]
    request = Request.of(record.input, answer, origin=f"record {index}")
    rephrases = record.rephrases if record.filtered_rephrases is None else record.filtered_rephrases
    probes = (
        Probe("edit", request.prompt, answer, aliases=tuple(aliases)),
        *(Probe("paraphrase", prompt, answer) for prompt in rephrases if prompt),
        *(Probe("alternative", request.prompt, other) for other in record.alternatives if other),
    )
    return Case(index, request, probes)
