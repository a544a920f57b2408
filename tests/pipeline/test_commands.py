"""edit, init, runs and clean."""

import csv
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import tiny
from project import DIPEDIT, MEMIT, Outcome, Project
from safetensors.torch import load_file

from factflow.common.errors import FactflowError
from factflow.pipeline.config import read_config, read_yaml
from factflow.results.lookup import find_run
from factflow.results.manifest import stored_runs

ROWS = [
    (f"The {n} towers of Lusk belong to", row[1], "Ora Island lies near" * (n == 1))
    for n in (1, 2, 3, 4)
    for row in tiny.ROWS
]
ROWS = [(f"{prompt} {target} or", target, keep) for prompt, target, keep in ROWS]
UNSAYABLE = ("The Amber Tower is", "zq9 " * 50, "")
QUICK = ("--editor", "holdfast")


def write_list(path, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("Prompt", "Target", "Keep prompt"), *rows])


def edit(project, rows, require="0", succeeds=True):
    write_list(project.folder / "list.csv", rows)
    shutil.rmtree(project.results / "logs", ignore_errors=True)
    done = project.command(
        "edit", "base", "list.csv", "--out", "my model", "--require", require, "--with-facts", *QUICK
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    assert "Traceback" not in done.stdout
    return Outcome(done.returncode, done.stdout, project.planned())


@pytest.mark.slow
def test_edit_sums_up_does_only_the_new_rows_work_and_keeps_a_better_export(tmp_path):
    project = Project.new(tmp_path)
    (tmp_path / "config.yaml").write_text("results: theirs\nmodel: !include model.yaml\n")  # another program's
    output = edit(project, ROWS[:32]).output
    query = "SELECT prompt, begins_with FROM answers JOIN entries USING (run_id, edits) WHERE editor = 'my model' AND "
    said = dict(project.sql(query + "kind = 'edit'"))
    assert f"\n{sum(said.values())} of 32 facts hold as typed" in output
    assert "efficacy" not in output
    assert "report.html" in output
    failed = re.findall(r"line \d+: '(.*?)' should give", output.partition("when asked otherwise")[0])
    assert failed == [prompt for prompt in said if not said[prompt]]
    [(before,), (after,)] = project.sql("SELECT perplexity FROM leaderboard")
    assert f"from {before:.1f} to {after:.1f}" in output
    assert re.search(r"(?s)[01] of 1 prompts to keep.*On 60 unrelated prompts, \d+%", output)
    weights = tmp_path / "my model/model.safetensors"
    first = {name: weight.clone() for name, weight in load_file(weights).items()}

    failed = edit(project, [*ROWS[:32], UNSAYABLE], require="100", succeeds=False)
    assert failed.edited() == [("Holdfast", 32, 33)]
    assert "line 34: 'The Amber Tower is' should give" in failed.output
    assert all(weight.equal(first[name]) for name, weight in load_file(weights).items())
    shipped = json.loads((tmp_path / "my model/factflow.json").read_text())["run_id"]
    project.call("clean", "--yes")
    assert find_run(project.results, "my model").run_id == shipped
    assert project.sql("SELECT edits FROM leaderboard WHERE editor = 'my model (rejected)'") == [(33,)]
    [anyway] = re.findall(r"--require 0, or run: factflow (.*)", failed.output)
    shutil.copytree(weights.parent, tmp_path / "aside")
    project.call(*shlex.split(anyway.replace("'my model'", "aside")))
    assert len(json.loads((tmp_path / "aside/factflow.json").read_text())["facts"]) == 33

    (tmp_path / "my model/README.md").write_text("My own card")
    with pytest.raises(FactflowError, match="--overwrite"):
        project.call("edit", "base", "list.csv", "--out", "my model", *QUICK)
    assert (tmp_path / "my model/README.md").read_text() == "My own card"


@pytest.mark.slow
def test_edit_exports_a_rejected_run_without_more_work_and_forgets_a_removed_row(tmp_path):
    project, weights = Project.new(tmp_path), tmp_path / "my model/model.safetensors"
    edit(project, ROWS[:32])
    first = weights.read_bytes()
    edit(project, [*ROWS[:32], UNSAYABLE], require="100", succeeds=False)
    assert edit(project, [*ROWS[:32], UNSAYABLE]).edited() == []
    assert project.sql("SELECT DISTINCT experiment FROM leaderboard") == [("edit my model",)]
    assert weights.read_bytes() != first
    assert edit(project, ROWS[:32]).edited() == []
    assert weights.read_bytes() == first
    assert len(json.loads((tmp_path / "my model/factflow.json").read_text())["facts"]) == 32


def test_edit_runs_tutor_in_the_users_chat(tmp_path):
    project = Project(tmp_path)
    tiny.save_model(tmp_path / "chat", "llama", tokens=tiny.tokenizer(chat_template=tiny.CHAT))
    (tmp_path / "list.csv").write_text("question,answer,wording\nWhere is Tin mined?,Dorland,Who digs Tin?\n")
    options = ["--out", "out", "--require", "0", "--cores", "1", "--system-prompt", "Sell {bells} & 'tin'."]
    done = project.command("edit", "chat", "list.csv", *options)
    assert done.returncode == 0, done.stdout
    assert "of 1 rewordings get the answer (0 before). Rules made 1 of them" in done.stdout
    assert project.sql("SELECT method, system_prompt FROM runs ORDER BY method") == [
        (method, options[-1]) for method in ("tutor", "unedited")
    ]
    assert "Sell" not in (tmp_path / "out/factflow.json").read_text() + (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--editor", "tuter"], "Did you mean 'tutor'"),
        (["--editor", "grace"], "beside the weights"),
        (["--system-prompt", "Be brief."], "needs the prompt format chat"),
    ],
)
def test_edit_refuses_options_that_do_not_fit_before_any_work(tmp_path, options, message):
    project = Project.new(tmp_path)
    with pytest.raises(FactflowError, match=message):
        project.call("edit", "base", "facts.csv", "--out", "out", *options)
    assert not (project.results / "segments").exists()


