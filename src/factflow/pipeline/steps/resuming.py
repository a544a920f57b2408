"""What the steps that train have in common."""

from dataclasses import asdict
from typing import Any

from safetensors.torch import load_file, save_file

from factflow.data.prepared import read_facts
from factflow.pipeline.steps.context import JobContext
from factflow.storage.store import publishing, read_header
from factflow.training.loop import History, Learner, Schedule, Unfinished, train


def learn(job: JobContext, learner: Learner, facts: str, schedule: Schedule) -> dict[str, Any]:
    """Train, from wherever an earlier attempt stopped. Returns the history, for the output's header."""

    def keep(state: Unfinished) -> None:
        with publishing(job.results, job.unfinished) as draft:
            save_file(state[0], draft, job.metadata(training=asdict(state[1])))

    kept = None
    if (job.results / job.unfinished).exists():
        path = job.input(job.unfinished)
        kept = load_file(path), History(**read_header(path)["training"])
    return asdict(train(learner, list(read_facts(job.input(facts)).values()), schedule, job.progress, keep, kept))
