"""What the Snakefile calls: the plan in Snakemake's terms, and the start and end of a run."""

import os
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import duckdb
import psutil
from pydantic import TypeAdapter

from factflow.common.errors import FactflowError, say, visible
from factflow.pipeline.config import RESULTS_VARIABLE, Config, read_config, results_folder
from factflow.pipeline.job import Job
from factflow.pipeline.lengths import check_jobs
from factflow.pipeline.planning.graph import HOMES
from factflow.pipeline.planning.plan import Plan, make_plan
from factflow.pipeline.steps.__main__ import failure_in
from factflow.results.database import gather
from factflow.results.manifest import stored_experiments
from factflow.results.succession import earlier_name
from factflow.results.summary import leaderboard
from factflow.storage.locks import take_over
from factflow.storage.ownership import PLAN, check_results_folder
from factflow.storage.store import DATABASE, REPORT, atomically, write_json

RETRY_MEMORY = 1.5


class Workflow:
    """Snakemake is shown only what is missing, so its rerun triggers never apply. Addresses do that work."""

    def __init__(self, config: Mapping[str, Any], main: bool = True, dry: bool = False) -> None:
        """A cluster job starts a Snakemake of its own, which is not `main` and takes the plan as it was made."""
        if results := os.environ.get(RESULTS_VARIABLE):
            config = {**config, "results": results}
        try:
            self.plan = _planned(read_config(config), dry) if main else _stored_plan(results_folder(config))
        except (FactflowError, OSError) as error:
            sys.exit(visible(f"Error: {error}", kept="\n"))
        self.results = self.plan.results
        self._jobs = {job.name: job for job in self.plan.jobs}
        self._missing = {output for job in self.plan.jobs for output in job.outputs}

    def targets(self) -> list[str]:
        """All in order, and not the last alone: Snakemake recurses down a chain, and gives up at about 480 links."""
        return [path for job in self.plan.jobs for path in self.outputs(job)] or [str(self.results / DATABASE)]

    def jobs(self, *steps: str) -> list[Job]:
        return [job for job in self.plan.jobs if job.step in steps]

    def outputs(self, job: Job) -> list[str]:
        return [str(self.results / output) for output in job.outputs]

    def inputs(self, job: Job) -> list[str]:
        return [str(self.results / artifact) for artifact in job.inputs if artifact in self._missing]

    def title(self, job: Job) -> str:
        return job.title

    def limits(self) -> dict[str, int]:
        """What this machine has. Snakemake limits no resource unless it is told how much there is."""
        return {"mem_mb": psutil.virtual_memory().total // 2**20} | ({"gpu": self.plan.gpus} if self.plan.gpus else {})

    def needs(self, resource: str) -> Callable[[Any], int]:
        return self.of_job(lambda job: getattr(job.resources, resource))

    def memory(self, name: str | None = None) -> Callable[[Any, int], int]:
        """Of the job of this name, or else of the rule's wildcard. Each retry asks for more."""
        return lambda wildcards, attempt: round(
            self._jobs[name or wildcards.job].resources.mem_mb * RETRY_MEMORY ** (attempt - 1)
        )

    def command(self, job: Job) -> str:
        # -P keeps the user's folder off the module path, where a statistics.py or a datasets/ would shadow ours.
        arguments = [str(self.results), self.plan.device, self.log(job.name, ".json")]
        return shlex.join([sys.executable, "-P", "-m", "factflow.pipeline.steps", *arguments])

    def of_job(self, ask: Callable[[Job], Any]) -> Callable[[Any], Any]:
        """As a function of a rule's wildcards."""
        return lambda wildcards: ask(self._jobs[wildcards.job])

    def output(self, step: str) -> str:
        return str(self.results / HOMES[step].format("{job}"))

    def log(self, name: str = "{job}", suffix: str = ".log") -> str:
        return str(self.results / "logs" / f"{name}{suffix}")

    def _salvage(self) -> bool:
        """After a failure, the runs that did finish still go into the database."""
        try:
            gather(self.results, self.plan.experiments, self.plan.runs)
        except (FactflowError, OSError, duckdb.Error) as error:
            say(f"Error: the database was not updated: {error}", aside=True)
            return False
        return True

    def finish(self) -> None:
        """Print the leaderboard, then each cause of failure once."""
        started = any(Path(self.log(job.name)).exists() for job in self.plan.jobs)
        current = Path(self.targets()[-1]).exists() or (started and self._salvage())  # and no earlier definition
        try:
            if current:
                self._sum_up()
        except FactflowError as error:
            say(f"Error: {error}", aside=True)
        failures: dict[str, list[Job]] = {}
        for job in self.plan.jobs:
            if cause := failure_in(Path(self.log(job.name))):
                failures.setdefault(cause, []).append(job)
        for cause, (job, *others) in failures.items():
            more = f", and {len(others)} more" if others else ""
            say(f"\nError: {cause}\n  Job: {job.title}{more}\n  Log: {self.log(job.name)}", aside=True)

    def _sum_up(self) -> None:
        stored, planned = stored_experiments(self.results), self.plan.experiments
        names = [*planned, *map(earlier_name, planned)]
        if text := leaderboard(self.results, names):
            say(f"\n{text}\n\nSee {self.results / REPORT}, or query {self.results / DATABASE}")
        for name, entries in planned.items():
            if kept := dict.fromkeys(entry.editor for entry in stored.get(name, []) if entry not in entries):
                say(f"\nThe rerun of {name} did not finish. These rows are still the earlier runs: {', '.join(kept)}.")


def _planned(config: Config, dry: bool) -> Plan:
    check_results_folder(config.folder)
    if not dry:
        take_over(config.folder)  # until this process ends
    plan = make_plan(config)
    for notice in plan.notices:
        say(f"Note: {notice}")
    check_jobs(plan.results, plan.jobs)
    if plan.jobs and not dry:
        for job in plan.jobs:
            write_json(plan.results / "logs" / f"{job.name}.json", asdict(job))
            (plan.results / "logs" / f"{job.name}.log").unlink(missing_ok=True)
        with atomically(plan.results / PLAN) as draft:
            draft.write_bytes(TypeAdapter(Plan).dump_json(plan))
    return plan


def _stored_plan(results: Path) -> Plan:
    return TypeAdapter(Plan).validate_json((results / PLAN).read_bytes())
