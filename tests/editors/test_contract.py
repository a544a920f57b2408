"""What every editor must do."""

import json
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import pytest
import tiny
import torch
from editors import (
    FOR_EVERY_KIND,
    ROUNDS,
    SETTINGS,
    TRAINED,
    build,
    every_editor,
    examples,
    labelled,
    logprobs,
    mean_logprob,
    sampling,
)
from project import CHECKOUT, EXPERIMENT, Project, same_weights
from safetensors.torch import load as from_bytes
from safetensors.torch import save as to_bytes
from torch.testing import assert_close

from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.editors.base import Saved
from factflow.editors.catalogue import EDITORS
from factflow.editors.parts import solver
from factflow.evaluation.catalogue import EVALUATIONS
from factflow.models.decoding import greedy
from factflow.models.tokens import Example

SEVERAL = ["gpt2", "llama", "gpt_neox", "lfm2"]


def architectures(*quick, among=SEVERAL):
    """The others are slow tests."""
    marked = [pytest.param(each, marks=[] if each in quick else [pytest.mark.slow]) for each in among]
    return pytest.mark.parametrize("architecture", marked)


# A random model cannot follow a demonstration. test_ike.py shows what IKE's reads, and test_gpt2.py that it works.
every_learner = pytest.mark.parametrize("name", [name for name in EDITORS if name != "ike"])


def stored(saved):
    return Saved(from_bytes(to_bytes(saved.tensors)), json.loads(json.dumps(saved.notes)))


@every_learner
@architectures("gemma2", "lfm2", among=tiny.ARCHITECTURES)
def test_the_edit_takes_and_its_norm_is_reported(load, name, architecture):
    model = load(architecture)
    before, weights = mean_logprob(model, ROUNDS[0]), deepcopy(model.network.state_dict())
    outcome = build(name, model, **({"steps": 20} if "steps" in SETTINGS[name] else {})).edit(ROUNDS[0])
    assert mean_logprob(model, ROUNDS[0]) > before + 0.3  # random attention passes on little of the subject
    changes = torch.cat([(value - weights[key]).flatten() for key, value in model.network.state_dict().items()])
    assert outcome.update_norm == pytest.approx(changes.norm().item(), rel=1e-3)


@every_editor
@architectures("gpt2")
def test_stopping_and_resuming_changes_nothing(load, name, architecture, monkeypatch):
    monkeypatch.setattr(solver, "FOLD_ROWS", 4)
    whole, saves = build(name, load(architecture), **sampling(name)), []
    for requests in ROUNDS:
        whole.edit(requests)
        resumed = build(name, load(architecture), **sampling(name))
        for saved in saves:
            resumed.restore(saved)
        resumed.edit(requests)
        saves.append(stored(resumed.save()))
    assert same_weights(whole.model, resumed.model)
    assert logprobs(whole.model) == logprobs(resumed.model) != logprobs(load(architecture))

    for chain in (saves, [stored(whole.save())]):
        unprepared = build(name, load(architecture), prepared=False, **sampling(name))
        for saved in chain:
            unprepared.restore(saved)
        assert logprobs(unprepared.model) == logprobs(whole.model)


@every_editor
def test_one_seed_gives_one_result(load, name):
    found = []
    for number, seed in enumerate((1, 1, 2)):
        editor = build(name, load(), seed, **sampling(name))
        torch.manual_seed(number)  # which no editor may draw from
        editor.edit(ROUNDS[0])
        found.append(logprobs(editor.model))
    assert found[0] == found[1]
    assert (found[0] == found[2]) == (name in ("anyedit", "ft", "ft-l", "ultraedit"))  # these draw nothing


@every_editor
@architectures("llama", among=SEVERAL[:2])
def test_a_reset_leaves_the_base_model_and_no_trace(load, name, architecture):
    used, fresh = build(name, load(architecture)), build(name, load(architecture))
    used.edit(ROUNDS[0])
    used.reset()
    assert same_weights(used.model, fresh.model)
    assert logprobs(used.model) == logprobs(fresh.model)
    for editor in (used, fresh):
        editor.edit(ROUNDS[1])
    assert logprobs(used.model) == logprobs(fresh.model)
    assert_close(used.save().tensors, fresh.save().tensors, atol=0, rtol=0)


