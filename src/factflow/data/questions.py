"""The tasks of `abilities`: five from GLUE (Wang et al., 2018) and MMLU (Hendrycks et al., 2021), asked zero-shot."""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from string import Formatter
from typing import Annotated, Any

import polars as pl
from pydantic import Field, create_model

from factflow.common.errors import FactflowError, first_line, quoted
from factflow.data.cases import Question
from factflow.data.files import ending_of, json_lines, read_text, whole_records
from factflow.data.records import Record, Text, convert_all
from factflow.storage.store import metadata

GLUE = "nyu-mll/glue"


@dataclass(frozen=True)
class Task:
    hub: tuple[str, str, str]  # repository, config and split
    template: str
    labels: dict[str, str]  # in the order of their numbers: a label's name -> what the model would say
    label_key: str = "label"


TASKS = {
    "sst2": Task(
        (GLUE, "sst2", "validation"),
        "Film review: {sentence}\nIs the review positive or negative?\nAnswer:",
        {"negative": "negative", "positive": "positive"},
    ),
    "mrpc": Task(
        (GLUE, "mrpc", "validation"),
        "First: {sentence1}\nSecond: {sentence2}\nDo the two say the same, yes or no?\nAnswer:",
        {"not_equivalent": "no", "equivalent": "yes"},
    ),
    "cola": Task(
        (GLUE, "cola", "validation"),
        "Sentence: {sentence}\nIs the sentence grammatical, yes or no?\nAnswer:",
        {"unacceptable": "no", "acceptable": "yes"},
    ),
    "rte": Task(
        (GLUE, "rte", "validation"),
        "Text: {sentence1}\nClaim: {sentence2}\nDoes the claim follow from the text, yes or no?\nAnswer:",
        {"entailment": "yes", "not_entailment": "no"},
    ),
    "nli": Task(
        (GLUE, "mnli", "validation_matched"),
        "Text: {premise}\nClaim: {hypothesis}\nGiven the text, is the claim true, false or uncertain?\nAnswer:",
        {"entailment": "true", "neutral": "uncertain", "contradiction": "false"},
    ),
    "mmlu": Task(
        ("cais/mmlu", "all", "test"),
        "{question}\nA. {choices[0]}\nB. {choices[1]}\nC. {choices[2]}\nD. {choices[3]}\nAnswer:",
        {"a": "A", "b": "B", "c": "C", "d": "D"},
        label_key="answer",
    ),
}


def prepare_questions(name: str, path: Path | None, items: int, output: Path) -> None:
    """A seeded sample of the task's file or, with no file, of its split on the hub."""
    task = TASKS[name]
    keys = [key for _, key, _, _ in Formatter().parse(task.template) if key]
    four = Annotated[list[str], Field(min_length=4, max_length=4)]
    fields: dict[str, Any] = {key.partition("[")[0]: four if "[" in key else Text for key in [*keys, task.label_key]}

    def convert(index: int, record: Record) -> Question:
        label, names = getattr(record, task.label_key).casefold().removesuffix(".0"), list(task.labels)
        numbers = {key: number for number, name in enumerate(names) for key in (name, str(number))}
        if label not in numbers:
            raise ValueError(f"the {task.label_key} {quoted(label)} is none of {', '.join(numbers)}")
        prompt = task.template.format(**dict(record))
        return Question(name, index, prompt, list(task.labels.values()), numbers[label])

    source = f"{path or task.hub[0]}, read as {name},"
    records = _from_file(path) if path else _from_hub(name)
    questions, notices = convert_all(source, records, create_model("Item", __base__=Record, **fields), convert)
    if not questions:
        raise FactflowError(f"{source} holds no questions. Name another file.")
    random.Random(0).shuffle(questions)  # files are often sorted by subject or label
    rows = [vars(replace(question, item=item)) for item, question in enumerate(questions[:items])]
    pl.DataFrame(rows).write_parquet(output, metadata=metadata(notices=notices if path else []))


def read_questions(*paths: Path) -> list[Question]:
    return [Question(**row) for path in paths for row in pl.read_parquet(path, glob=False).iter_rows(named=True)]


def _from_file(path: Path) -> list[Any]:
    if ending_of(path) == ".parquet":
        try:
            return pl.read_parquet(path, glob=False).to_dicts()
        except pl.exceptions.PolarsError as error:
            raise FactflowError(f"cannot read {path}: {first_line(error)}. Replace the file.") from error
    if ending_of(path) != ".jsonl":
        raise FactflowError(f"{path} does not end in .jsonl, .jsonl.gz or .parquet. Save it in one of those formats.")
    return whole_records(path, json_lines(path, read_text(path)))


def _from_hub(name: str) -> list[Any]:
    from datasets import load_dataset  # takes seconds to import

    repository, config, split = TASKS[name].hub
    try:
        return load_dataset(repository, config, split=split).to_list()
    except Exception as error:  # the hub, HTTP and Parquet libraries share no base class
        raise FactflowError(
            f"cannot fetch {name} from {repository} on the Hugging Face hub: {first_line(error)}. "
            f"Name a file of it, with `abilities: {{tasks: [{{name: {name}, path: FILE}}]}}`."
        ) from error
