"""Choose the reader for a file of facts."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from factflow.common.errors import FactflowError
from factflow.data.benchmarks import read_benchmark
from factflow.data.cases import Fact, space_between
from factflow.data.dataset import Dataset, Selection
from factflow.data.files import check_values, format_of, json_decoder, json_lines, parse_json, read_saved_text
from factflow.data.tables.delimited import delimited_sheet
from factflow.data.tables.reader import read_table
from factflow.data.tables.sheets import Sheet, json_sheet, read_parquet, sheet_of
from factflow.data.tables.workbook import read_workbook
from factflow.data.tasks import as_task, read_task


def _delimited(path: Path, text: str, selection: Selection) -> Dataset:
    return read_table(path, delimited_sheet(path, text), selection)


def _json(path: Path, text: str, selection: Selection) -> Dataset:
    check_values(path, text, ",[{")
    content = parse_json(path, text, json_decoder())
    return read_benchmark(path, content, selection) or read_table(path, json_sheet(path, content), selection)


def _json_lines(path: Path, text: str, selection: Selection) -> Dataset:
    lines = json_lines(path, text)
    return read_task(path, lines, selection) or read_table(path, sheet_of(path, lines), selection)


TEXTS: dict[str, Callable[[Path, str, Selection], Dataset]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _delimited),
    ".json": _json,
    **dict.fromkeys([".jsonl", ".ndjson"], _json_lines),
}
BINARY: dict[str, Callable[[Path], Sheet]] = {".xlsx": read_workbook, ".parquet": read_parquet}


def _read(path: Path, selection: Selection) -> Dataset:
    if (suffix := format_of(path)) in BINARY:
        return read_table(path, BINARY[suffix](path), selection)
    if suffix not in TEXTS:
        raise FactflowError(f"{path} does not end in {', '.join([*TEXTS, *BINARY])}. Save it as one of those.")
    text, notices = read_saved_text(path)
    dataset = TEXTS[suffix](path, text, selection)
    return replace(dataset, notices=notices + dataset.notices)


def read_dataset(path: Path, selection: Selection) -> Dataset:
    if selection.target == "alternative":
        dataset = as_task(_read(path, replace(selection, target=None)))
    else:
        dataset = _read(path, selection)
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
    dropped = [
        number
        for kind in ("neighbor", "distractor")
        for number in [number for number, probe in enumerate(fact.probes) if probe.kind == kind][most:]
    ]
    return replace(fact, probes=tuple(probe for number, probe in enumerate(fact.probes) if number not in dropped))


def _with_suffix(fact: Fact, suffix: str) -> Fact:
    def longer(prompt: str) -> str:
        return prompt + space_between(prompt, suffix.strip()) + suffix.strip()

    probes = tuple(
        replace(probe, prompt=longer(probe.prompt)) if probe.kind in ("edit", "paraphrase") else probe
        for probe in fact.probes
    )
    request, prompt = fact.request, longer(fact.request.prompt)
    request = replace(request, prompt=prompt, subject=request.subject if request.has_subject else prompt)
    return replace(fact, request=request, probes=probes)
