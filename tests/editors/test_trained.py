"""MEND, KnowledgeEditor and SERAC, and the loop that trains them."""

import json
from dataclasses import asdict, replace
from itertools import product
from random import Random

import pytest
import tiny
import torch
from editors import TRAINED, build, examples, logprobs, trained
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from factflow.common.errors import FactflowError
from factflow.data.cases import Case, Probe, Request
from factflow.editors.knowledge_editor import root_mean_square
from factflow.editors.settings import TrainedWeights
from factflow.models.gradients import gradient_factors
from factflow.models.tokens import Example
from factflow.training import loop
from factflow.training.loop import History, Pool, Schedule, held_out, train

NAMES = ["".join(letters) for letters in product("BDKLMT", "aeiou", "lnrs")]


def fact(name):
    target = Random(name).choice(["salt", "fish", "wool"])
    probes = Probe("paraphrase", f"Why? {name} sells", target), Probe("neighbor", "The river flows into", old="the sea")
    return Case(0, Request.of(f"{name} sells", target, name), probes)


FACTS = list(map(fact, NAMES))


def untrained(name, model, **settings):
    network = build(name, model, prepared=False, **settings).untrained()
    network.begin(FACTS[:20], FACTS[20:24])
    return network


def changes_of(network, requests):
    batch = examples(network.model, requests)
    _, gradients = gradient_factors(network.maps.linears, network.model.answer_logits, batch)
    return gradients, network.changes(requests, batch, gradients)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mend", {"step": 1e-4, "step_learning_rate": 5e-4, "learning_rate": 1e-3, "edit_weight": 1}),
        ("knowledge-editor", {"training_steps": 40}),
        ("serac", {"learning_rate": 0.003, "training_steps": 60}),
    ],
)
def test_each_learns_to_write_facts_that_it_has_not_seen(model, name, settings):
    editor = build(name, model, prepared=False, **{"training_steps": 30, "validation_facts": 20} | settings)
    network, history = trained(editor, FACTS[10:])
    assert history.curves[0]["success"] == 0
    assert history.best_step == history.step
    parts = editor.supply
    editor.supply = lambda need: network.snapshot() if need == TrainedWeights() else parts(need)
    written = []
    for request in (each.request for each in FACTS[:10]):
        editor.edit([request])
        written += [result.correct for result in model.score(examples(model, [request]))]
        editor.reset()
    assert sum(written) >= 6


@pytest.mark.parametrize("name", TRAINED)
def test_training_goes_on_from_any_kept_state_to_the_same_end(load, name, monkeypatch):
    monkeypatch.setattr(loop, "KEEP_SECONDS", 0)
    schedule, kept = Schedule(steps=5, validations=2, validation_facts=4, seed=3), []

    def keep(state):
        kept.append(({key: value.clone() for key, value in state[0].items()}, json.dumps(asdict(state[1]))))

    whole = build(name, load(), prepared=False).untrained()
    history = train(whole, FACTS[:30], schedule, keep=keep)
    assert [row["step"] for row in history.curves] == [0, 2, 5]
    for tensors, notes in (kept[0], kept[3]):
        resumed = build(name, load(), prepared=False).untrained()
        again = train(resumed, FACTS[:30], schedule, kept=(tensors, History(**json.loads(notes))))
        assert again.curves == history.curves
        assert_close(resumed.snapshot(), whole.snapshot(), atol=0, rtol=0)


class Climber(loop.Learner):
    """Goes up by one a step, and is best at three."""

    def __init__(self):
        super().__init__()
        self.height = torch.nn.Parameter(torch.zeros(()))

    def begin(self, training, validation):
        pass

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), lr=1)

    def loss(self, draws):
        return -self.height * (1 if self.height < 8 else torch.nan), {}

    def validate(self):
        return {"merit": -abs(self.height.item() - 3)}


def test_the_best_state_is_the_one_that_is_left():
    learner = Climber()
    history = train(learner, FACTS, Schedule(6, 6, 4, 0))
    assert (history.best_step, learner.height.item(), history.curves[-1]["training_loss"]) == (3, 3, -5)


def test_training_that_diverges_or_has_too_few_facts_says_so():
    with pytest.raises(FactflowError, match=r"not finite at step 9\. Lower learning_rate"):
        train(Climber(), FACTS, Schedule(10, 1, 4, 0))
    with pytest.raises(FactflowError, match="9 training facts are too few"):
        train(Climber(), FACTS[:9], Schedule(1, 1, 4, 0))


@given(st.lists(st.sampled_from(FACTS), max_size=60), st.integers(2, 50))
def test_no_subject_is_in_both_training_and_validation(repeats, most):
    training, validation = held_out(FACTS + repeats, most)
    assert 2 <= len(validation) <= most
    assert {each.request.subject for each in training} == set(NAMES) - {each.request.subject for each in validation}


def test_every_item_is_drawn_about_as_often_and_never_twice_in_a_batch():
    pool, draws = Pool(range(40), lambda item: item), Random(0)
    batches = [pool.draw(3, draws) for _ in range(4000)]
    assert all(len(set(batch)) == 3 for batch in batches)
    assert all(240 < count < 360 for count in torch.tensor(batches).flatten().bincount().tolist())