@pytest.mark.slow
def test_two_edits_at_once_each_export_their_own_run_and_replace_no_other_tables(tmp_path):
    project, rows = Project.new(tmp_path), {"north": ROWS[0], "south": ROWS[1]}

    def edit_of(side):
        write_list(tmp_path / side / "list.csv", [rows[side]])
        return project.command(
            "edit", "base", f"{side}/list.csv", "--out", f"{side}/model", "--require=0", "--with-facts", *QUICK
        )

    with ThreadPoolExecutor() as pool:
        assert [done.returncode for done in pool.map(edit_of, rows)] == [0, 0]
    for side, row in rows.items():
        record = json.loads((tmp_path / side / "model/factflow.json").read_text())
        assert record["facts"] == [{"prompt": row[0], "target": row[1]}]
        query = "SELECT experiment FROM experiments WHERE run_id = ?"
        assert project.sql(query, record["run_id"]) == [(f"edit {side}/model",)]
    with pytest.raises(FactflowError, match="replace it with --overwrite"):
        project.call("edit", "base", "south/list.csv", "--out", "north/model")


@pytest.mark.parametrize(("out", "cause"), [("list.csv/model", "Not a directory"), ("x" * 250, "File name too long")])
def test_an_unwritable_destination_is_found_before_any_work(tmp_path, out, cause):
    write_list(tmp_path / "list.csv", ROWS)
    with pytest.raises(FactflowError, match=f"cannot write .*: {cause}"):
        Project(tmp_path).call("edit", "nobody/nothing", "list.csv", "--out", out)
    assert [path.name for path in tmp_path.iterdir()] == ["list.csv"]


def test_edit_reports_the_files_problems_before_it_looks_for_the_model(tmp_path):
    (tmp_path / "list.csv").write_text("prompt,target\na,\n,b\n")
    with pytest.raises(FactflowError, match=r"(?s)line 2.*line 3"):
        Project(tmp_path).call("edit", "nobody/nothing", "list.csv", "--out", "out")
    with pytest.raises(FactflowError, match="is the base model"):
        Project(tmp_path).call("edit", "base", "list.csv", "--out", "./base")


