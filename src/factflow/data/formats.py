"""Choose the reader for a file of facts."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from factflow.data.benchmarks import read_benchmark
from factflow.data.dataset import Dataset, Selection
from factflow.data.files import format_of
from factflow.data.table import read_table
from factflow.errors import FactflowError
from factflow.facts import Fact

READERS: dict[str, Callable[[Path, Selection], Dataset]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
    ".json": read_benchmark,
}


def read_dataset(path: Path, selection: Selection) -> Dataset:
    suffix = format_of(path)
    if suffix not in READERS:
        raise FactflowError(f"{path} does not end in {', '.join(READERS)}, with or without .gz. Save it as CSV.")
    dataset = READERS[suffix](path, selection)
    if not dataset.facts:
        remedy = f" after the first {selection.skip:,}. Lower skip." if selection.skip else ". Add some."
        raise FactflowError(f"{path} holds no facts{remedy}")
    facts, most = dataset.facts, selection.generation_prompts
    if selection.prompt_suffix:
        facts = [_with_suffix(fact, selection.prompt_suffix) for fact in facts]
    if most:
        facts = [replace(fact, generation_prompts=fact.generation_prompts[:most]) for fact in facts]
    return replace(dataset, facts=facts)


def _with_suffix(fact: Fact, suffix: str) -> Fact:
    def longer(prompt: str) -> str:
        return f"{prompt} {suffix.strip()}"

    probes = tuple(
        replace(probe, prompt=longer(probe.prompt)) if probe.kind in ("edit", "paraphrase") else probe
        for probe in fact.probes
    )
    return replace(fact, request=replace(fact.request, prompt=longer(fact.request.prompt)), probes=probes)