def test_untrained_mend_only_standardises_and_its_blocks_get_a_gradient(model):
    network = untrained("mend", model, step=0.5)
    gradients, changes = changes_of(network, tiny.REQUESTS[:2])
    seen = [network.maps.gradients(network.pool.draw(5, Random(number))) for number in range(10)]
    for name, (left, right) in changes.items():
        alike = [key for key, shape in network.maps.shapes.items() if shape == network.maps.shapes[name]]
        rows = torch.cat([torch.cat(each[key], -1).flatten(0, 1) for each in seen for key in alike])
        rows, given = rows[rows.any(1)], torch.cat(gradients[name], -1)
        expected = (given - rows.mean(0)) / (rows.std(0) + 1e-7) * given.any(-1, keepdim=True)
        assert_close(torch.cat([left / 0.5, right], -1), expected, atol=1e-3, rtol=1e-3)
    network.loss(Random(0))[0].backward()
    assert all(block.up.grad.any() for blocks in network.shared.values() for block in blocks)


def test_validating_and_editing_leave_mends_statistics_alone(model):
    network = untrained("mend", model)
    before = network.snapshot()
    network.validate()
    changes_of(network, tiny.REQUESTS[:2])
    assert_close(network.snapshot(), before, atol=0, rtol=0)


def test_the_gated_factors_are_the_papers_matrix(model):
    network, outputs = untrained("knowledge-editor", model), []
    network.heads[0].register_forward_hook(lambda _, __, output: outputs.append(output[0, 0]))
    gradients, changes = changes_of(network, tiny.REQUESTS[1:2])
    [(name, (d_out, d_in))] = network.maps.shapes.items()
    a, c, b, e, eta = outputs[0].split([d_out, d_out, d_in, d_in, 1])
    gradient, change = (left[0].T @ right[0] for left, right in (gradients[name], changes[name]))
    assert_close(change, eta.sigmoid() * (a.softmax(0).outer(b) * gradient + c.softmax(0).outer(e)))
    assert_close(root_mean_square(*changes[name])[0], change.square().mean().sqrt())

    no_gradient = {name: tuple(map(torch.zeros_like, gradients[name]))}
    left, right = network.changes(tiny.REQUESTS[1:2], examples(model, tiny.REQUESTS[1:2]), no_gradient)[name]
    assert torch.linalg.matrix_rank(left[0].T @ right[0]) == 1


@pytest.mark.parametrize("constraint", ["kl", "l2"])
@pytest.mark.parametrize("margin", [1e-12, 1e3])
def test_the_multiplier_grows_while_the_constraint_is_violated_and_is_never_negative(model, constraint, margin):
    settings = {
        "edits_per_step": 100,
        "constraint": constraint,
        "margin": margin,
        "training_steps": 6,
        "validations": 6,
        "start_step": 0.1,
    }
    _, history = trained(build("knowledge-editor", model, prepared=False, **settings), FACTS[:30])
    multipliers = [row["multiplier"] for row in history.curves]
    assert multipliers == sorted(multipliers, reverse=margin > 1)
    assert multipliers[-1] > 2 if margin < 1 else multipliers[-1] == 0


def test_the_margin_tightens_only_after_a_success_and_down_to_its_least(model):
    network, margins = untrained("knowledge-editor", model, margin=1, least_margin=0.7), []
    for success in (0.9, 0.95, 0.5, 0.95):
        network.after_validation({"success": success})
        margins.append(network.margin.item())
    assert margins == pytest.approx([1, 0.8, 0.8, 0.7])


def test_training_on_paraphrases_changes_the_loss_and_needs_some(model):
    losses = [untrained("knowledge-editor", model, paraphrases=on).loss(Random(0)) for on in (False, True)]
    assert ["equivalence" in figures for _, figures in losses] == [False, True]
    assert losses[0][0] != losses[1][0]
    with pytest.raises(FactflowError, match="no training fact has one"):
        trained(
            build("knowledge-editor", model, prepared=False, paraphrases=True), [replace(f, probes=()) for f in FACTS]
        )


def test_a_loop_writes_again_only_until_the_fact_holds(load):
    settings, [request] = {"training_steps": 0, "start_step": 0.02}, tiny.REQUESTS[:1]
    looping, by_hand = (
        build("knowledge-editor", load(), loops=50, **settings),
        build("knowledge-editor", load(), **settings),
    )
    times = looping.edit([request]).details["steps"]
    assert 1 < times < 50
    for _ in range(times):
        assert not by_hand.model.score(examples(by_hand.model, [request]))[0].correct
        by_hand.edit([request])
    assert logprobs(by_hand.model) == logprobs(looping.model)
    assert looping.model.score(examples(looping.model, [request]))[0].correct


def test_serac_gives_the_small_models_answer_in_scope_and_exactly_the_base_models_outside(load):
    editor, base = build("serac", load()), load()
    editor.edit(tiny.REQUESTS[:2])
    asked, parts = examples(base, tiny.REQUESTS), editor.network
    with torch.no_grad():
        vectors = parts.encoder.first_states([request.prompt for request in tiny.REQUESTS])
    similarity, nearest = (-torch.cdist(vectors, vectors[:2]).square()).exp().max(1)
    scores = editor.model.score(asked)
    assert [result.routed for result in scores] == (similarity > 0.5).tolist()

    outside = [example for example, result in zip(asked, scores, strict=True) if not result.routed]
    assert editor.model.score(outside) == base.score(outside) != []
    for example, result, entry in zip(asked, scores, nearest.tolist(), strict=True):
        if result.routed:
            edit = tiny.REQUESTS[entry]
            shown = Example(base.tokens.encode(f"{edit.prompt} {edit.target}\n") + example.prompt, example.answer)
            assert result.logprob == pytest.approx(parts.small.score([shown])[0].logprob, abs=1e-3)


def test_serac_refuses_a_small_model_with_another_vocabulary(load):
    with pytest.raises(FactflowError, match="lacks the base model's vocabulary"):
        build("serac", load("llama", tokens=tiny.tokenizer(marks_start=True)))
