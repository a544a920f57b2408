"""ROME, PRUNE, RECT and MEMIT's protection: the properties that define them."""

import math

import pytest
import tiny
import torch
from editors import LAYERS, ROUNDS, build, change
from hypothesis import given
from hypothesis import strategies as st
from project import same_weights
from torch.testing import assert_close

from benchmarks import plain
from factflow.editors.parts.contexts import rows_of
from factflow.editors.prune import excess
from factflow.editors.settings import Covariance

REQUEST = tiny.REQUESTS[0]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gptj"])
@pytest.mark.parametrize("two_keys", [False, True])
@pytest.mark.parametrize("covariance", [False, True])
def test_rome_is_rank_one_and_gives_its_key_the_target(load, architecture, two_keys, covariance):
    model = load(architecture)
    editor = build("rome", model, layers=(1,), two_keys=two_keys, covariance=covariance, clamp=1)
    rows, linear = rows_of(REQUEST, tiny.CONTEXTS, model.tokens), model.architecture.linear(1)
    keys = model.last_keys(1, rows.subjects)
    z = linear(keys[0]) + plain.search(model, rows, editor.settings, after=linear)[1]
    editor.edit([REQUEST])

    assert_close(linear(keys[0] if two_keys else keys.mean(0)), z, atol=2e-3, rtol=0)
    _, values, directions = torch.linalg.svd(change(model, 1))
    assert values[1] < 1e-5 * values[0]
    weighting = editor.covariance(1) if covariance else torch.eye(keys.shape[1])
    assert torch.cosine_similarity(weighting.to(model.device) @ directions[0], keys.mean(0), dim=0).abs() > 0.999


def test_rome_writes_a_round_one_fact_after_another(load):
    together, apart = build("rome", load()), build("rome", load())
    together.edit(ROUNDS[0])
    for request in ROUNDS[0]:
        apart.edit([request])
    assert same_weights(together.model, apart.model)


def test_romes_contexts_are_half_short_and_half_long(model):
    editor = build("rome", model, contexts=None)
    editor.edit([REQUEST])
    lengths = list(map(len, editor.contexts.templates()))
    assert len(lengths) == 21
    assert sum(lengths[1:11]) < 0.75 * sum(lengths[11:])


def test_protecting_memit_equals_the_solve_with_the_earlier_keys(load):
    fast, slow = load(), load()
    editor = build("memit", fast, protect=True)
    held = {layer: 10 * editor.supply(Covariance(layer))["covariance"].double().to(slow.device) for layer in LAYERS}

    def solve(layer, keys, residuals):
        held[layer] += keys.double() @ keys.double().T
        return residuals.double() @ torch.linalg.solve(held[layer], keys.double()).T

    base = slow.architecture.matrix(1).clone()
    for requests in ROUNDS:
        editor.edit(requests)
        plain.edit(slow, [rows_of(request, tiny.CONTEXTS, slow.tokens) for request in requests], editor.settings, solve)
    expected = slow.architecture.matrix(1) - base
    assert (change(fast, 1) - expected).norm() < 5e-3 * expected.norm()


@given(st.integers(0, 1000), st.floats(0.1, 30))
def test_prune_restrains_the_large_singular_values_and_keeps_the_vectors(seed, ceiling):
    total = torch.randn(6, 9, generator=torch.Generator().manual_seed(seed))
    left, values, right = torch.linalg.svd(total, full_matrices=False)
    restrained = [ceiling + math.log(value / ceiling) if value > ceiling else value for value in values.tolist()]
    assert_close(total - excess(total, ceiling), left @ torch.tensor(restrained).diag() @ right, atol=1e-4, rtol=0)


def test_prune_equals_memit_while_no_singular_value_is_large(load):
    memit, prune = (build(name, load(), clamp=0.2) for name in ("memit", "prune"))
    doubling = build("prune", load(), clamp=0.2, doubling=True)
    for editor in (memit, prune, doubling):
        for requests in ROUNDS[:2]:
            editor.edit(requests)
    assert same_weights(memit.model, prune.model)
    assert_close(change(doubling.model, 1), 2 * change(memit.model, 1))


def test_prune_goes_on_from_the_unrestrained_weights(load):
    strong = {"clamp": 50, "learning_rate": 5, "covariance_weight": 0.1, "weight_decay": 0}
    memit, prune = build("memit", load(), **strong), build("prune", load(), **strong)
    ceiling = torch.linalg.matrix_norm(memit.model.architecture.matrix(1), 2).item()
    for requests in ROUNDS:
        memit.edit(requests)
        prune.edit(requests)
        total = change(memit.model, 1)
        assert torch.linalg.matrix_norm(total, 2) > 2 * ceiling
        assert_close(change(prune.model, 1), total - excess(total, ceiling), atol=1e-4, rtol=0)
    resumed = build("prune", load(), **strong)
    resumed.restore(prune.save())
    assert same_weights(resumed.model, prune.model)


def test_rect_keeps_the_relatively_largest_of_memits_entries(load):
    memit, rect = build("memit", load()), build("rect", load())
    for editor in (memit, rect):
        editor.edit(ROUNDS[0])
    for layer in LAYERS:
        full, masked = change(memit.model, layer), change(rect.model, layer)
        kept = masked != 0
        assert kept.sum() == round(0.4 * kept.numel())
        assert_close(masked[kept], full[kept], atol=1e-6, rtol=0)
        relative = (full / rect.model.weights.base(rect.model.architecture.name(layer))).abs()
        assert relative[kept].min() > 0.999 * relative[~kept].max()
