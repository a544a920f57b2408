"""Choose the reader for a file of facts."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from factflow.common.errors import FactflowError, quoted
from factflow.data import files
from factflow.data.benchmarks.catalogue import BENCHMARKS
from factflow.data.cases import Case, Probe, Request, opening_of, space_between
from factflow.data.dataset import Dataset, Selection, listed
from factflow.data.recognition import TABLE, format_of_header, format_of_records
from factflow.data.tables.as_records import records_of
from factflow.data.tables.delimited import delimited_sheet
from factflow.data.tables.reader import read_table
from factflow.data.tables.sheets import Sheet, json_sheet, read_parquet, sheet_of
from factflow.data.tables.workbook import read_workbook
from factflow.data.tasks import as_task


def _delimited(path: Path, text: str, selection: Selection) -> Dataset:
    sheet = delimited_sheet(path, text, lambda headings: bool(format_of_header(headings)))
    name = selection.format or format_of_header(sheet.headings) or TABLE
    if name == TABLE:
        return read_table(path, sheet, selection)
    dataset = _benchmark(name, path, records_of(path, sheet), selection)
    return replace(dataset, notices=sheet.notices + dataset.notices)


def _json(path: Path, text: str, selection: Selection) -> Dataset:
    files.check_values(path, text, ",[{")
    content = files.parse_json(path, text, files.json_decoder())
    records = content if isinstance(content, list) else [content]
    name = selection.format or format_of_records(".json", records[0] if content is records and records else None)
    if name == TABLE:
        return read_table(path, json_sheet(path, content), selection)
    return _benchmark(name, path, records, selection)


def _json_lines(path: Path, text: str, selection: Selection) -> Dataset:
    lines = files.json_lines(path, text)
    name = selection.format or format_of_records(".jsonl", next(iter(lines.values()), None))
    if name == TABLE:
        return read_table(path, sheet_of(path, lines), selection)
    return _benchmark(name, path, files.whole_records(path, lines), selection)


def _benchmark(name: str, path: Path, records: list[Any], selection: Selection) -> Dataset:
    files.check_size(path, len(records), files.MAX_FACTS, "records")
    dataset = BENCHMARKS[name].read(path, records, selection)
    return dataset if dataset.is_task else replace(dataset, notices=dataset.notices + _contradictions(dataset.facts))


def _contradictions(facts: list[Case]) -> list[str]:
    """A benchmark is run as published, so these are only reported."""
    latest: dict[str, Request] = {}
    lines = []
    for request in (request for fact in facts for request in fact.requests):
        if (earlier := latest.get(request.question)) and earlier.target != request.target:
            lines.append(
                " and ".join(f"{each.origin} ({quoted(opening_of(each.target))})" for each in (earlier, request))
            )
        latest[request.question] = request
    notice = "These give one prompt two targets. In a sequence that reaches both, one of them will fail:"
    return [notice + listed(lines)] if lines else []


TEXTS: dict[str, Callable[[Path, str, Selection], Dataset]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _delimited),
    ".json": _json,
    **dict.fromkeys([".jsonl", ".ndjson"], _json_lines),
}
BINARY: dict[str, Callable[[Path], Sheet]] = {".xlsx": read_workbook, ".parquet": read_parquet}


def _read(path: Path, selection: Selection) -> Dataset:
    suffix = files.ending_of(path)
    if selection.format in BENCHMARKS:
        is_csv = BENCHMARKS[selection.format].ENDING == ".csv"
        if TEXTS.get(suffix) not in ([_delimited] if is_csv else [_json, _json_lines]):
            raise FactflowError(
                f"{path} is no {'CSV' if is_csv else 'JSON'} file, so it cannot have the format {selection.format}. "
                "Remove format."
            )
    if suffix in BINARY:
        return read_table(path, BINARY[suffix](path), selection)
    if suffix not in TEXTS:
        raise FactflowError(f"{path} does not end in {', '.join([*TEXTS, *BINARY])}. Save it as one of those.")
    text, notices = files.read_saved_text(path)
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
    facts, most = dataset.facts[:: selection.every][: selection.first], selection.generation_prompts
    if selection.prompt_suffix:
        facts = [_with_suffix(fact, selection.prompt_suffix) for fact in facts]
    if most:
        facts = [replace(fact, generation_prompts=fact.generation_prompts[:most]) for fact in facts]
    if selection.neighbors:
        facts = [_with_first_neighbors(fact, selection.neighbors) for fact in facts]
    if selection.question_template or selection.reply_tokens:
        facts = _asked_otherwise(facts, selection)
    return replace(dataset, facts=facts)


def _asked_otherwise(facts: list[Case], selection: Selection) -> list[Case]:
    has_templates = any(probe.template for fact in facts for probe in fact.probes)

    def changed(probe: Probe) -> Probe:
        stays_bare = has_templates and not probe.template
        template = None if stays_bare else selection.question_template or probe.template
        return replace(probe, template=template, reply_tokens=selection.reply_tokens or probe.reply_tokens)

    return [replace(fact, probes=tuple(map(changed, fact.probes))) for fact in facts]


def _with_first_neighbors(fact: Case, most: int) -> Case:
    dropped = [
        number
        for kind in ("neighbor", "distractor")
        for number in [number for number, probe in enumerate(fact.probes) if probe.kind == kind][most:]
    ]
    return replace(fact, probes=tuple(probe for number, probe in enumerate(fact.probes) if number not in dropped))


def _with_suffix(fact: Case, suffix: str) -> Case:
    def longer(prompt: str) -> str:
        return prompt + space_between(prompt, suffix.strip()) + suffix.strip()

    probes = tuple(
        replace(probe, prompt=longer(probe.prompt)) if probe.kind in ("edit", "paraphrase") else probe
        for probe in fact.probes
    )
    first, *further = (
        replace(each, prompt=longer(each.prompt), subject=each.subject if each.has_subject else longer(each.prompt))
        for each in fact.requests
    )
    return replace(fact, request=first, further_requests=tuple(further), probes=probes)
