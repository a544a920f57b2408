"""Download, check and store the facts and whatever else the evaluations read."""

from factflow.pipeline.code import Code
from factflow.pipeline.config import Experiment, TrainingEntry
from factflow.pipeline.planning.preparation import prepare_data
from factflow.pipeline.planning.sources import Sources
from factflow.pipeline.steps.context import JobContext


def run(job: JobContext, experiments: list[Experiment], training: list[TrainingEntry], anew: bool) -> None:
    sources = Sources(job.results, Code(), anew=anew)
    for experiment in experiments:
        for entry in experiment.datasets:
            prepare_data(sources, experiment, entry)
    for entry in training:
        sources.facts(entry)
