"""The last job: build the database, and leave a stamp that says it is current."""

from factflow.pipeline.steps.context import JobContext
from factflow.results.database import gather
from factflow.results.manifest import Entry, Manifest


def run(job: JobContext, experiments: dict[str, list[Entry]], runs: list[Manifest]) -> None:
    gather(job.results, experiments, runs)
    job.outputs[0].touch()
