"""A user's folder with a tiny model, in which tests run the real workflow."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import asdict, dataclass
from pathlib import Path
from unittest.mock import patch

import duckdb
import tiny
import yaml
from typer.testing import CliRunner

from factflow.cli import app
from factflow.common.progress import silent
from factflow.export.stored_run import StoredRun
from factflow.pipeline.code import Code
from factflow.pipeline.config import read_config
from factflow.pipeline.planning.plan import make_plan
from factflow.pipeline.steps import __main__ as steps
from factflow.results.manifest import stored_runs

CHECKOUT = Path(__file__).parents[2]
SEARCH = {"layers": [0, 1], "steps": 5, "clamp": 4, "prefixes": 2}
MEMIT = {"name": "memit", "covariance_weight": 10, **SEARCH}
ALPHAEDIT = {"name": "alphaedit", "threshold": 0.3, "ridge": 1, **SEARCH}
DIPEDIT = ALPHAEDIT | {"name": "dipedit"}
EXPERIMENT = {
    "name": "tiny",
    "models": ["base"],
    "datasets": [{"name": "facts", "path": "facts.csv"}],
    "editors": [MEMIT, DIPEDIT],
    "batch_size": 3,
    "evaluations": ["recall"],
    "statistics": {"corpus": "corpus.txt", "tokens": 1024, "window": 32},
    "held_out": {"corpus": "corpus.txt", "tokens": 128},
}


def copy_checkout(folder):
    ignored = shutil.ignore_patterns("__pycache__")
    for name in ("src", "rules", "workflow", "profiles"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=ignored)
    for name in ("Snakefile", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def working(jobs):
    """Without those that only get ready, and the report, which always follows the database."""
    return [job for job in jobs if job["step"] not in ("prepare_facts", "fetch_model", "report")]


@dataclass
class Outcome:
    code: int
    output: str
    jobs: list[dict]  # those that were planned

    def steps(self):
        return sorted(job["step"] for job in self.jobs)

    def evaluated(self):
        measurements = (each for job in self.jobs for each in job["arguments"].get("measurements", []))
        return sorted(each["evaluation"].rpartition(".")[2] for each in measurements)

    def edited(self):
        """(editor's class, start, end) of each editing job."""
        jobs = [job["arguments"] for job in self.jobs if job["step"].startswith("edit")]
        return sorted((job["recipe"]["editor"].partition(":")[2], job["start"], job["end"]) for job in jobs)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results"
        self.environment = {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(folder / "cache")}
        self.program = [str(Path(sys.executable).with_name("factflow"))]

    @classmethod
    def new(cls, folder, facts=7, **model):
        project = cls(folder)
        tiny.save_model(folder / "base", **model)
        (folder / "corpus.txt").write_text(tiny.corpus())
        project.write_facts(tiny.ROWS[:facts])
        project.configure()
        return project

    def copy(self, folder):
        return Project(shutil.copytree(self.folder, folder, copy_function=shutil.copy))  # with new file times

    def write_facts(self, rows):
        with (self.folder / "facts.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("prompt", "target", "subject", "old_target", "paraphrase"), *rows])

    def configure(self, top=None, **changes):
        config = {"results": self.results.name, "precision": "float32", "experiments": [EXPERIMENT | changes]}
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config | (top or {})))

    def command(self, *arguments):
        return subprocess.run(
            [*self.program, *arguments],
            cwd=self.folder,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def call(self, *arguments, answer=None):
        """A command in this process. Returns its output, and raises what would be its error."""
        with chdir(self.folder):
            return CliRunner().invoke(app, list(map(str, arguments)), input=answer, catch_exceptions=False).stdout

    def run(self, *options, succeeds=True):
        shutil.rmtree(self.results / "logs", ignore_errors=True)
        done = self.command("run", "--cores", "1", *options)
        assert (done.returncode == 0) == succeeds, done.stdout
        assert "Traceback" not in done.stdout, done.stdout
        return Outcome(done.returncode, done.stdout, self.planned())

    def planned(self):
        return working([json.loads(path.read_text()) for path in (self.results / "logs").glob("*.json")])

    def run_here(self, jobs=None):
        """The same jobs in this process, which spares each its imports."""
        with chdir(self.folder):
            jobs, code = jobs or make_plan(read_config({})).jobs, Code()
            with patch.object(steps, "Code", lambda: code):  # which reads each module once
                for job in jobs:
                    steps.run(job, self.results, silent)
        return Outcome(0, "", working(map(asdict, jobs)))

    def dependencies(self):
        """A pair of rules for each job that waits for another: as Snakemake draws them, and as they were planned."""
        graph = self.command("run", "--dag").stdout
        rules = dict(re.findall(r'(\d+)\[label = "(\w+)', graph))
        edges = ((rules[before], rules[after]) for before, after in re.findall(r"(\d+) -> (\d+)", graph))
        with chdir(self.folder):
            jobs = make_plan(read_config({}), forced=set(rules.values())).jobs
        makers = {output: job for job in jobs for output in job.outputs}
        waits = {(makers[each].name, job.name): (makers[each].rule, job.rule) for job in jobs for each in job.inputs}
        drawn = [edge for edge in edges if edge[0] not in ("prepare_facts", "fetch_model", "report")]
        return sorted(drawn), sorted(waits.values())

    def sql(self, query, *parameters):
        with duckdb.connect(self.results / "results.duckdb", read_only=True) as database:
            return database.execute(query, parameters).fetchall()

    def records(self, editor, edits):
        return self.sql(
            "SELECT prompt, target, logprob FROM probes JOIN leaderboard USING (run_id, edits) "
            "WHERE editor = ? AND edits = ? ORDER BY position, probe, role",
            editor,
            edits,
        )

    def manifest(self, editor, experiment="%"):
        [(run_id,)] = self.sql(
            "SELECT run_id FROM experiments WHERE editor = ? AND experiment LIKE ?", editor, experiment
        )
        return next(run for run in stored_runs(self.results) if run.run_id == run_id)

    def edited_model(self, editor, edits, experiment="%"):
        with chdir(self.folder):
            opened = StoredRun.of(self.results, self.manifest(editor, experiment), edits, None, "auto")
        opened.apply()
        return opened.model


def same_weights(one, other):
    ours, theirs = one.network.state_dict(), other.network.state_dict()
    return all(ours[name].equal(theirs[name]) for name in ours)
