"""Whose a results folder is, who may read it, and what stays in it when a rerun fails."""

import os
import shutil
import stat
from contextlib import chdir

import pytest
import tiny
from project import DIPEDIT, MEMIT, Project

from factflow.common.errors import FactflowError
from factflow.pipeline.config import read_config, results_folder
from factflow.pipeline.planning.plan import make_plan
from factflow.results.database import gather
from factflow.results.lookup import find_run
from factflow.storage.locks import take_over

EARLIER = "tiny (before the failed rerun)"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project, umask = Project.new(tmp_path_factory.mktemp("finished"), facts=3), os.umask(0o027)
    try:
        project.run_here()
    finally:
        os.umask(umask)
    return project


@pytest.mark.parametrize("name", ["report.html", "results.duckdb", "sources.json", "logs/train.log", "models/a/b.bin"])
def test_a_folder_with_anothers_files_is_refused_and_left_alone(project, name):
    theirs = project.folder / "theirs" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text("{}")
    with pytest.raises(FactflowError, match="is no results folder of factflow's: it holds"):
        project.call("edit", "base", "facts.csv", "--out", "out", "--results", "theirs")
    assert "is no results folder" in project.run("--results", "theirs", succeeds=False).output
    with pytest.raises(FactflowError, match="is no results folder"):
        project.call("clean", "--yes", "--results", "theirs")
    assert [path for path in (project.folder / "theirs").rglob("*") if path.is_file()] == [theirs]


def test_copied_statistics_make_a_results_folder_that_stays_ours(finished, tmp_path):
    for name in ("covariances", "checksums/covariances"):
        shutil.copytree(finished.results / name, tmp_path / name)
    take_over(tmp_path).close()
    (tmp_path / "notes.txt").write_text("mine")
    take_over(tmp_path).close()


@pytest.mark.parametrize(
    ("content", "folder"),
    [
        ("results: mine\nexperiments: [{editors: []}]\ntypo: 1", "mine"),
        ("results: mine", "mine"),
        ("results: {plots: true}\nexperiments: [{rate: 1}]", "results"),
        ("results: !include a.yaml\nexperiments: !include b.yaml", "results"),
        ("results: theirs\nlearning_rate: 3", "results"),
        ("results: theirs\nmodel: !include model.yaml", "results"),
        ("- a list", "results"),
    ],
)
def test_only_our_own_config_names_the_results_folder(tmp_path, content, folder):
    (tmp_path / "config.yaml").write_text(content)
    with chdir(tmp_path):
        assert results_folder({}).name == folder


def test_every_file_follows_the_umask(finished):
    assert {stat.S_IMODE(path.stat().st_mode) for path in finished.results.rglob("*") if path.is_file()} == {0o640}


@pytest.fixture
def colleague(project):
    """Its commands obey the files' modes, even as root."""
    if os.geteuid() == 0:
        project.program[:0] = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    return project


@pytest.mark.slow
def test_reading_never_writes_and_a_closed_file_is_not_called_damaged(colleague):
    shutil.move(colleague.folder / "base", colleague.folder / "moved")
    colleague.results.chmod(0o555)
    assert "After:" in colleague.command("ask", "memit", "Tin is", "--base", "moved").stdout
    [segment] = colleague.manifest("memit").segments[3]
    (colleague.results / segment).chmod(0)
    assert f"you may not read results/{segment}" in colleague.command("ask", "memit", "a", "--base", "moved").stdout
    (colleague.results / "runs").chmod(0)
    assert "you may not read results/runs" in colleague.command("runs").stdout


def rerun(project, failing):
    """As the workflow ends when the jobs of these editors fail."""
    with chdir(project.folder):
        plan = make_plan(read_config({}))
    if jobs := [job for job in plan.jobs[:-2] if not any(label in job.title for label in failing)]:
        project.run_here(jobs)
    gather(project.results, plan.experiments, plan.runs)
    return project.sql("SELECT experiment, editor, edits FROM leaderboard")


@pytest.mark.slow
def test_a_run_stays_until_its_successor_has_finished(project):
    old = project.manifest("memit").run_id
    three, four = ([("tiny", editor, edits) for editor in ("unedited", "memit", "dipedit")] for edits in (3, 4))

    project.configure(editors=[MEMIT | {"steps": 4}, DIPEDIT])
    assert rerun(project, ["memit"]) == three
    project.configure(editors=[MEMIT | {"steps": 4, "label": "renamed"}, DIPEDIT])
    assert rerun(project, ["renamed"]) == [three[0], three[2], (EARLIER, "unedited", 3), (EARLIER, "memit", 3)]
    project.configure(editors=[MEMIT | {"steps": 4}, DIPEDIT])
    assert rerun(project, ["memit"]) == three
    project.write_facts(tiny.ROWS[:4])
    assert rerun(project, ["memit", "dipedit"]) == three
    assert rerun(project, ["memit"]) == [four[0], four[2], (EARLIER, "unedited", 3), (EARLIER, "memit", 3)]
    project.call("clean", "--yes")
    assert find_run(project.results, "memit").run_id == old

    project.run_here()
    assert project.sql("SELECT experiment, editor, edits FROM leaderboard") == four
    with chdir(project.folder):
        assert make_plan(read_config({})).jobs == []


def test_facts_that_are_too_long_for_the_model_are_all_named_before_any_job(project):
    project.write_facts([*tiny.ROWS[:3], ("q " * 300, "a"), ("It is", "b", "", "", "q " * 300), ("the " * 100, "fine")])
    outcome = project.run(succeeds=False)
    assert [line.split()[1] for line in outcome.output.splitlines() if "the model reads 256" in line] == ["5", "6"]
    assert outcome.jobs == []
    assert len(project.sql("FROM leaderboard")) == 3
