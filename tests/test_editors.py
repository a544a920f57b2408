"""What every editor must do, and that each equals its paper's plain algorithm."""

from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from statistics import fmean

import pytest
import tiny
import torch
from project import same_weights
from torch.testing import assert_close

from benchmarks import plain
from factflow.editors import write
from factflow.editors.contexts import Rows, sample_prefixes
from factflow.editors.dipedit import Memory
from factflow.editors.settings import Covariance, NullSpace
from factflow.errors import FactflowError
from factflow.facts import Request
from factflow.models.reading import score
from factflow.plan.catalogue import EDITORS

LAYERS = (0, 1)
SEARCH = {"layers": LAYERS, "contexts": tiny.CONTEXTS, "steps": 8, "learning_rate": 0.3, "clamp": 2}
SETTINGS = {
    "memit": SEARCH | {"covariance_weight": 10},
    "alphaedit": SEARCH | {"threshold": 0.3, "ridge": 1},
    "dipedit": SEARCH | {"threshold": 0.3, "ridge": 1},
}
ROUNDS = [tiny.REQUESTS[:3], tiny.REQUESTS[3:6], tiny.REQUESTS[6:7]]
every_editor = pytest.mark.parametrize("name", EDITORS)


def build(name, model, seed=0, prepared=True, **changes):
    module, _, kind = EDITORS[name].partition(":")
    module = import_module(module)
    editor = getattr(module, kind)(model, module.Settings(**SETTINGS[name] | changes), seed)
    if prepared:
        editor.prepare(tiny.statistics(model, LAYERS))
    return editor


def mean_logprob(model, requests):
    examples = [model.tokens.example(request.prompt, request.target, request) for request in requests]
    return fmean(result.logprob / len(result.predicted) for result in score(model, examples))


@every_editor
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_the_edit_takes_and_changes_only_the_chosen_matrices(load, name, architecture):
    model = load(architecture)
    before, weights = mean_logprob(model, ROUNDS[0]), deepcopy(model.network.state_dict())
    outcome = build(name, model, steps=20).edit(ROUNDS[0])
    assert mean_logprob(model, ROUNDS[0]) > before + 0.3  # random attention passes on little of the subject
    changes = {
        key: value - weights[key] for key, value in model.network.state_dict().items() if not value.equal(weights[key])
    }
    assert list(changes) == model.layout.names[:2]
    assert outcome.update_norm == pytest.approx(torch.stack(list(changes.values())).norm().item(), rel=1e-4)


@every_editor
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_rounds_equal_the_plain_algorithm(load, name, architecture):
    fast, slow, base = load(architecture), load(architecture), load(architecture)
    editor = build(name, fast)
    settings, statistics = editor.settings, tiny.statistics(slow, LAYERS)
    covariances = {layer: statistics(Covariance(layer))["covariance"] for layer in LAYERS}
    used = {layer: statistics(NullSpace(layer, 0.3))["used"] for layer in LAYERS}
    solve = plain.memit_solve(covariances, 10) if name == "memit" else plain.alphaedit_solve(used, 1)
    memory, steer = Memory(32, settings), None
    for requests in ROUNDS:
        editor.edit(requests)
        facts = [Rows.of(request, tiny.CONTEXTS, slow.tokens) for request in requests]
        plain.edit(slow, facts, settings, solve, steer)
        if name == "dipedit":
            for fact in facts:
                memory.absorb(plain.at_ends(plain.activations(slow, 1, fact.subjects)[1], fact.subjects))
            removed = (memory.bases.T @ memory.shares().diag() @ memory.bases).float().to(slow.device)
            steer = lambda gradients, removed=removed: gradients - gradients @ removed  # noqa: E731
    for layer in LAYERS:
        ours, expected = (model.layout.matrix(layer) - base.layout.matrix(layer) for model in (fast, slow))
        assert (ours - expected).norm() < 5e-3 * expected.norm()


@every_editor
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_facts_written_at_the_last_token_become_the_top_answer(load, name, architecture):
    model = load(architecture)
    requests = [Request.of(tiny.ROWS[row][0], target) for row, target in ((0, "copper"), (2, "fish"), (4, "flute"))]
    loose = {key: value / 10 for key, value in SETTINGS[name].items() if key in ("ridge", "covariance_weight")}
    build(name, model, steps=40, clamp=4, **loose).edit(requests)
    examples = [model.tokens.example(request.prompt, request.target, request) for request in requests]
    assert [result.predicted for result in score(model, examples)] == [example.answer for example in examples]


@every_editor
def test_blocks_that_take_keywords_only(load, name):
    ordinary, strict = load("llama"), load("llama")
    for block in strict.layout.blocks:
        block.forward = lambda *, hidden_states, inner=block.forward, **rest: inner(hidden_states, **rest)
        block.register_forward_pre_hook(
            lambda _, given, named: ((), named | {"hidden_states": given[0]}), with_kwargs=True
        )
    for model in (ordinary, strict):
        build(name, model).edit(ROUNDS[0])
    assert same_weights(ordinary, strict)


