"""The real workflow on a tiny model: what it records, and how it fails."""

import gzip
import json
import math
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
import records
import tiny
import torch
from database import Records
from project import ALPHAEDIT, DIPEDIT, EXPERIMENT, MEMIT, Project, copy_checkout
from safetensors.torch import load_file, save_file

from benchmarks import plain
from factflow.common.errors import FactflowError
from factflow.common.progress import silent
from factflow.data.cases import Case, Probe, Request
from factflow.editors.base import Outcome
from factflow.evaluation import recall
from factflow.models.loading import load_model
from factflow.pipeline.code import Code
from factflow.pipeline.job import Job, signature
from factflow.pipeline.job_log import Reporter, progress_in
from factflow.pipeline.steps.__main__ import run as run_job
from factflow.pipeline.steps.edit_independently import sampled_positions
from factflow.pipeline.steps.editing import run_round
from factflow.storage.store import FORMAT, atomically, read_header

HOSTILE = 'it\'s {a} $(touch pwned); `x` "y"'


@pytest.fixture
def project(tmp_path):
    return Project.new(tmp_path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.new(tmp_path_factory.mktemp("a folder"))
    project.base = (project.folder / "base/model.safetensors").read_bytes()
    editors = [ALPHAEDIT | {"label": HOSTILE}]
    project.configure(name=HOSTILE, editors=editors, evaluate_at=[3, 7], evaluations=["recall", "perplexity"])
    project.outcome = project.run()
    return project


def assert_scored_by(model, rows):
    assert rows
    for prompt, target, logprob in rows:
        assert logprob == pytest.approx(plain.logprob(model, model.tokens.example(prompt, target, "")), abs=1e-3)


def test_rounds_are_neither_dropped_nor_mislabelled(finished):
    assert finished.sql("SELECT edits, facts FROM rounds") == [(3, 3), (6, 3), (7, 1)]
    assert finished.sql("SELECT bool_and(seconds > 0 AND peak_memory_mb > 0 AND update_norm > 0) FROM rounds") == [
        (True,)
    ]
    counts = (
        "SELECT editor, edits, count(DISTINCT fact_id) FROM leaderboard JOIN probes USING (run_id, edits) GROUP BY ALL"
    )
    assert sorted(finished.sql(counts)) == [(HOSTILE, 3, 3), (HOSTILE, 7, 7), ("unedited", 3, 3), ("unedited", 7, 7)]


@pytest.mark.parametrize("edits", [3, 7])
def test_every_fact_so_far_is_scored_on_the_model_as_it_stands(finished, edits):
    assert_scored_by(finished.edited_model(HOSTILE, edits), finished.records(HOSTILE, edits))
    assert_scored_by(load_model(finished.folder / "base", "cpu"), finished.records("unedited", edits))
    assert finished.records(HOSTILE, edits) != finished.records("unedited", edits)


def test_perplexity_is_the_models_loss_on_the_text_after_the_statistics(finished):
    model = finished.edited_model(HOSTILE, 7)
    windows = torch.tensor(model.tokens.plain(tiny.corpus())[1024 : 1024 + 128], device=model.device).view(4, 32)
    [(found,)] = finished.sql("SELECT perplexity FROM leaderboard WHERE editor = ? AND edits = 7", HOSTILE)
    assert found == pytest.approx(math.exp(model.network(windows, labels=windows).loss), rel=1e-4)


def test_only_the_change_is_stored_and_each_file_names_its_format_and_model(finished):
    run = finished.manifest(HOSTILE)
    first, second, _ = run.segments[7]
    assert {tuple(factor.shape) for factor in load_file(finished.results / second).values()} == {(3, 32), (3, 128)}
    assert read_header(finished.results / second)["parent"] == first
    for artifact in [*run.artifacts(), *run.recipe.statistics]:
        assert (
            read_header(finished.results / artifact).items() >= {"format": FORMAT, "base_model": run.model.hash}.items()
        )
    assert (finished.folder / "base/model.safetensors").read_bytes() == finished.base
    assert list(finished.results.rglob("*.tmp")) == []


def test_a_run_records_how_it_was_made(finished):
    query = "SELECT settings->>'ridge', settings->>'kl_factor', prompt_format, versions->>'torch', device"
    [(*settings, device)] = finished.sql(query + " FROM runs WHERE method = 'alphaedit'")
    assert settings == ["1.0", "0.0625", "plain", version("torch")]
    assert device.startswith(("cpu: ", "cuda: "))


def test_a_run_ends_with_its_leaderboard_and_keeps_logs(finished):
    *_, header, _, _, _, _, last_row, _, _ = finished.outcome.output.splitlines()
    assert header.split()[:4] == ["editor", "seed", "edits", "efficacy"]
    assert last_row.startswith(HOSTILE)
    assert not (finished.folder / "pwned").exists()
    logs = list((finished.results / "logs").glob("*.log"))
    assert len(logs) == len(list((finished.results / "logs").glob("*.json"))) > len(finished.outcome.jobs)
    assert all("done in" in log.read_text() for log in logs)


def test_sql_answers_and_cannot_write(finished):
    answer = finished.command("sql", "SELECT max(edits) AS most FROM leaderboard")
    assert (answer.returncode, answer.stdout.split()[::2]) == (0, ["most", "7"])
    assert json.loads(
        finished.command("sql", "--format", "JSON", "SELECT DISTINCT experiment FROM entries").stdout
    ) == [{"experiment": HOSTILE}]
    for arguments, message in [
        (["SELECT 1", "--format", "tex"], "Did you mean 'latex'"),
        (["SELECT * FROM leaderbord"], 'Did you mean "leaderboard"'),
        (["DROP TABLE probes"], "read-only"),
        ([""], "empty"),
        (["SELECT 1", "--results", "elsewhere"], "does not exist"),
    ]:
        refusal = finished.command("sql", *arguments)
        assert refusal.returncode == 1
        assert message in refusal.stdout
        assert "Traceback" not in refusal.stdout


def test_independent_edits_each_start_from_the_unedited_model(tmp_path):
    project = Project.new(tmp_path, facts=5, dtype=torch.bfloat16)
    settings = {"editors": [DIPEDIT], "evaluations": ["recall", "perplexity"]}
    project.configure(protocol="independent", evaluate_at=[2, 5], **settings)
    assert project.run_here().edited() == [("DipEdit", 0, 5)]
    rows = project.sql("SELECT editor, edits FROM leaderboard WHERE perplexity > 1 AND efficacy IS NOT NULL")
    assert rows == [("unedited", 2), ("unedited", 5), ("dipedit", 2), ("dipedit", 5)]
    assert project.sql("SELECT edits FROM rounds") == [(1,), (2,), (3,), (4,), (5,)]
    assert not (project.results / "segments").exists()
    first_two, last = project.records("dipedit", 2), project.records("dipedit", 5)[-14:-10]
    assert len(first_two) == 2 * 14

    project.write_facts(tiny.ROWS[:7])
    project.configure(protocol="independent", **settings)
    assert project.run_here().edited() == [("DipEdit", 5, 7)]
    assert project.records("dipedit", 7)[:28] == first_two

    project.write_facts(tiny.ROWS[4:5])
    project.configure(editors=[DIPEDIT])
    project.run_here()
    alone = project.records("dipedit", 1)[:4]
    assert [row[:2] for row in alone] == [row[:2] for row in last]
    assert [row[2] for row in alone] == pytest.approx([row[2] for row in last], abs=0.05)  # bfloat16, packed otherwise


def test_a_chat_model_with_no_preset_is_edited_and_scored_in_one_recorded_format(tmp_path):
    project = Project.new(tmp_path, facts=3, architecture="llama", tokens=tiny.tokenizer(chat_template=tiny.CHAT))
    project.configure(editors=["alphaedit"], prompt_format="chat")
    project.run_here()
    assert_scored_by(project.edited_model("alphaedit", 3), project.records("alphaedit", 3))
    assert_scored_by(load_model(tmp_path / "base", "cpu", prompt_format="chat"), project.records("unedited", 3))
    assert project.sql("SELECT DISTINCT prompt_format FROM runs") == [("chat",)]
    [(layers, derived)] = project.sql("SELECT settings->'layers', derived FROM runs WHERE method = 'alphaedit'")
    assert json.loads(layers) == [1]
    assert json.loads(derived).keys() == {"learning_rate", "threshold", "ridge"}

    chat = project.records("alphaedit", 3)
    project.configure(editors=["alphaedit"])
    assert project.run_here().steps() == ["database", "edit", "evaluate", "evaluate"]
    assert project.records("alphaedit", 3) != chat


def test_success_right_after_an_edit_is_not_retention(model):
    class KeepsItsLastFact:
        """Whatever is asked, the model gives the last target."""

        def edit(self, request):
            [token] = model.tokens.example(request.prompt, request.target, "").answer
            model.runner.passes.logits = lambda hidden: hidden.new_zeros(len(hidden), 500).index_fill(
                1, hidden.new_tensor(token).long(), 9
            )
            return Outcome(0.0, {})

    requests = {n: Request.of(f"Tower {n} is", target) for n, target in enumerate(["fish", "bells", "salt", "drum"], 1)}
    made = Records("exact_match", edits=4)
    for position, request in requests.items():
        row = run_round(model, "", {position: Case(position, request, ())}, partial(KeepsItsLastFact().edit, request))
        made.insert_all("immediate", [each | {"run_id": "run"} for each in row["immediate"]])
    facts = {n: Case(n, each, (Probe("edit", each.prompt, each.target),)) for n, each in requests.items()}
    made.record("probes", recall.evaluate(model, silent, facts)["probes"])
    figures = dict(made.all("SELECT measure, value FROM figures"))
    assert (figures["immediate_success"], figures["efficacy"]) == (100, 25)


def test_the_sample_of_independent_edits_is_small_and_grows_by_appending():
    assert len(sampled_positions(10_000, seed=0)) == 8
    assert sampled_positions(100, seed=0) < sampled_positions(10_000, seed=0) != sampled_positions(10_000, seed=1)


def test_benchmarks_share_statistics_sampled_from_the_model(tmp_path):
    project = Project.new(tmp_path, architecture="llama", tokens=tiny.tokenizer("<s> $A"))
    counterfact = [records.counterfact(number, subject=row[2]) for number, row in enumerate(tiny.ROWS[:3])]
    (tmp_path / "cf.json.gz").write_bytes(gzip.compress(json.dumps(counterfact).encode()))
    (tmp_path / "zsre.json").write_text(json.dumps([records.zsre()]))
    common = EXPERIMENT | {"editors": [MEMIT], "held_out": None, "evaluations": ["recall", "perplexity"]}
    common |= {"statistics": {"corpus": "self", "tokens": 1000, "window": 32}}
    one, two = common | {"name": "one", "datasets": ["cf.json.gz"]}, common | {"name": "two", "datasets": ["zsre.json"]}

    project.configure({"experiments": [one], "precision": "mixed"})
    project.run_here()
    statistics, held_out = sorted(
        (load_file(path)["tokens"] for path in (project.results / "corpora").iterdir()), key=len
    )
    assert (len(statistics), len(held_out)) == (1000, 8192)
    assert not statistics[:32].equal(held_out[:32])

    project.configure({"experiments": [two], "precision": "mixed"})
    assert not {"corpus", "covariance"} & set(project.run_here().steps())
    query = "SELECT experiment, leaderboard.dataset, success_measure FROM leaderboard JOIN runs USING (run_id) "
    found = project.sql(query + "WHERE editor = 'memit' AND score IS NOT NULL ORDER BY 1")
    assert found == [("one", "cf", "preference"), ("two", "zsre", "token_accuracy")]


@pytest.mark.slow
def test_a_failing_run_keeps_no_other_out_of_the_database(project):
    project.configure(editors=[ALPHAEDIT | {"threshold": 1e-12, "layers": [1]}, MEMIT], edits=3)
    output = project.run(succeeds=False).output
    assert output.count("the null space is empty") == 1
    assert project.sql("SELECT editor FROM leaderboard") == [("unedited",), ("memit",)]
    assert project.run(succeeds=False).steps() == ["database", "edit", "evaluate", "null_space"]


def test_a_nan_in_round_2_stops_the_run_and_stores_no_weights(tmp_path):
    project = Project.new(tmp_path, architecture="llama")
    weights = {name: weight.clone() for name, weight in load_file(tmp_path / "base/model.safetensors").items()}
    weights["model.embed_tokens.weight"][tiny.tokenizer().encode("~")] = torch.nan
    save_file(weights, tmp_path / "base/model.safetensors")
    project.write_facts([*tiny.ROWS[:4], ("Lusk ~ sells", "fish", "Lusk"), tiny.ROWS[5]])
    project.configure(editors=[MEMIT | {"contexts": list(tiny.CONTEXTS)}], evaluations=[])
    assert "round 2: the loss is not finite for line 6 ('Lusk ~ sells')" in project.run(succeeds=False).output
    assert list(project.results.glob("segments/*")) == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batchsize": 3}, "Did you mean 'batch_size'?"),
        ({"datasets": ["gone.csv"]}, "gone.csv is not a file"),
        ({"statistics": {"corpus": "gone.txt"}}, "path of a local text file"),
        ({"models": ["nobody/nothing"]}, "the model 'nobody/nothing' is no folder here"),
    ],
)
def test_a_mistake_gets_one_message_before_any_job(project, changes, message):
    project.configure(**changes)
    outcome = project.run(succeeds=False)
    assert outcome.jobs == []
    assert outcome.output.count("Error:") == outcome.output.count(message) == 1


