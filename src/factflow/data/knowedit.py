"""The JSON files of KnowEdit (Zhang et al., 2024), and EasyEdit's flavour of CounterFact (Yao et al., 2023)."""

from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from factflow.data.dataset import Dataset, Selection
from factflow.data.records import Record, Text, convert_all
from factflow.facts import Fact, Probe, Request

Answers = str | list[str | list[str]] | None  # one answer, several, or several with the aliases of each


class Test(Record):
    prompt: Text
    ground_truth: Answers


class KnowEditRecord(Record):
    case_id: int | None = None
    subject: Text
    prompt: Text
    target_new: Text
    ground_truth: Answers = None
    rephrase: str | list[str] | None = Field(None, validation_alias=AliasChoices("rephrase", "rephrase_prompt"))
    portability: dict[str, list[Test]] | None = None
    locality: dict[str, list[Test]] | None = None
    locality_prompt: str | None = None
    locality_ground_truth: Answers = None


def read_knowedit(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "in KnowEdit's or EasyEdit's format")
    facts = convert_all(path, records, KnowEditRecord, _fact, selection.skip)
    return Dataset(facts, "token_accuracy", "agreement")


def _fact(index: int, record: KnowEditRecord) -> Fact:
    request = Request.of(record.prompt, record.target_new, record.subject, f"record {index}")
    old = next(iter(_texts(record.ground_truth)), None)
    probes = [Probe("edit", request.prompt, request.target, old)]
    probes += [Probe("paraphrase", prompt, request.target, old) for prompt in _texts(record.rephrase)]

    def add(kind: str, role: str, category: str | None, prompt: str, given: Answers) -> None:
        if not (answers := _texts(given)):
            raise ValueError(f"the {kind} prompt {prompt!r} has no answer")
        probes.append(Probe(kind, prompt, **{role: answers[0]}, aliases=answers[1:], category=category))

    for kind, role, groups in (("portability", "new", record.portability), ("locality", "old", record.locality)):
        for category, tests in (groups or {}).items():
            for test in tests:
                add(kind, role, category, test.prompt, test.ground_truth)
    if record.locality_prompt:
        add("locality", "old", None, record.locality_prompt, record.locality_ground_truth)
    return Fact(index if record.case_id is None else record.case_id, request, tuple(probes))


def _texts(given: Any) -> tuple[str, ...]:
    """Every distinct text in it, in order, however it is nested."""
    if isinstance(given, list):
        return tuple(dict.fromkeys(text for each in given for text in _texts(each)))
    return (given,) if given else ()
