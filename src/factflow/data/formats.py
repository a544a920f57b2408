"""Choose the reader for a file of facts."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from factflow.data.benchmarks import read_benchmark
from factflow.data.dataset import Dataset, Selection
from factflow.data.files import format_of, read_json
from factflow.data.sheets import AS_TYPED, Sheet, json_sheet, read_delimited, read_json_lines, read_parquet
from factflow.data.table import read_table
from factflow.data.tasks import as_task, read_task
from factflow.data.workbook import read_workbook
from factflow.errors import FactflowError
from factflow.facts import Fact

READERS: dict[str, Callable[[Path], Sheet]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".xlsx": read_workbook,
    ".parquet": read_parquet,
    ".json": lambda path: json_sheet(path, read_json(path, **AS_TYPED)),  # parsed anew, with its numbers as text
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
}
PUBLISHED = {".json": read_benchmark, ".jsonl": read_task, ".ndjson": read_task}  # formats that are known by their keys


def read_dataset(path: Path, selection: Selection) -> Dataset:
    suffix = format_of(path)
    if suffix not in READERS:
        raise FactflowError(f"{path} does not end in {', '.join(READERS)}. Save it as one of those.")
    is_task = selection.target == "alternative"
    selection = replace(selection, target=None) if is_task else selection
    published = PUBLISHED[suffix](path, selection) if suffix in PUBLISHED else None
    dataset = published or read_table(path, READERS[suffix](path), selection)
    dataset = as_task(dataset) if is_task else dataset
    if not dataset.facts:
        remedy = f" after the first {selection.skip:,}. Lower skip." if selection.skip else ". Add some."
        raise FactflowError(f"{path} holds no facts{remedy}")
    facts, most = dataset.facts[: selection.first], selection.generation_prompts
    if selection.prompt_suffix:
        facts = [_with_suffix(fact, selection.prompt_suffix) for fact in facts]
    if most:
        facts = [replace(fact, generation_prompts=fact.generation_prompts[:most]) for fact in facts]
    if selection.neighbors:
        facts = [_with_first_neighbors(fact, selection.neighbors) for fact in facts]
    return replace(dataset, facts=facts)


def _with_first_neighbors(fact: Fact, most: int) -> Fact:
    dropped = [number for number, probe in enumerate(fact.probes) if probe.kind == "neighbor"][most:]
    return replace(fact, probes=tuple(probe for number, probe in enumerate(fact.probes) if number not in dropped))


def _with_suffix(fact: Fact, suffix: str) -> Fact:
    def longer(prompt: str) -> str:
        return f"{prompt} {suffix.strip()}"

    probes = tuple(
        replace(probe, prompt=longer(probe.prompt)) if probe.kind in ("edit", "paraphrase") else probe
        for probe in fact.probes
    )
    request, prompt = fact.request, longer(fact.request.prompt)
    request = replace(request, prompt=prompt, subject=request.subject if request.has_subject else prompt)
    return replace(fact, request=request, probes=probes)