def test_a_missing_or_broken_config_gets_one_message(project):
    (project.folder / "config.yaml").write_text("experiments:\n  - name: [a\n")
    assert "line 2" in project.run(succeeds=False).output
    assert "gone.yaml" in project.run("--configfile", "gone.yaml", succeeds=False).output
    (project.folder / "config.yaml").unlink()
    assert "has no config.yaml" in project.run(succeeds=False).output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"statistics": {"corpus": "wikipedia"}}, "Use a local text file"),
        ({"held_out": {"corpus": "corpus.txt", "tokens": 10**6}}, "the statistics take 1,024 and perplexity 1,000,000"),
    ],
)
@pytest.mark.slow
def test_a_corpus_that_fails_stops_the_run_before_any_edit(project, changes, message):
    project.configure(editors=[MEMIT], evaluations=["perplexity"], **changes)
    assert message in project.run(succeeds=False).output
    assert not (project.results / "segments").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.slow
def test_cuda_without_a_gpu_gets_a_plain_error(project):
    project.configure({"device": "cuda"})
    assert project.run(succeeds=False).output.count("PyTorch finds no GPU") == 1


def test_a_job_refuses_code_and_files_that_changed_after_planning(tmp_path):
    def run(code, sources):
        run_job(Job("fetch_model", "", [], [], {"names": []}, code, sources), tmp_path, silent)

    file, code = tmp_path / "corpus.txt", Code().hashes("factflow.pipeline.steps.database")
    file.write_text("one")
    sources = {str(file): signature(file)}
    run(code, sources)
    with pytest.raises(FactflowError, match="the code has changed"):
        run(dict.fromkeys(code, "other"), sources)
    file.write_text("other")
    with pytest.raises(FactflowError, match=r"corpus\.txt has changed"):
        run(code, sources)


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomically(tmp_path / "file") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_progress_tells_the_time_left(capsys, tmp_path):
    reporter = Reporter(clock=iter([0, 8, 38, 38.5]).__next__)  # eight seconds go to loading
    for share in (0.1, 0.4, 0.5):
        reporter(share)
    (tmp_path / "log").write_text(capsys.readouterr().err)
    assert progress_in(tmp_path / "log") == (0.4, "40%, 0:01:00 left")


def test_plain_snakemake_runs_the_checkouts_workflow(tmp_path):
    project = Project.new(copy_checkout(tmp_path))
    project.configure(editors=[])
    project.program = [str(Path(sys.executable).with_name("snakemake"))]
    assert project.command("--cores", "2").returncode == 0
    assert project.sql("SELECT editor, specificity FROM leaderboard") == [("unedited", 100)]