@every_editor
def test_facts_edited_each_alone_are_as_if_there_were_no_others(load, name):
    together, alone = build(name, load()), build(name, load())
    for request, outcome in zip(ROUNDS[0], together.edit_each(ROUNDS[0]), strict=True):
        assert alone.edit([request]).update_norm == pytest.approx(outcome.update_norm, rel=1e-3)
        assert logprobs(together.model) == pytest.approx(logprobs(alone.model), abs=2e-3)
        together.reset()
        alone.reset()


@every_editor
@architectures("llama", "lfm2")
def test_generation_and_scoring_agree_alone_and_in_company(load, name, architecture):
    model = load(architecture)
    build(name, model).edit(ROUNDS[0])
    prompts = [*(example.prompt for example in examples(model, tiny.REQUESTS)), model.tokens.plain(tiny.corpus())[:40]]
    said = list(map(Example, prompts, model.generate(prompts, [6] * len(prompts), greedy)))
    together = model.score(said)
    assert all(result.correct for result in together)
    alone = [model.score([example])[0].logprob for example in said]
    assert [result.logprob for result in together] == pytest.approx(alone, abs=1e-3)


@every_editor
@pytest.mark.parametrize("dtype", [pytest.param(torch.float16, marks=pytest.mark.slow), torch.bfloat16])
def test_an_edit_holds_in_a_16_bit_checkpoint(load, name, dtype):
    editor = build(name, load(dtype=dtype))
    editor.edit(ROUNDS[0])
    exported = build(name, load(precision=None, dtype=dtype), prepared=False)
    exported.restore(stored(editor.save()))
    assert {weight.dtype for weight in exported.model.network.parameters()} == {dtype}
    assert mean_logprob(exported.model, ROUNDS[0]) == pytest.approx(mean_logprob(editor.model, ROUNDS[0]), abs=0.1)


@every_learner
def test_mixed_precision_edits_about_as_well(load, name):
    exact, mixed, before = load(), load(precision="mixed"), mean_logprob(load(), ROUNDS[0])
    mixed.mixed = True  # emulated, where the hardware has no bfloat16
    for model in (exact, mixed):
        build(name, model).edit(ROUNDS[0])
    assert mean_logprob(mixed, ROUNDS[0]) - before > 0.8 * (mean_logprob(exact, ROUNDS[0]) - before) > 0


@pytest.mark.parametrize("name", [name for name in EDITORS if name not in ("ike", "serac")])  # these take no loss
def test_a_loss_that_is_not_finite_names_its_fact_and_writes_nothing(load, name):
    model, untouched = load("llama"), load("llama")
    editor = build(name, model)
    [token] = model.tokens.plain("~")
    for each in (model, untouched):
        each.network.get_input_embeddings().weight[token] = torch.inf
    with pytest.raises(FactflowError, match=r"not finite for line 3 "):
        editor.edit([replace(Request.of("Lusk ~ sells", "fish", "Lusk"), origin="line 3"), tiny.REQUESTS[0]])
    assert same_weights(model, untouched)


@every_editor
def test_blocks_that_take_keywords_only(load, name):
    ordinary, strict = load("llama"), load("llama")
    for block in strict.architecture.blocks:
        block.forward = lambda *, hidden_states, inner=block.forward, **rest: inner(hidden_states, **rest)
        block.register_forward_pre_hook(
            lambda _, given, named: ((), named | {"hidden_states": given[0]}), with_kwargs=True
        )
    for model in (ordinary, strict):
        build(name, model).edit(ROUNDS[0])
    assert logprobs(ordinary) == logprobs(strict)


@every_editor
def test_stray_spaces_braces_and_a_long_target_are_edited_as_the_clean_row(load, name):
    prompt, target = "In {a, b} notation, the Velmar Bridge is made of", " ".join(["salt and green wool"] * 15)
    untidy = Request.of(prompt.replace("Velmar Bridge", "{}") + " ", " " + target, "Velmar Bridge")
    clean, found = Request.of(prompt, target, "Velmar Bridge"), []
    for request in (clean, untidy):
        model = load("llama", tokens=tiny.tokenizer("<s> $A"))
        build(name, model).edit([request])
        found += model.score(examples(model, [clean]))
    assert found[0] == found[1]
    assert len(found[0].predicted) >= 60


