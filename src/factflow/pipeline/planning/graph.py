"""Every job that the config could call for, and those of them that must run."""

import hashlib
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from factflow.common.errors import visible
from factflow.pipeline.code import Code
from factflow.pipeline.job import Job
from factflow.pipeline.planning.sources import ModelFiles
from factflow.storage.store import OUTDATED, address

HOMES = {  # step -> where its output goes
    "fine_tune": "models/{}",
    "back_translation": "translations/{}.parquet",
    "alternatives": "alternatives/{}.parquet",
    "train": "trained/{}.safetensors",
    "corpus": "corpora/{}.safetensors",
    "covariance": "covariances/{}.safetensors",
    "null_space": "null_spaces/{}.safetensors",
    "edit": "segments/{}.safetensors",
    "evaluate": "records/{}",
    "edit_independently": "stretches/{}",
    "report": "stamps/{}",
}


class Step:
    """A step on one model, with the editor and evaluations that it runs. It names artifacts and makes their jobs."""

    def __init__(
        self, graph: "JobGraph", name: str, model: ModelFiles | None, *modules: str, held_bytes: int = 0
    ) -> None:
        self.graph, self.name, self.held_bytes = graph, name, held_bytes
        self.code = graph.code.hashes(f"factflow.pipeline.steps.{name}", *modules)
        self.checkpoint = model.checkpoint if model else None
        self.signatures = dict(model.signatures) if model else {}
        if model:
            graph.models[model.checkpoint.hash] = model

    def artifact(self, *ingredients: Any) -> str:
        """The ingredients must cover everything, besides the code and the model, that the content depends on."""
        return HOMES[self.name].format(address(self.code, self.checkpoint and self.checkpoint.identity, ingredients))

    def along(self, hashes: Sequence[str], start: int, ends: Iterable[int], *ingredients: Any) -> dict[int, str]:
        """For each of the ascending `ends`, the artifact of the facts from `start` up to it. `hashes` has all."""
        running, names = hashlib.sha256(self.artifact(start, *ingredients).encode()), {}
        for first, end in pairwise([start, *ends]):
            running.update("".join(hashes[first:end]).encode())
            names[end] = HOMES[self.name].format(running.hexdigest()[:16])
        return names

    def post(
        self, output: str, title: str, after: Iterable[str], joined_on: str | None = None, **arguments: Any
    ) -> str:
        job = Job(
            self.name,
            visible(title),  # Snakemake prints it
            [output],
            [*after, *(self.checkpoint.artifacts() if self.checkpoint else [])],
            arguments,
            self.code,
            self.signatures,
            self.checkpoint,
            self.held_bytes,
            joined_on,
        )
        self.graph.jobs.setdefault(output, job)
        return output


class JobGraph:
    def __init__(self, results: Path, code: Code) -> None:
        self.results, self.code = results, code
        self.jobs: dict[str, Job] = {}  # by output
        self.models: dict[str, ModelFiles] = {}  # those of the jobs, by their hashes
        folders = [Path(home).parent for home in HOMES.values()]
        self.stored = {f"{folder}/{path.name}" for folder in folders for path in (results / folder).glob("[!.]*")}

    def has(self, artifact: str) -> bool:
        """Whether it is stored, or posted already for another run."""
        return artifact in self.stored or artifact in self.jobs

    def awaited(self, *inputs: Iterable[str]) -> list[str]:
        """Those that a job makes. The others were prepared while planning."""
        return [artifact for artifacts in inputs for artifact in artifacts if artifact in self.jobs]

    def pending(self, wanted: Iterable[str], forced: Container[str]) -> list[Job]:
        """The jobs behind the wanted artifacts that are missing or outdated, or come of a forced rule."""
        stale = {f"{path.parent.name}/{path.name}" for path in (self.results / OUTDATED).glob("*/*")}
        for output, job in self.jobs.items():
            if job.rule in forced or not stale.isdisjoint(job.inputs):
                stale.add(output)
        missing = self.upstream(wanted, self.stored - stale)
        return _joined([job for output, job in self.jobs.items() if output in missing])

    def upstream(self, artifacts: Iterable[str], stops: Container[str] = ()) -> set[str]:
        """These and all that they are made from, short of the `stops`."""
        found: set[str] = set()
        waiting = list(artifacts)
        while waiting:
            artifact = waiting.pop()
            if artifact not in stops and artifact not in found:
                found.add(artifact)
                waiting += self.jobs[artifact].inputs if artifact in self.jobs else []
        return found


def _joined(jobs: list[Job]) -> list[Job]:
    """So that the model is loaded once for all the layers' covariances, and for all the evaluations of a checkpoint."""
    found: dict[str, Job] = {}
    for job in jobs:
        key = job.outputs[0]
        if job.joined_on and job.model:
            key = address(job.step, job.model.identity, job.arguments | {job.joined_on: None})
            if earlier := found.get(key):
                job = replace(
                    earlier,
                    outputs=earlier.outputs + job.outputs,
                    inputs=list(dict.fromkeys(earlier.inputs + job.inputs)),
                    code=earlier.code | job.code,
                    arguments=job.arguments
                    | {job.joined_on: earlier.arguments[job.joined_on] + job.arguments[job.joined_on]},
                )
        found[key] = job
    return list(found.values())
