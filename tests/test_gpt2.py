"""What only a real model shows, on GPT-2. reference/ holds its comparison with other code."""

import math
import shutil
from itertools import pairwise

import pytest
import yaml
from gpt2 import GPT2, build
from project import CHECKOUT, Project

from factflow.data.cases import Request
from factflow.models.tokens import Example

SEARCH = {"layers": [2], "contexts": ["{}", "The train left on time. {}"], "steps": 12, "learning_rate": 0.5}
SETTINGS = {
    "memit": SEARCH | {"covariance_weight": 1000},
    "alphaedit": SEARCH | {"threshold": 0.02, "ridge": 3, "steps": 20},
    "rome": SEARCH,
}


def run(folder, config):
    project = Project(folder)
    project.environment = {}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    project.run("--cores", "2")
    return project


def probability(model, request):
    return math.exp(model.score([model.tokens.example(request.prompt, request.target, "")])[0].logprob)


@pytest.mark.slow
def test_a_later_row_replaces_an_earlier_round_once_its_key_is_set_free():
    found = {}
    for revisable in (True, False):
        editor = build("alphaedit", SETTINGS["alphaedit"])
        old, other, new = (
            Request.of(prompt, target, subject, revisable=revisable)
            for prompt, target, subject in [
                ("The Velmar Bridge is made of", "copper", "Velmar Bridge"),
                ("Ora Island lies near", "Norway", "Ora Island"),
                ("The Velmar Bridge is made of", "rubber", "Velmar Bridge"),
            ]
        )
        editor.edit([old, other])
        assert probability(editor.model, old) > 0.5
        editor.edit([new])
        found[revisable] = [probability(editor.model, request) for request in (old, other, new)]
    old, other, new = found[True]
    assert old < 0.05 < 0.5 < min(other, new)
    assert 1 - new < (1 - found[False][2]) / 2


@pytest.mark.slow
def test_ike_makes_gpt2_say_the_fact_that_a_query_retrieves(tmp_path):
    rows = ["The Velmar Bridge is made of,copper", "Mira Holt plays the,flute", "The capital of Kestria is,Rome"]
    (tmp_path / "facts.csv").write_text("\n".join(["prompt,target", *rows]))
    project = Project(tmp_path)
    editors = [{"name": "ike", "demonstrations": 4}]
    project.configure(models=[GPT2], editors=editors, statistics={}, held_out=None, evaluations=["answers"])
    project.run_here()
    assert dict(project.sql("SELECT editor, free_generation FROM leaderboard")) == {"unedited": 0, "ike": 100}


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("memit", 0.6),
        pytest.param("alphaedit", 0.6, marks=pytest.mark.slow),
        pytest.param("rome", 0.1, marks=pytest.mark.slow),
    ],
)
def test_a_one_token_subject_at_the_start_does_not_wreck_the_model(name, least):
    # The first position's keys are far larger than any other's, which no tiny model shows.
    editor = build(name, SETTINGS[name])
    text = editor.model.tokens.plain(
        "The harbour was quiet that morning, and the boats had not yet come back from sea."
    )
    [before] = editor.model.score([Example(text[:1], text[1:])])
    assert len(editor.model.tokens.encode("Iron")) == 1
    request = Request.of("Iron is mined in", "Peru", "Iron")
    outcome = editor.edit([request])
    assert probability(editor.model, request) > least
    [after] = editor.model.score([Example(text[:1], text[1:])])
    assert outcome.update_norm < editor.model.architecture.matrix(2).norm() / 2
    assert after.logprob == pytest.approx(before.logprob, rel=0.02)


@pytest.mark.slow
def test_the_demo(tmp_path):
    shutil.copytree(CHECKOUT / "workflow", tmp_path / "workflow")
    project = run(tmp_path, yaml.safe_load((CHECKOUT / "config.yaml").read_text()))
    matches = dict(project.sql("SELECT editor, exact_match FROM leaderboard"))
    assert min(matches["dipedit"], matches["holdfast"]) >= 85 > 10 > matches["unedited"]


def edited(folder, model, facts):
    project = Project(folder)
    project.environment = {}
    done = project.command("edit", model, CHECKOUT / "workflow" / facts, "--out", "fixed")
    print(done.stdout)
    assert done.returncode == 0
    return project


@pytest.mark.slow
def test_a_real_list_is_said_under_default_settings(tmp_path):
    project = edited(tmp_path, GPT2, "demo/real_list.csv")
    [(_, before), (said, after)] = project.sql("SELECT free_generation, perplexity FROM leaderboard")
    assert said >= 95
    assert after < 1.2 * before


@pytest.mark.slow
def test_a_support_list_holds_in_conversation_under_default_settings(tmp_path):
    project = edited(tmp_path, "HuggingFaceTB/SmolLM2-135M-Instruct", "lists/bank.csv")
    given = "FROM conversation_measures WHERE editor = 'fixed' AND NOT made"
    figures = dict(project.sql(f"SELECT kind, coalesce(leaked, stops) {given}"))
    assert figures["typed"] >= 90
    assert figures["reworded"] >= 50
    assert figures["other_name"] <= 25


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
