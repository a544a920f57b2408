"""What the steps that train have in common."""

from dataclasses import asdict
from typing import Any

from safetensors.torch import load_file, save_file

from factflow.data.prepared import read_facts
from factflow.learning.loop import History, Learner, Schedule, Unfinished, train
from factflow.steps.task import Task
from factflow.store import publishing, read_header


def learn(task: Task, learner: Learner, facts: str, schedule: Schedule) -> dict[str, Any]:
    """Train, from wherever an earlier attempt stopped. Returns the history, for the output's header."""

    def keep(state: Unfinished) -> None:
        with publishing(task.results, task.unfinished) as draft:
            save_file(state[0], draft, task.metadata(training=asdict(state[1])))

    kept = None
    if (task.results / task.unfinished).exists():
        path = task.input(task.unfinished)
        kept = load_file(path), History(**read_header(path)["training"])
    return asdict(train(learner, list(read_facts(task.input(facts)).values()), schedule, task.progress, keep, kept))
