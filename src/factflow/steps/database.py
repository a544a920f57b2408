"""The last job: build the database, and leave a stamp that says it is current."""

from factflow.results.database import gather
from factflow.results.manifest import Entry, Manifest
from factflow.steps.task import Task


def run(task: Task, experiments: dict[str, list[Entry]], runs: list[Manifest]) -> None:
    gather(task.results, experiments, runs)
    task.outputs[0].touch()
