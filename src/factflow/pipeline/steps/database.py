"""Store the runs that have finished, and build the database from all there are."""

from factflow.pipeline.steps.context import JobContext
from factflow.results.database import build
from factflow.results.manifest import Entry, Manifest


def run(job: JobContext, experiments: dict[str, list[Entry]], runs: list[Manifest]) -> None:
    build(job.results, experiments, runs)
