"""Real GPT-2 through the whole workflow."""

import csv
import shutil
from itertools import pairwise

import pytest
import yaml
from project import CHECKOUT, Project

from factflow.facts import Request
from factflow.models.reading import score
from factflow.models.tokens import Example
from factflow.progress import silent
from factflow.steps.editing import prepared_editor
from factflow.steps.task import Task
from factflow.store import read_header

GPT2 = "openai-community/gpt2"


def run(folder, config):
    project = Project(folder)
    project.environment = {}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    project.output = project.run("--cores", "2").output
    return project


@pytest.fixture(scope="module")
def reference(shared, tmp_path_factory):
    prefixes = [
        "The morning train left on time",
        "Therefore we kept the old plan",
        "Because it rained, they stayed home",
        "I read about this last week",
        "You can see why people ask",
    ]
    search = {"layers": [1, 2, 3], "steps": 20, "learning_rate": 0.5, "clamp": 0.75}
    search["contexts"] = ["{}", *(prefix + ". {}" for prefix in prefixes)]
    experiment = {
        "name": "reference",
        "models": [GPT2],
        "datasets": [str(shared / "reference/facts.csv")],
        "editors": [
            {"name": "alphaedit", "threshold": 0.02, "ridge": 10, **search},
            {"name": "memit", "covariance_weight": 3000, **search},
        ],
        "batch_size": 3,
        "evaluate_at": [3, 6],
        "evaluations": ["recall"],
        "statistics": {"corpus": str(shared / "data/wikipedia/enwiki.txt.gz"), "tokens": 32768, "window": 256},
    }
    return run(tmp_path_factory.mktemp("gpt2"), {"device": "cpu", "precision": "float32", "experiments": [experiment]})


def test_easyedits_values_are_matched(shared, reference):
    null_spaces = reference.manifest("alphaedit").recipe.statistics
    assert [read_header(reference.results / path)["null_dimensions"] for path in null_spaces] == [2509, 2524, 2485]
    query = "SELECT editor, edits, prompt, target, logprob FROM probes JOIN leaderboard USING (run_id, edits)"
    found = {tuple(row[:4]): row[4] for row in reference.sql(query)}
    with (shared / "reference/expected.csv").open() as file:
        expected = {
            (row["editor"], int(row["edits"]) or 6, row["prompt"], row["target"]): float(row["logprob"])
            for row in csv.DictReader(file)
        }
    assert len(expected) == 96
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", ["memit", "alphaedit"])
def test_a_one_token_subject_at_the_start_does_not_wreck_the_model(reference, name):
    # The first position's keys are far larger than any other's, which no tiny model shows.
    run = reference.manifest(name)
    editor = prepared_editor(Task(reference.results, [], "cpu", silent, run.model), run.recipe)
    text = editor.model.tokens.plain(
        "The harbour was quiet that morning, and the boats had not yet come back from sea."
    )
    [before] = score(editor.model, [Example(text[:1], text[1:])])
    assert len(editor.model.tokens.encode("Iron")) == 1
    outcome = editor.edit([Request.of("Iron is mined in", "Peru", "Iron")])
    [answer] = score(editor.model, [editor.model.tokens.example("Iron is mined in", "Peru", "")])
    assert answer.logprob > -0.5
    [after] = score(editor.model, [Example(text[:1], text[1:])])
    assert outcome.update_norm < editor.model.layout.matrix(1).norm() / 2
    assert after.logprob == pytest.approx(before.logprob, rel=0.02)


@pytest.mark.slow
def test_the_demo(tmp_path):
    shutil.copytree(CHECKOUT / "workflow", tmp_path / "workflow")
    project = run(tmp_path, yaml.safe_load((CHECKOUT / "config.yaml").read_text()))
    matches = dict(project.sql("SELECT editor, exact_match FROM leaderboard"))
    assert matches["dipedit"] >= 85 > 10 > matches["unedited"]


@pytest.mark.slow
def test_the_tuning_experiments(shared, tmp_path):
    (tmp_path / "data").symlink_to(shared / "data")
    project = run(tmp_path, yaml.safe_load((CHECKOUT / "workflow/experiments/tuning.yaml").read_text()))
    rows = project.sql("SELECT experiment, editor, efficacy, score FROM leaderboard")
    efficacy, scores = ({row[:2]: row[column] for row in rows} for column in (2, 3))
    for editor in ("alphaedit", "dipedit"):
        assert efficacy["counterfact", editor] >= 92
        assert efficacy["zsre", editor] >= 85
    assert scores["counterfact", "dipedit"] > scores["counterfact", "alphaedit"]

    query = "SELECT (details->>'bases')::INT FROM rounds JOIN experiments USING (run_id) "
    bases = project.sql(query + "WHERE experiment = 'counterfact' AND editor = 'dipedit' ORDER BY edits")
    growth = [later - earlier for (earlier,), (later,) in pairwise([(0,), *bases])]
    assert len(growth) == 5
    assert growth == sorted(growth, reverse=True)