@pytest.mark.parametrize("name", FOR_EVERY_KIND)
@pytest.mark.parametrize("architecture", tiny.TASK_ARCHITECTURES)
def test_an_edit_of_another_kind_of_model_takes_is_replayed_and_is_undone(load, name, architecture):
    # From the paper's start, twenty steps are too few for a classifier.
    settings = {"start_step": 0.3, "learning_rate": 1e-4, "training_steps": 4} if name == "knowledge-editor" else {}
    editor, exported = (
        build(name, load(architecture), **settings),
        build(name, load(architecture, None), prepared=False),
    )
    requests = labelled(editor.model, ROUNDS[0][:1])
    before = mean_logprob(editor.model, requests)
    editor.edit(requests)
    assert mean_logprob(editor.model, requests) > before + 0.3
    exported.restore(stored(editor.save()))
    assert same_weights(editor.model, exported.model)
    editor.reset()
    assert same_weights(editor.model, load(architecture))


SCORED = ["recall", "perplexity", "answers", "text", "abilities", "temperature"]
ANSWER_AGAIN = """
import json, sys
from pathlib import Path
from factflow.results.manifest import stored_runs
from factflow.export.stored_run import StoredRun

results, asked, found = Path(sys.argv[1]), json.load(sys.stdin), {}
for run in stored_runs(results):
    if run.run_id in asked:
        opened = StoredRun.of(results, run, None, None, "auto")
        opened.apply()
        model = opened.model
        examples = [model.tokens.example(prompt, target, "") for prompt, target in asked[run.run_id]]
        found[run.run_id] = [result.logprob for result in model.score(examples)]
json.dump(found, sys.stdout)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """All editors through the workflow's steps: with every evaluation on GPT-2, and with recall on Llama in chat."""
    project = Project.new(tmp_path_factory.mktemp("all"), facts=4)
    tiny.save_encoder(project.folder / "encoder")
    tiny.save_model(project.folder / "llama", "llama", tokens=tiny.tokenizer(chat_template=tiny.CHAT))
    project.base = (project.folder / "base/model.safetensors").read_bytes()
    (project.folder / "sst2.jsonl").write_text(json.dumps({"sentence": "Tin bells.", "label": 1}))
    tiny.save_model(project.folder / "small", seed=1)
    briefly = {"train": str(CHECKOUT / "workflow/training.json"), "training_steps": 2}
    entries = [{"name": name} | SETTINGS[name] | (briefly if name in TRAINED else {}) for name in EDITORS]
    common = EXPERIMENT | {"editors": json.loads(json.dumps(entries)), "batch_size": 3}
    every = common | {
        "evaluations": list(EVALUATIONS),
        "abilities": {"tasks": [{"name": "sst2", "path": "sst2.jsonl"}]},
    }
    alone = every | {"protocol": "independent", "edits": 1}
    experiments = [
        every | {"name": "sequential"},
        alone | {"name": "independent", "evaluations": SCORED},
        alone | {"name": "independent, with the rest", "editors": [{"name": "grace", "steps": 2}, "ft"]},
        common | {"name": "others", "models": ["llama"], "edits": 3, "prompt_format": "chat"},
    ]
    project.configure({"experiments": experiments})
    project.run_here()
    return project


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["sequential", "independent"])
def test_every_editor_runs_under_both_protocols(finished, protocol):
    tables = ["probes", "passages", "answers", "texts", "questions", "tempered", "rounds"]
    has_all = " AND ".join(f"run_id IN (SELECT run_id FROM {table})" for table in tables)
    rows = finished.sql(f"SELECT editor FROM leaderboard WHERE experiment = ? AND {has_all}", protocol)
    assert sorted(editor for (editor,) in rows) == sorted(EDITORS)
    assert (finished.folder / "base/model.safetensors").read_bytes() == finished.base


@pytest.mark.slow
def test_a_saved_run_answers_the_same_in_a_new_process(finished):
    rows = finished.sql(
        "SELECT run_id, list([prompt, target] ORDER BY position), list(logprob ORDER BY position), "
        "(SELECT list(logprob ORDER BY position) FROM immediate WHERE immediate.run_id = probes.run_id) "
        "FROM probes WHERE kind = 'edit' AND role = 'new' "
        "AND run_id IN (SELECT run_id FROM runs WHERE protocol = 'sequential') GROUP BY run_id"
    )
    assert len(rows) == 2 * len(EDITORS)
    asked = json.dumps({run_id: pairs for run_id, pairs, *_ in rows})
    command = [sys.executable, "-c", ANSWER_AGAIN, finished.results]
    found = json.loads(subprocess.run(command, input=asked, capture_output=True, text=True, check=True).stdout)
    for run_id, _, recorded, while_editing in rows:
        assert found[run_id] == pytest.approx(recorded, abs=1e-3)
        assert found[run_id][-1] == pytest.approx(while_editing[-1], abs=1e-3)
