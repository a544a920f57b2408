"""JSON files of facts: which benchmark one is; CounterFact and ROME's known facts (Meng et al., 2022)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from factflow.common.errors import FactflowError, choices, quoted
from factflow.data import files
from factflow.data.cases import Fact, Probe, Request
from factflow.data.dataset import Dataset, Selection, listed
from factflow.data.files import check_size
from factflow.data.knowedit import read_knowedit
from factflow.data.records import Id, OneHop, Record, Text, convert_all
from factflow.data.references import topic_of
from factflow.data.unrelated import with_unrelated
from factflow.data.zsre import read_zsre


class Answer(Record):
    text: Text = Field(alias="str")
    id: str = ""


class Rewrite(Record):
    prompt: Text
    subject: Text
    relation_id: str
    target_new: Answer
    target_true: Answer


class OtherRelation(Record):
    question: Text
    object: Text


class CounterFactRecord(Record):
    case_id: Id
    requested_rewrite: Rewrite
    paraphrase_prompts: list[Text]
    neighborhood_prompts: list[Text]
    generation_prompts: tuple[Text, ...] = ()
    # What Yao et al. (2023) add:
    portability: OneHop | None = None
    alternative_subject: str | None = None
    unrelated_relation: OtherRelation | None = None
    distracting_neighborhood_prompts: tuple[Text, ...] = ()  # the neighbours, each after the new fact


class KnownRecord(Record):
    known_id: Id
    subject: Text
    prompt: Text
    attribute: Text


def read_benchmark(path: Path, records: Any, selection: Selection) -> Dataset | None:
    """None if the file is in no benchmark's format."""
    match records[0] if isinstance(records, list) and records else None:
        case {"target": _} | {"target_new": dict()} | {"locality": list()}:  # a table's, MEMIT's requests or QAEdit
            return None
        case {"requested_rewrite": list()}:
            raise _not_read(path, "MQuAKE", "each edit's prompt, subject and new target")
        case {"text": _, "labels": _, "concept": _}:
            raise _not_read(path, "KnowEdit's WikiBio", "text as prompt, labels as target and concept as subject")
        case {"requested_rewrite": _}:
            read = _counterfact
        case {"src": _}:
            read = read_zsre
        case {"known_id": _}:
            read = _known
        case {"target_new": _, "subject": _, **others} if others.keys() & {"portability", "locality", "case_id"}:
            read = read_knowedit
        case _:
            return None
    check_size(path, len(records), files.MAX_FACTS, "records")
    dataset = read(path, records, selection)
    return replace(dataset, notices=dataset.notices + _contradictions(dataset.facts))


def _not_read(path: Path, name: str, columns: str) -> FactflowError:
    return FactflowError(
        f"{path} is in the format of {name}, which factflow does not read yet. To edit its facts, write a table with "
        f"{columns}."
    )


def _contradictions(facts: list[Fact]) -> list[str]:
    """A benchmark is run as published, so these are only reported."""
    latest: dict[str, Request] = {}
    lines = []
    for request in (fact.request for fact in facts):
        if (earlier := latest.get(request.question)) and earlier.target != request.target:
            lines.append(" and ".join(f"{each.origin} ({quoted(each.target)})" for each in (earlier, request)))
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
        prompts: dict[str, Sequence[str]] = {
            "edit": [request.prompt],
            "paraphrase": record.paraphrase_prompts,
            "neighbor": record.neighborhood_prompts,
            "distractor": record.distracting_neighborhood_prompts,
        }
        probes = [Probe(kind, prompt, new, old) for kind in prompts for prompt in prompts[kind]]
        if record.portability:
            probes.append(record.portability.probe())
        if record.alternative_subject:
            prompt = request.prompt.replace(request.subject, record.alternative_subject)
            probes.append(Probe("portability", prompt, new, category="alternative_subject"))
        if other := record.unrelated_relation:
            probes.append(Probe("locality", other.question, old=other.object, category="unrelated_relation"))
        topic = topic_of(rewrite.relation_id, rewrite.target_new.id)
        return Fact(record.case_id, request, tuple(probes), record.generation_prompts, topic)

    facts, notices = convert_all(path, records, CounterFactRecord, convert, selection.skip)
    for relation in selection.relations or []:
        if relations and relation not in relations:
            raise FactflowError(
                f"{path} has no record of the relation '{relation}'. {choices(relation, sorted(relations))}"
            )
    return Dataset(facts, "preference", "preference", notices)


def _known(path: Path, records: list[Any], selection: Selection) -> Dataset:
    selection.refuse(["relations", "target"], path, "ROME's list of known facts")

    def convert(index: int, record: KnownRecord) -> Fact:
        request = Request.of(record.prompt, record.attribute, record.subject, f"record {index}")
        return Fact(record.known_id, request, (Probe("edit", request.prompt, request.target),))

    facts, notices = convert_all(path, records, KnownRecord, convert, selection.skip)
    return Dataset(with_unrelated(facts), "exact_match", "agreement", notices)