@every_editor
def test_stopping_and_resuming_changes_nothing(load, name, monkeypatch):
    monkeypatch.setattr(write, "FOLD_ROWS", 4)
    whole, saves = build(name, load(), contexts=None), []
    for requests in ROUNDS:
        whole.edit(requests)
        resumed = build(name, load(), contexts=None)
        for saved in saves:
            resumed.restore(saved)
        resumed.edit(requests)
        saves.append(resumed.save())
    assert same_weights(whole.model, resumed.model)

    unprepared = build(name, load(), prepared=False, contexts=None)
    unprepared.restore(whole.save())
    assert same_weights(whole.model, unprepared.model)


@every_editor
def test_one_seed_gives_one_result(load, name):
    editors = [build(name, load(), seed, contexts=None) for seed in (1, 1, 2)]
    for editor in editors:
        editor.edit(ROUNDS[0])
    assert len(editors[0].contexts) == 6
    assert same_weights(editors[0].model, editors[1].model)
    assert not same_weights(editors[0].model, editors[2].model)


@every_editor
@pytest.mark.parametrize("fold", [2, 256])
def test_a_reset_leaves_no_trace(load, name, fold, monkeypatch):
    monkeypatch.setattr(write, "FOLD_ROWS", fold)
    used, fresh = build(name, load()), build(name, load())
    used.edit(ROUNDS[0])
    used.reset()
    assert same_weights(used.model, fresh.model)
    for editor in (used, fresh):
        editor.edit(ROUNDS[1])
    assert same_weights(used.model, fresh.model)
    assert_close(used.save().tensors, fresh.save().tensors, atol=0, rtol=0)


@every_editor
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_edit_holds_in_a_16_bit_checkpoint(load, name, dtype):
    editor = build(name, load(dtype=dtype), steps=20)
    editor.edit(ROUNDS[0])
    exported = build(name, load(precision=None, dtype=dtype), prepared=False)
    exported.restore(editor.save())
    assert exported.model.network.dtype == dtype
    assert mean_logprob(exported.model, ROUNDS[0]) == pytest.approx(mean_logprob(editor.model, ROUNDS[0]), abs=0.1)


@every_editor
def test_a_loss_that_is_not_finite_names_its_fact_and_writes_nothing(load, name):
    model, untouched = load("llama"), load("llama")
    editor = build(name, model)
    [token] = model.tokens.plain("~")
    for each in (model, untouched):
        each.network.get_input_embeddings().weight[token] = torch.inf
    with pytest.raises(FactflowError, match=r"not finite for line 3 "):
        editor.edit([tiny.REQUESTS[0], replace(Request.of("Lusk ~ sells", "fish", "Lusk"), origin="line 3")])
    assert same_weights(model, untouched)


def test_sampled_prefixes_lose_their_braces(model):
    assert not {"{", "}"} & set("".join(sample_prefixes(model, ["a {} b", "{"], 4, seed=0)))


def test_memit_refuses_a_singular_covariance(model):
    with pytest.raises(FactflowError, match=r"Raise statistics\.tokens"):
        build("memit", model, prepared=False).prepare(lambda _: {"covariance": torch.ones(128, 128)})


@every_editor
def test_facts_searched_together_are_each_written_as_if_alone(load, name):
    together, alone = build(name, load()), build(name, load())
    for request, _ in zip(ROUNDS[0], together.edit_each(ROUNDS[0]), strict=True):
        alone.edit([request])
        assert_close(together.model.layout.matrix(1), alone.model.layout.matrix(1), atol=1e-4, rtol=0)
        together.reset()
        alone.reset()


@every_editor
def test_derived_settings_follow_the_models_scales(load, name):
    """The same function, with hidden states 8 times and keys 4 times the size, gets the same edit."""
    open_settings = dict.fromkeys(SETTINGS[name].keys() - SEARCH.keys()) | {"learning_rate": None, "weight_decay": 0}
    model, scaled = load("llama", rms_norm_eps=0.0), load("llama", rms_norm_eps=0.0)
    for key, weight in scaled.network.named_parameters():
        weight *= {"embed_tokens": 8, "o_proj": 8, "up_proj": 4, "down_proj": 2}.get(key.split(".")[-2], 1)
    before = mean_logprob(model, ROUNDS[0])
    editors = [build(name, each, **open_settings) for each in (model, scaled)]
    for editor in editors:
        editor.edit(ROUNDS[0])
    assert editors[0].derived.keys() == open_settings.keys() - {"weight_decay"}
    assert editors[1].derived["learning_rate"] == pytest.approx(8 * editors[0].derived["learning_rate"], rel=0.01)
    gain = mean_logprob(model, ROUNDS[0]) - before
    assert mean_logprob(scaled, ROUNDS[0]) - before == pytest.approx(gain, rel=0.03)
    assert gain > 0.1
