"""The JSON files of CounterFact (Meng et al., 2022) and of zsRE in MEND's format (Mitchell et al., 2022)."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from factflow.data.dataset import Dataset, Selection, listed
from factflow.data.files import read_text
from factflow.errors import FactflowError, choices, first_line
from factflow.facts import Fact, Probe, Request

Text = Annotated[str, StringConstraints(min_length=1)]


class Record(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)


class Answer(Record):
    text: Text = Field(alias="str")


class Rewrite(Record):
    prompt: Text
    subject: Text
    relation_id: str
    target_new: Answer
    target_true: Answer


class CounterFactRecord(Record):
    case_id: int
    requested_rewrite: Rewrite
    paraphrase_prompts: list[Text]
    neighborhood_prompts: list[Text]


class ZsreRecord(Record):
    subject: Text
    src: Text
    rephrase: Text
    answers: list[Text] = Field(min_length=1)
    alt: str = ""
    loc: Text
    loc_ans: Text


R = TypeVar("R", bound=Record)


def read_benchmark(path: Path, selection: Selection) -> Dataset:
    try:
        records = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FactflowError(f"{path} is not valid JSON: {first_line(error)}. Mend or replace the file.") from error
    first = records[0] if isinstance(records, list) and records and isinstance(records[0], dict) else {}
    if "requested_rewrite" in first:
        return _counterfact(path, records, selection)
    if "src" in first:
        return _zsre(path, records, selection)
    raise FactflowError(
        f"{path} is neither a list of CounterFact records (with 'requested_rewrite') nor of zsRE records (with 'src'). "
        "Give your own facts as a CSV file with the columns prompt and target."
    )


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
        return Fact(record.case_id, request, tuple(probes))

    facts = _convert_all(path, records, selection.skip, CounterFactRecord, convert)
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

    facts = _convert_all(path, records, selection.skip, ZsreRecord, convert)
    empty = len(records[selection.skip :]) - len(facts)
    return Dataset(
        facts, "token_accuracy", "token_accuracy", [f"{empty} records with no 'alt' are left out."] if empty else []
    )


def _convert_all(
    path: Path, records: list[Any], skip: int, shape: type[R], convert: Callable[[int, R], Fact | None]
) -> list[Fact]:
    facts, problems = [], []
    for index in range(skip, len(records)):
        try:
            if fact := convert(index, shape.model_validate(records[index])):
                facts.append(fact)
        except ValidationError as error:
            problems += [
                f"record {index}, {'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()
            ]
        except ValueError as error:
            problems.append(f"record {index}: {error}.")
    if problems:
        raise FactflowError(f"{path} has records to mend or remove (counted from 0):{listed(problems)}")
    return facts
