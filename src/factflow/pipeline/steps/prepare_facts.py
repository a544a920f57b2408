"""Download, check and store the facts and whatever else the evaluations read."""

from pathlib import Path

from factflow.pipeline.code import Code
from factflow.pipeline.config import DatasetEntry, TaskEntry
from factflow.pipeline.planning.sources import Sources
from factflow.pipeline.steps.context import JobContext


def run(
    job: JobContext,
    datasets: list[DatasetEntry],
    tasks: list[tuple[TaskEntry, int]],
    references: list[str],
    corpora: list[Path],
    anew: bool,
) -> None:
    sources = Sources(job.results, Code(), anew=anew)
    for entry in datasets:
        sources.facts(entry)
    for task, items in tasks:
        sources.questions(task, items)
    for folder in references:
        sources.references(folder)
    for corpus in corpora:
        sources.fingerprint(corpus)
