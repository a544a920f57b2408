"""Holdfast against a plain version that takes one fact and one row at a time, and solves densely."""

import math
from contextlib import ExitStack

import pytest
import tiny
import torch
from editors import LAYERS, ROUNDS, build, change, logprobs
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

from benchmarks import plain
from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.editors.parts.contexts import rows_of
from factflow.editors.parts.solver import Solver
from factflow.editors.settings import Covariance
from factflow.models.tokens import Tokens
from factflow.statistics import covariance
from factflow.statistics.sampling import made_up_names

CLOSE = {"atol": 2e-3, "rtol": 1e-2}


def answer_logprob(model, example, subject, deltas):
    with ExitStack() as hooks:
        for layer, delta in zip(LAYERS, deltas, strict=True):
            hooks.enter_context(plain.added(model.architecture.blocks[layer], [len(subject) - 1], delta))
        logits = model.network(plain.padded(model, [example.inputs])).logits[0, -len(example.answer) :]
    return logits.log_softmax(-1)[range(len(logits)), example.answer].sum()


def plain_search(model, fact, metrics, settings):
    """The δs, and the sum of the gradients that were followed."""
    start = plain.activations(model, LAYERS[0], fact.subjects[:1])[1][0, -1]
    deltas, followed = torch.zeros(2, len(LAYERS), len(start), device=model.device)
    for _ in range(settings.steps):
        deltas = deltas.detach().requires_grad_()
        bare, in_context = (answer_logprob(model, fact.examples[row], fact.subjects[row], deltas) for row in (0, 1))
        p = ((bare + in_context).double() / 2).exp()
        if p >= settings.confidence:
            break
        against = ((1 - p) / p).log()
        (gradient,) = torch.autograd.grad(against, deltas)
        direction = torch.stack([metric.inverse() @ own for metric, own in zip(metrics, gradient, strict=True)])
        wanted = against.item() - math.log((1 - settings.confidence) / settings.confidence) + 0.5
        size = min(1.3 * wanted / (direction * gradient).sum(), settings.stride * start.norm() / direction.norm())
        deltas, followed = deltas - size * direction, followed + size * gradient
    return deltas.detach(), followed


def plain_edit(model, rounds, settings, supply):
    text, names, gradients = (
        [supply(Covariance(layer, of))["covariance"].to(model.device) for layer in LAYERS]
        for of in ("text", "names", "gradients")
    )
    held = [len(c) * (settings.text_weight * c + settings.name_weight * n) for c, n in zip(text, names, strict=True)]
    held = [m.double() + 0.01 * m.trace() / len(m) * torch.eye(len(m), device=model.device) for m in held]
    width, earlier = len(gradients[0]), []
    for requests in rounds:
        metrics = []
        for number, own in enumerate(gradients):
            memory = sum(torch.outer(each[number], each[number]) for each in earlier) * width / max(len(earlier), 1)
            added = settings.damping * torch.eye(width, device=model.device) + settings.memory_weight * memory
            metrics.append(own + own.trace() / width * added)
        facts = [rows_of(request, settings.contexts, model.tokens) for request in requests]
        deltas, followed = zip(*(plain_search(model, fact, metrics, settings) for fact in facts), strict=True)
        earlier += [normalize(each, dim=1) for each in followed]
        for number, layer in enumerate(LAYERS):
            keys = [[plain.activations(model, layer, [row])[0][0, -1] for row in fact.subjects] for fact in facts]
            keys = torch.stack([bare / 4 + 3 / 4 * sum(others) / len(others) for bare, *others in keys]).double()
            room = (keys @ held[number].inverse() @ keys.T).diagonal().mean()
            weight = max(1, settings.strength / (1 - settings.strength) / room)
            addresses = torch.linalg.solve(held[number] / weight + keys.T @ keys, keys.T).T.float()
            held[number] += keys.T @ keys
            model.weights.add(model.architecture.name(layer), torch.stack(deltas)[:, number], addresses)


