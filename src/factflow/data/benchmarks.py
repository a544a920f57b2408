"""JSON files of facts: CounterFact and ROME's known facts (Meng et al., 2022), and zsRE (Mitchell et al., 2022)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from factflow.data.dataset import Dataset, Selection, listed
from factflow.data.files import read_json
from factflow.data.knowedit import read_knowedit
from factflow.data.records import Id, Record, Text, convert_all
from factflow.data.references import topic_of
from factflow.data.unrelated import with_unrelated
from factflow.errors import FactflowError, choices
from factflow.facts import Fact, Probe, Request


class Answer(Record):
    text: Text = Field(alias="str")
    id: str = ""


class Rewrite(Record):
    prompt: Text
    subject: Text
    relation_id: str
    target_new: Answer
    target_true: Answer


class CounterFactRecord(Record):
    case_id: Id
    requested_rewrite: Rewrite
    paraphrase_prompts: list[Text]
    neighborhood_prompts: list[Text]
    generation_prompts: tuple[Text, ...] = ()


class ZsreRecord(Record):
    subject: Text
    src: Text
    rephrase: Text
    answers: list[Text] = Field(min_length=1)
    alt: str = ""
    loc: Text
    loc_ans: Text


class KnownRecord(Record):
    known_id: Id
    subject: Text
    prompt: Text
    attribute: Text


def read_benchmark(path: Path, selection: Selection) -> Dataset | None:
    """None if the file is in no benchmark's format."""
    records = read_json(path)
    first = records[0] if isinstance(records, list) and records and isinstance(records[0], dict) else {}
    readers = [
        ({"requested_rewrite"}, _counterfact),
        ({"src"}, _zsre),
        ({"known_id"}, _known),
        *(({"target_new", "subject", key}, read_knowedit) for key in ("portability", "locality", "case_id")),
    ]
    for keys, read in readers:
        if keys <= first.keys() and "target" not in first:
            dataset = read(path, records, selection)
            return replace(dataset, notices=dataset.notices + _contradictions(dataset.facts))
    return None


def _contradictions(facts: list[Fact]) -> list[str]:
    """A benchmark is run as published, so these are only reported."""
    latest: dict[str, Request] = {}
    lines = []
    for request in (fact.request for fact in facts):
        if (earlier := latest.get(request.question)) and earlier.target != request.target:
            lines.append(f"{earlier.origin} ({earlier.target!r}) and {request.origin} ({request.target!r})")
        latest[request.question] = request
    notice = "These give one prompt two targets. Both are edited and scored, so in a sequence one of them will fail:"
    return [notice + listed(lines)] if lines else []


def _counterfact(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["target"], path, "CounterFact")
    relations = set()

    def convert(_: int, record: CounterFactRecord) -> Fact | None:
        rewrite = record.requested_rewrite
        relations.add(rewrite.relation_id)
        if selection.relations is not None and rewrite.relation_id not in selection.relations:
            return None
        new, old = rewrite.target_new.text, rewrite.target_true.text
        request = Request.of(rewrite.prompt, new, rewrite.subject, f"case {record.case_id}")
        prompts = {
            "edit": [request.prompt],
            "paraphrase": record.paraphrase_prompts,
            "neighbor": record.neighborhood_prompts,
        }
        probes = (Probe(kind, prompt, new, old) for kind in prompts for prompt in prompts[kind])
        topic = topic_of(rewrite.relation_id, rewrite.target_new.id)
        return Fact(record.case_id, request, tuple(probes), record.generation_prompts, topic)

    facts = convert_all(path, records, CounterFactRecord, convert, selection.skip)
    for relation in selection.relations or []:
        if relations and relation not in relations:
            raise FactflowError(
                f"{path} has no record of the relation '{relation}'. {choices(relation, sorted(relations))}"
            )
    return Dataset(facts, "preference", "preference")


def _zsre(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["relations"], path, "zsRE")

    def convert(index: int, record: ZsreRecord) -> Fact | None:
        new, old = (record.alt, record.answers[0]) if selection.target == "alt" else (record.answers[0], None)
        if not new:
            return None
        request = Request.of(record.src, new, record.subject, f"record {index}")
        unrelated = Probe("neighbor", record.loc + "?", old=record.loc_ans)
        return Fact(
            index,
            request,
            (Probe("edit", request.prompt, new, old), Probe("paraphrase", record.rephrase, new, old), unrelated),
        )

    facts = convert_all(path, records, ZsreRecord, convert, selection.skip)
    empty = len(records[selection.skip :]) - len(facts)
    return Dataset(
        facts, "token_accuracy", "token_accuracy", [f"{empty} records with no 'alt' are left out."] if empty else []
    )


def _known(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "ROME's list of known facts")

    def convert(index: int, record: KnownRecord) -> Fact:
        request = Request.of(record.prompt, record.attribute, record.subject, f"record {index}")
        return Fact(record.known_id, request, (Probe("edit", request.prompt, request.target),))

    facts = convert_all(path, records, KnownRecord, convert, selection.skip)
    return Dataset(with_unrelated(facts), "exact_match", "agreement")
