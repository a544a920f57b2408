"""What a Snakemake user can read and steer, and what a run shows."""

import os
import pty
import re
import shutil
import signal
import subprocess
import time
from contextlib import chdir, suppress

import psutil
import pytest
from project import CHECKOUT, DIPEDIT, MEMIT, Project

from factflow.pipeline.config import read_config
from factflow.pipeline.job import Job
from factflow.pipeline.planning.plan import make_plan
from factflow.pipeline.warm_start import FORKS, WarmStart
from factflow.pipeline.workflow import JOB
from factflow.storage.store import checked

CHAIN = {"editors": [MEMIT, DIPEDIT], "edits": 6, "evaluate_at": [3, 6], "evaluations": ["recall", "perplexity"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """In two goes, of which the second has a terminal."""
    project = Project.new(tmp_path_factory.mktemp("finished"))
    project.configure(**CHAIN)
    project.first = project.run("--until", "null_space")
    project.after_first = {path.name for path in project.results.iterdir()}
    screen, terminal = pty.openpty()
    environment = os.environ | project.environment | {"TERM": "xterm", "COLUMNS": "120"}
    run = subprocess.Popen(
        [*project.program, "run"], cwd=project.folder, env=environment, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    project.screen = b""
    with suppress(OSError):  # how a terminal ends
        while text := os.read(screen, 4096):
            project.screen += text
    assert run.wait() == 0
    return project


@pytest.fixture
def fresh(tmp_path):
    project = Project.new(tmp_path)
    project.configure(**CHAIN)
    return project


def files_of(project, pattern):
    return {path.name: path.stat().st_mtime_ns for path in project.results.glob(pattern)}


def test_until_stops_at_a_rule_even_in_a_new_folder(finished):
    assert {"covariances", "null_spaces"} <= finished.after_first
    assert finished.after_first.isdisjoint(["segments", "records", "results.duckdb"])


def test_a_run_shows_its_stages_and_the_cache_and_none_of_snakemakes_log(finished):
    assert re.search(r"(?m)^Find null spaces +2 of 2 done$", finished.first.output)
    screen = finished.screen.decode()
    assert re.search("Find null spaces +2 from the cache", screen)
    assert re.search(r"━.*(edit facts|evaluate) ", screen)
    assert not re.search(r"\b[0-9a-f]{16}\b|jobid|Job stats", finished.first.output + screen)
    assert "━" not in finished.first.output


@pytest.mark.slow
def test_forcing_a_rule_replaces_its_artifacts_and_those_after_it(project):
    patterns = ("covariances/*", "segments/*", "records/*")
    before, scores = [files_of(project, pattern) for pattern in patterns], project.records("memit", 6)
    outcome = project.run("--forcerun", "edit", "--verbose")
    assert outcome.steps() == ["database", *["edit"] * 4, *["evaluate"] * 4]
    assert "Job stats" in outcome.output
    after = [files_of(project, pattern) for pattern in patterns]
    assert [old.keys() for old in before] == [new.keys() for new in after]
    assert [len(old.items() - new.items()) for old, new in zip(before, after, strict=True)] == [0, 4, 8]
    assert project.records("memit", 6) == scores


def test_a_forced_job_that_fails_leaves_the_old_artifact(project):
    before = files_of(project, "null_spaces/*")
    project.environment["PYTHONPATH"] = str(project.folder / "faulty")
    (project.folder / "faulty").mkdir()
    (project.folder / "faulty/sitecustomize.py").write_text("import os\nos.fsync = lambda _: os.kill(os.getpid(), 9)")
    with chdir(project.folder):
        make_plan(read_config({}))  # or the run itself would write
    output = project.run("--forcerun", "null_space", "--until", "null_space", succeeds=False).output
    assert re.search(r"stopped without saying why.*\n  Job: null space of base.*\n  Log: results/logs/\w+\.log", output)
    assert files_of(project, "null_spaces/[!.]*") == before
    assert all(checked(project.results, f"null_spaces/{name}") for name in before)


@pytest.mark.slow
def test_until_edit_reaches_the_end_and_the_next_run_finishes_what_was_forced(project):
    before = files_of(project, "segments/*")
    project.run("--forcerun", "edit", "--until", "edit")
    assert files_of(project, "segments/*").items().isdisjoint(before.items())
    assert project.run_here().steps() == ["database", *["evaluate"] * 4]
    assert project.run_here().jobs == []


@pytest.mark.slow
def test_ctrl_c_stops_a_run_and_is_not_called_a_failure(project):
    command = [*project.program, "run", "--forcerun", "edit"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    shutil.rmtree(project.results / "logs")
    run = subprocess.Popen(command, cwd=project.folder, start_new_session=True, **pipes)
    while not any(project.results.glob("logs/" + "?" * 16 + ".log")):
        time.sleep(0.05)
    os.killpg(run.pid, signal.SIGINT)
    output = run.communicate()[0]
    assert run.returncode != 0
    assert "Stopped." in output
    assert "Error" not in output


@pytest.mark.slow
def test_the_report_can_be_asked_for_and_goes_into_snakemakes_own(project):
    project.configure(**CHAIN | {"editors": [MEMIT | {"label": "renamed"}]})
    project.run("results/report.html")
    assert "renamed" in (project.results / "report.html").read_text()
    assert "Adding report.html" in project.command("run", "--report", "own.html").stdout
    assert (project.folder / "own.html").exists()


def test_looking_at_the_workflow_writes_nothing(fresh):
    listed = fresh.command("run", "--list-rules").stdout
    assert len(re.findall(r"(?m)^\w+ \(.+\.\)$", listed)) == 16
    jobs = dict(re.findall(r"(?m)^(\w+) +(\d+)$", fresh.run("--dry-run").output))
    assert 'label = "null_space"' in fresh.command("run", "--rulegraph").stdout
    assert jobs.items() >= {"prepare_facts": "1", "covariance": "1", "edit": "4", "evaluate": "5"}.items()
    assert not fresh.results.exists()


def test_each_rule_waits_for_all_that_its_jobs_read(fresh):
    drawn, planned = fresh.dependencies()
    assert drawn == planned
    assert ("null_space", "edit") in drawn


@pytest.mark.slow
def test_a_dry_run_downloads_nothing_and_a_faulty_table_stops_a_run_before_the_model(fresh):
    fresh.configure(models=["nobody/nothing"])
    output = fresh.run("--dry-run").output
    assert "nobody/nothing is not fetched yet" in output
    assert "Fetching" not in output
    assert "--touch cannot" in fresh.run("--touch", succeeds=False).output
    facts = (fresh.folder / "facts.csv").read_text()
    (fresh.folder / "facts.csv").write_text("prompt,target\nTin is mined in,\n")
    assert "line 2" in fresh.run("--dry-run", succeeds=False).output
    assert not fresh.results.exists()
    assert "line 2" in fresh.run(succeeds=False).output
    assert not (fresh.results / "logs/fetch_model.log").exists()
    (fresh.folder / "facts.csv").write_text(facts)
    assert "is no folder here" in fresh.run("--until", "fetch_model", succeeds=False).output
    fresh.configure(models=["nobody/nothing"], edits=100)
    assert "there are 7 facts" in fresh.run(succeeds=False).output


def test_the_lint_asks_only_for_conda_environments(fresh):
    complaints = set(re.findall(r"\* (.*)", fresh.command("run", "--lint").stdout))
    assert complaints == {"Specify a conda environment or container for each rule.:"}
    assert "use rule" not in "".join(path.read_text() for path in CHECKOUT.glob("rules/*.smk"))


@pytest.mark.skipif(not FORKS, reason="jobs start afresh elsewhere")
def test_a_forked_job_and_its_client_end_together(tmp_path):
    os.mkfifo(tmp_path / "waiting")  # a job's file that never comes
    (tmp_path / "job").write_bytes(JOB.dump_json(Job("fetch_model", "nothing", [], [], {"names": []}, {})))
    warm = WarmStart(hide_gpus=True)
    server = psutil.Process(warm.server.pid)

    def start(file):
        command = [*warm.command, tmp_path / "results", tmp_path / file]
        client = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.PIPE, text=True)
        while file == "waiting" and not server.children():
            time.sleep(0.05)
        return client

    done = start("job")
    assert "done in" in done.communicate()[1]
    assert done.returncode == 0

    client = start("waiting")
    server.children()[0].send_signal(signal.SIGKILL)
    assert client.wait(10) != 0

    client = start("waiting")
    [job] = server.children()
    client.kill()
    job.wait(10)
    warm.close()
    assert warm.server.returncode == 0
