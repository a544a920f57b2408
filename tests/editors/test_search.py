from dataclasses import replace

import pytest
import tiny
import torch
from torch.testing import assert_close

from benchmarks import plain
from factflow.data.cases import Request
from factflow.editors.memit import Settings
from factflow.editors.parts.contexts import rows_of
from factflow.editors.parts.search import AdamSearch
from factflow.models.runners import base

SETTINGS = Settings(layers=(1,), steps=8, learning_rate=0.3, clamp=1.0)
CLOSE = {"atol": 2e-3, "rtol": 1e-3}


def rows(model, requests=tiny.REQUESTS, contexts=tiny.CONTEXTS):
    return [rows_of(request, contexts, model.tokens) for request in requests]


def search(model, facts, settings, project=None):
    return AdamSearch(model, settings, lambda: project)(facts)


def assert_equals_plain(model, facts, settings, project=None):
    targets = search(model, facts, settings, project)
    for fact, target in zip(facts, targets, strict=True):
        start, delta, steps = plain.search(model, fact, settings, project)
        assert_close(target.start, start, **CLOSE)
        assert_close(target.delta, delta, **CLOSE)
        assert target.steps == steps
    return targets


@pytest.mark.parametrize("template", [None, "<s> $A"])
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_the_fast_search_equals_the_plain_one(load, architecture, template):
    model = load(architecture, tokens=tiny.tokenizer(template))
    targets = assert_equals_plain(model, rows(model), SETTINGS)
    assert all(target.delta.norm() > 0.1 for target in targets)


def test_facts_that_finish_leave_the_batch(model):
    midway = sorted(target.loss for target in search(model, rows(model), replace(SETTINGS, steps=4)))[4]
    targets = assert_equals_plain(model, rows(model), replace(SETTINGS, stop_loss=midway + 1e-3))
    assert len({target.steps for target in targets}) >= 3


@pytest.mark.parametrize(
    ("request_", "contexts"),
    [
        (Request.of("A", "copper"), ["{}"]),  # nothing before the subject
        (Request.of("A is made of", "copper", "A"), tiny.CONTEXTS),
        (Request.of("The Velmar Bridge is made of", "copper"), tiny.CONTEXTS),  # nothing after it
        (Request.of("Lusk sells", "copper " * 60, "Lusk"), tiny.CONTEXTS),
        (tiny.REQUESTS[0], ["{}", "{}", "Lusk sells {} the"]),
    ],
)
def test_unusual_rows(model, request_, contexts):
    assert_equals_plain(model, rows(model, [request_], contexts), SETTINGS)


def test_the_last_block_can_be_edited(model):
    assert_equals_plain(model, rows(model, [Request.of("Lusk sells", "fish")]), replace(SETTINGS, layers=(3,)))


def test_a_projection_reaches_adam(model):
    keep = (torch.arange(32) < 16).to(model.device)
    targets = assert_equals_plain(model, rows(model), SETTINGS, lambda gradients: gradients * keep)
    assert all(target.delta[16:].count_nonzero() == 0 for target in targets)


def test_one_step_makes_no_update(model):
    assert all(target.delta.count_nonzero() == 0 for target in search(model, rows(model), replace(SETTINGS, steps=1)))


@pytest.mark.parametrize("clamp", [0.01, 0.1])
def test_delta_stays_within_the_clamp(model, clamp):
    shares = [
        target.delta.norm() / target.start.norm()
        for target in search(model, rows(model), replace(SETTINGS, clamp=clamp))
    ]
    assert max(shares).item() == pytest.approx(clamp, rel=1e-5)


def test_delta_depends_on_neither_the_other_facts_nor_the_batches(model, monkeypatch):
    facts = rows(model, [*tiny.REQUESTS, Request.of("Lusk" + " sells" * 40, "fish", "Lusk")])
    together = search(model, facts, SETTINGS)
    monkeypatch.setattr(base, "BATCH_TOKENS", 1)
    for one, other in zip(together, search(model, facts, SETTINGS), strict=True):
        assert_close(one.delta, other.delta, **CLOSE)


def test_mixed_precision_finds_nearly_the_same_targets(model):
    exact = search(model, rows(model), SETTINGS)
    model.mixed = True
    for one, other in zip(exact, search(model, rows(model), SETTINGS), strict=True):
        assert other.delta.dtype == torch.float32
        assert not one.delta.equal(other.delta)
        assert other.loss == pytest.approx(one.loss, abs=0.3)
