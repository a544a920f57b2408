"""Nothing is lost to a kill, a full disk, a damaged file, a second run or an open database."""

import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress

import psutil
import pytest
import torch
from project import DIPEDIT, Project, same_weights

from factflow.common.errors import FactflowError
from factflow.pipeline.config import read_config
from factflow.pipeline.planning.plan import make_plan
from factflow.storage.store import checked, publishing

CHAIN = {"editors": [DIPEDIT], "edits": 6, "evaluate_at": [3, 6]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.new(tmp_path_factory.mktemp("finished"))
    project.configure(**CHAIN)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as a tiny model's jobs have. With more, sums round otherwise
    project.run_here()
    torch.set_num_threads(threads)
    return project


@pytest.fixture
def waiting(project):
    """All is done but the two segments, the last evaluation and the database."""
    run = project.manifest("dipedit")
    subprocess.run(
        ["rm", "-r", *run.segments[6], *run.records[6], "runs", "results.duckdb"], cwd=project.results, check=True
    )
    project.environment["OMP_NUM_THREADS"] = "1"
    return project


def start(project, **options):
    return subprocess.Popen(
        [*project.program, "run", "--cores", "1"],
        cwd=project.folder,
        env=os.environ | project.environment,
        stdout=(project.folder / "output.txt").open("a"),
        stderr=subprocess.STDOUT,
        start_new_session=True,
        **options,
    )


def running_job(snakemake):
    """Waits for one. None if the run ends first."""
    while snakemake.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(snakemake.pid).children(recursive=True):
                if re.search(r"\0-m\0factflow.*/[0-9a-f]{16}\.json\b", "\0".join(child.cmdline())):
                    return child
        time.sleep(0.05)
    return None


def kill_job(snakemake):
    if job := running_job(snakemake):
        job.kill()


KILLS = {
    "a job": kill_job,
    "snakemake": lambda snakemake: snakemake.kill(),
    "the group": lambda snakemake: os.killpg(snakemake.pid, signal.SIGKILL),
}


def segments(project):
    return {path.name: path.stat().st_ino for path in project.results.glob("segments/[!.]*")}


def assert_as_undisturbed(project, finished):
    assert same_weights(project.edited_model("dipedit", 6), finished.edited_model("dipedit", 6))
    assert project.records("dipedit", 6) == finished.records("dipedit", 6)
    assert list(project.results.rglob("*.tmp")) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("victim", ["snakemake", "a job", "the group"])
def test_after_kills_the_same_command_finishes_with_the_same_weights(finished, waiting, victim, seed):
    moments, stored = random.Random(f"{victim} {seed}"), {}
    for _ in range(3):
        snakemake = start(waiting)
        assert running_job(snakemake) or stored
        time.sleep(moments.uniform(0, 4))
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            KILLS[victim](snakemake)
        snakemake.wait()
        assert segments(waiting).items() >= stored.items()  # so only the one in hand can have been done twice
        stored = segments(waiting)
    assert start(waiting).wait() == 0, (waiting.folder / "output.txt").read_text()
    assert segments(waiting).items() >= stored.items()
    assert_as_undisturbed(waiting, finished)


@pytest.mark.slow
def test_two_runs_in_one_folder_take_turns(finished, waiting):
    first = start(waiting)
    running_job(first)
    os.killpg(first.pid, signal.SIGSTOP)  # or it might end before the second has started
    second = start(waiting)
    while second.poll() is None and "Waiting for another run" not in (waiting.folder / "output.txt").read_text():
        time.sleep(0.05)
    os.killpg(first.pid, signal.SIGCONT)
    assert (first.wait(), second.wait()) == (0, 0)
    output = (waiting.folder / "output.txt").read_text()
    assert "Waiting for another run" in output
    assert "Nothing to be done" in output
    assert_as_undisturbed(waiting, finished)


def test_two_jobs_that_race_to_one_folder_leave_a_sound_one(tmp_path):
    with publishing(tmp_path, "records/a") as slow:
        slow.mkdir()
        (slow / "file").write_text("slow")
        with publishing(tmp_path, "records/a") as quick:
            quick.mkdir()
            (quick / "file").write_text("quick")
    assert (checked(tmp_path, "records/a") / "file").read_text() == "slow"
    assert [path.name for path in (tmp_path / "records").iterdir()] == ["a"]


@contextmanager
def no_file_beyond(size):
    """Writes then fail halfway, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
def test_a_full_disk_leaves_no_half_written_artifact(finished, waiting):
    size = min(path.stat().st_size for path in finished.results.glob("segments/*")) - 100
    with no_file_beyond(size):
        output = waiting.run(succeeds=False).output
    assert "File too large" in output
    assert segments(waiting) == {}
    assert list(waiting.results.rglob("*.tmp")) == []
    waiting.run_here()
    assert_as_undisturbed(waiting, finished)

    with no_file_beyond(size), pytest.raises(FactflowError, match=r"cannot write .*/out: "):
        waiting.call("export", "dipedit", "out")
    assert list(waiting.folder.glob("*out*")) == []


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
@pytest.mark.parametrize("folder", ["facts", "corpora", "covariances", "null_spaces", "segments", "records"])
def test_a_damaged_artifact_is_named_and_once_deleted_is_made_again(finished, project, folder, damage):
    artifact = min((project.results / folder).iterdir())
    damage(artifact / "probes.parquet" if artifact.is_dir() else artifact)
    with pytest.raises(FactflowError, match=f"{artifact.name} is damaged"):
        project.run_here()
    subprocess.run(["rm", "-r", artifact], check=True)
    project.run_here()
    assert_as_undisturbed(project, finished)


def test_damage_after_planning_stops_the_job_that_would_read_it(waiting):
    with chdir(waiting.folder):
        jobs = make_plan(read_config({})).jobs
    null_space = min((waiting.results / "null_spaces").iterdir())
    flip_a_bit(null_space)
    with pytest.raises(FactflowError, match=f"{null_space.name} is damaged"):
        waiting.run_here(jobs)
    assert segments(waiting) == {}


@pytest.mark.parametrize("folder", ["segments", "runs", "experiments"])
def test_a_damaged_run_is_not_exported(project, folder):
    damaged = min((project.results / folder).iterdir())
    flip_a_bit(damaged)
    with pytest.raises(FactflowError, match=f"{damaged.name} is damaged"):
        project.call("export", "dipedit", "out")


HOLD = """
import duckdb, sys
database = duckdb.connect("results/results.duckdb")
for number, _ in enumerate(iter(sys.stdin.readline, "")):
    database.execute(f"CREATE TABLE mine_{number} AS SELECT 1")
    print(flush=True)
"""


@pytest.mark.slow
def test_a_user_who_writes_to_the_database_breaks_neither_a_run_nor_a_query(project):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD], cwd=project.folder, **pipes) as user:
        for label in ("dipedit", "renamed", "renamed"):
            print(file=user.stdin, flush=True)
            assert user.stdout.readline()
            project.configure(**CHAIN | {"editors": [DIPEDIT | {"label": label}]})
            output = project.run().output
            assert "Error" not in output
            assert f"\n{label} " in output
        user.kill()
    assert "renamed" in project.call("sql", "SELECT editor FROM leaderboard")