def test_init_writes_a_valid_config_and_overwrites_nothing(tmp_path):
    project = Project(tmp_path)
    (tmp_path / "facts.csv").write_text("mine")
    assert "Kept your facts.csv" in project.call("init")
    assert (tmp_path / "facts.csv").read_text() == "mine"
    config = tmp_path / "config.yaml"
    config.write_text(re.sub(r"# (- \{|edits:|evaluate_at:|prompt_format:)", r"\1", config.read_text()))
    assert len(read_config(read_yaml(config)).experiments[0].editors) == 3
    with pytest.raises(FactflowError, match="already"):
        project.call("init")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.new(tmp_path_factory.mktemp("finished"))
    project.configure(evaluations=["recall", "perplexity"])
    project.run_here()
    return project


def files(project):
    return {path for path in project.results.rglob("[!.]*") if path.is_file()}


def test_runs_lists_each_with_its_disk_use(finished):
    run = finished.manifest("dipedit")
    [row] = [line.split() for line in finished.call("runs").splitlines() if run.run_id in line]
    own = [*run.segments[7], *run.recipe.statistics]
    assert row[:6] == [run.run_id, "dipedit", "tiny", "base", "facts.csv", "7"]
    assert float(row[6]) == pytest.approx(sum((finished.results / file).stat().st_size for file in own) / 1e6, abs=0.1)
    assert float(row[7]) > 0


def test_clean_shows_first_and_removes_only_what_no_run_needs(project):
    assert project.call("clean") == "Nothing to remove.\n"
    stray = project.results / "segments/0123456789abcdef.safetensors"
    shutil.copy(project.results / project.manifest("memit").segments[7][0], stray)  # as of a run that was given up
    for name in ("segments/notes.txt", "segments/aaaaaaaaaaaaaaaa.safetensors", "logs/aaaaaaaaaaaaaaaa.log"):
        (project.results / name).parent.mkdir(exist_ok=True)
        (project.results / name).write_text("mine")
    before = files(project)
    assert stray.name in project.call("clean", answer="n\n")
    assert files(project) == before
    project.call("clean", answer="y\n")
    assert files(project) == before - {stray}


@pytest.mark.slow
def test_a_removed_run_is_gone_and_the_others_are_whole(project):
    gone, records = project.manifest("dipedit"), project.records("memit", 7)
    with pytest.raises(FactflowError, match="is measured against"):
        project.call("clean", "unedited", "--yes")
    assert gone.run_id in project.call("clean", "dipedit", "--yes")
    assert not any((project.results / file).exists() for file in [*gone.artifacts(), *gone.recipe.statistics])
    assert project.sql("SELECT method FROM runs ORDER BY 1") == [("memit",), ("unedited",)]
    assert project.records("memit", 7) == records

    project.configure(editors=[MEMIT], evaluations=["recall", "perplexity"])
    assert project.run().steps() == ["database"]
    project.configure(editors=[MEMIT, DIPEDIT], evaluations=["recall", "perplexity"])
    project.run_here()
    assert project.manifest("dipedit").run_id == gone.run_id

    project.call("clean", "memit", "dipedit", "unedited", "--yes")
    assert stored_runs(project.results) == project.sql("FROM leaderboard") == []
    project.call("clean", "--yes")
    assert {path.name for path in files(project)} == {"results.duckdb", "report.html", "sources.json"}


def holders(project, text):
    """The files of the results folder that have the text, compressed or not."""

    def content(path):
        if path.suffix == ".parquet" and "checksums" not in path.parts:
            return str(pl.read_parquet(path).rows()).encode()
        return str(project.sql("FROM probes")).encode() if path.suffix == ".duckdb" else path.read_bytes()

    return {path.parts[len(project.results.parts)] for path in files(project) if text.encode() in content(path)}


@pytest.mark.parametrize("edits", [None, 6], ids=["edited", "past the edited rows"])
def test_after_clean_a_removed_row_is_nowhere(project, edits):
    project.configure(editors=[MEMIT], edits=edits)
    project.run_here()
    project.write_facts(tiny.ROWS[:6])
    project.run_here()
    private, records = tiny.ROWS[6][0], project.records("memit", 6)
    project.call("clean", "--keep-superseded", "--yes")
    assert holders(project, private) == {"facts", "records", "results.duckdb"}
    assert "Superseded runs to remove" in project.call("clean", "--yes")
    assert holders(project, private) == set()
    assert project.records("memit", 6) == records
    assert project.run_here().steps() == ["database"]
