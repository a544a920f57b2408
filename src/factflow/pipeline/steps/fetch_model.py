"""Download the models that are not here yet, and hash their files."""

from factflow.pipeline.code import Code
from factflow.pipeline.planning.sources import Sources
from factflow.pipeline.steps.context import JobContext


def run(job: JobContext, names: list[str]) -> None:
    sources = Sources(job.results, Code())
    for name in names:
        sources.model(name)
