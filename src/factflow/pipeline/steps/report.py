"""The last job: write the report, and leave a stamp that says that it and the database are current."""

from factflow.pipeline.steps.context import JobContext
from factflow.results.report import write_report


def run(job: JobContext, experiments: list[str]) -> None:
    write_report(job.results, experiments)
    with job.output() as stamp:
        stamp.touch()