@pytest.mark.parametrize(
    ("architecture", "confidence", "strength"), [("gpt2", 0.9, 0), ("gptj", 0.9, 0.99), ("llama", 0.002, 0.5)]
)
def test_it_equals_the_plain_version(load, architecture, confidence, strength):
    editor, slow = build("holdfast", load(architecture), confidence=confidence, strength=strength), load(architecture)
    plain_edit(slow, ROUNDS[:2], editor.settings, editor.supply)
    steps = [editor.edit(requests).details["steps"] for requests in ROUNDS[:2]]
    assert (min(steps) < editor.settings.steps) == (confidence < 0.9)  # so some facts have left their batch
    for layer in LAYERS:
        assert change(slow, layer).norm() > 0.1
        assert_close(change(editor.model, layer), change(slow, layer), **CLOSE)


@pytest.mark.parametrize(("room", "strength", "share"), [(0.25, 0, 0.2), (0.25, 0.6, 0.6), (9, 0.6, 0.9)])
def test_a_lone_key_gets_what_its_room_allows_and_at_least_the_strength(room, strength, share):
    solver = Solver(room * torch.eye(3, dtype=torch.float64))
    key, wanted = torch.tensor([[0.6, 0, 0.8]]), torch.tensor([[1.0, -2]])
    left, right = solver.solve(key, solver.strengthened(key, wanted, strength))
    assert_close(key @ right.T @ left, share * wanted)


def test_a_fact_that_holds_already_changes_nothing(model):
    editor, before = build("holdfast", model, confidence=1e-30), logprobs(model)
    assert [editor.edit(requests).update_norm for requests in ROUNDS] == [0, 0, 0]
    assert logprobs(model) == before


def test_a_metric_with_no_inverse_names_the_remedy(model):
    editor = build("holdfast", model)
    editor.metric.matrices *= 0
    with pytest.raises(FactflowError, match="Raise damping"):
        editor.edit(ROUNDS[0])


def test_the_models_last_layer_can_be_edited(model):
    editor = build("holdfast", model, prepared=False, layers=(2, 3))
    editor.supply = tiny.statistics(model, (2, 3), covariance.MOMENTS)
    editor.prepare()
    editor.edit([Request.of("Lusk sells", "fish")])
    assert change(model, 3).norm() > 0


def test_its_state_does_not_grow_and_a_save_holds_one_gradient_a_fact(model):
    editor = build("holdfast", model)
    for requests in ROUNDS:
        editor.edit(requests)
        assert editor.metric.memory.shape == (len(LAYERS), 32, 32)
        assert editor.save().tensors["gradients"].shape == (len(requests), len(LAYERS), 32)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_the_gradients_covariance_is_the_mean_over_every_predicted_token(load, architecture):
    model, gradients = load(architecture), []
    windows = [*tiny.windows(model, tokens=100), [7]]
    for window in windows[:-1]:
        zeros = torch.zeros(len(window) - 1, 32, device=model.device, requires_grad=True)
        with model.architecture.linear(1).register_forward_hook(lambda _, __, output, zeros=zeros: output + zeros):
            tokens = plain.padded(model, [window])
            loss = cross_entropy(model.network(tokens[:, :-1]).logits[0], tokens[0, 1:], reduction="sum")
        gradients += torch.autograd.grad(loss, zeros)[0]
    expected = torch.stack([torch.outer(each, each) for each in gradients]).mean(0)
    assert_close(covariance.gradient_covariances(model, [0, 1], windows)[1], expected.cpu(), **CLOSE)


def test_the_names_covariance_is_at_their_last_tokens_alone_and_after_text(model, monkeypatch):
    monkeypatch.setattr(covariance, "made_up_names", lambda *_: ["Ora Island", "Old Lusk", "A", "B"])
    [window] = tiny.windows(model, tokens=32)
    lead = model.tokens.decode(window[:10])
    rows = map(model.tokens.encode, ["Ora Island", f"{lead}. Old Lusk", f"{lead}. B"])  # no text's first token
    keys = torch.stack([plain.activations(model, 1, [row])[0][0, -1] for row in rows])
    assert_close(covariance.name_covariances(model, [1], [window])[1], (keys.T @ keys / 3).cpu(), **CLOSE)


@pytest.mark.parametrize("marks_start", [False, True])
def test_made_up_names_are_varied_capitalised_and_the_same_each_time(marks_start):
    tokens = Tokens(tiny.tokenizer(marks_start=marks_start), 256)
    names = made_up_names(tokens, 200)
    assert names == made_up_names(tokens, 200)
    assert len(set(names)) > 150
    assert all(name.istitle() and 1 <= len(name.split()) <= 3 for name in names)
