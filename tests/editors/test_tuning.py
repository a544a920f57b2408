"""The fine-tuning editors and UltraEdit, against ordinary backward passes."""

from collections import Counter
from copy import deepcopy

import pytest
import tiny
import torch
from editors import ROUNDS, build, change, examples, logprobs
from peft import LoraConfig, inject_adapter_in_model
from project import same_weights
from torch.testing import assert_close

from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.editors.parts import losses as answer_loss

ONE_TOKEN = [Request.of(tiny.ROWS[row][0], target) for row, target in ((0, "copper"), (2, "fish"), (4, "flute"))]


def token_losses(model, example, last_position=False):
    logits = model.network(torch.tensor([example.inputs], device=model.device)).logits[0].log_softmax(-1)
    first = len(example.prompt) - 1
    return torch.stack([-logits[first + n * (not last_position), token] for n, token in enumerate(example.answer)])


def changed(model, before):
    return {name for name, value in model.network.state_dict().items() if not value.equal(before[name])}


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "phi"])
@pytest.mark.parametrize(
    ("name", "changes"),
    [("ft", {}), ("ft", {"loss": "last_position", "layers": (0, 3)}), ("ft-l", {"epsilon": 0.01, "layers": (3,)})],
)
def test_fine_tuning_equals_adam_on_the_weights(load, architecture, name, changes, monkeypatch):
    monkeypatch.setattr(answer_loss, "CPU_TRAINING_TOKENS", 10)  # so that a mini-batch takes several passes
    fast, slow = load(architecture), load(architecture)
    editor = build(name, fast, steps=3, learning_rate=0.005, **changes)
    weights = [each for layer in editor.settings.layers for each in slow.architecture.linear(layer).parameters()]
    for requests in ROUNDS[:2]:
        editor.edit(requests)
        starts = [weight.detach().clone() for weight in weights]
        adam = torch.optim.Adam([weight.requires_grad_() for weight in weights], lr=0.005)
        for batch in [requests[:2], requests[2:]] * 3:
            adam.zero_grad()
            losses = [token_losses(slow, example, "loss" in changes).mean() for example in examples(slow, batch)]
            torch.stack(losses).mean().backward()
            adam.step()
            for weight, start in zip(weights, starts, strict=True):
                weight.data.clamp_(start - changes.get("epsilon", 9), start + changes.get("epsilon", 9))
    assert logprobs(fast) == pytest.approx(logprobs(slow), abs=0.02)


def test_ft_l_moves_no_entry_further_than_epsilon_in_a_round(model):
    editor = build("ft-l", model, epsilon=0.01)
    for number, requests in enumerate(ROUNDS[:2], start=1):
        editor.edit(requests)
        assert change(model, 2).abs().max().item() == pytest.approx(number * 0.01, rel=1e-3)


def test_the_two_losses_differ_only_for_answers_of_several_tokens(load):
    for requests, same in ((ONE_TOKEN, True), (tiny.REQUESTS[3:4], False)):
        one, other = build("ft", load()), build("ft", load(), loss="last_position")
        for editor in (one, other):
            editor.edit(requests)
        assert same_weights(one.model, other.model) == same


def test_fine_tuning_stops_at_a_low_loss(model):
    details = build("ft", model, steps=500, stop_loss=3).edit(ONE_TOKEN).details
    assert details["steps"] < 500
    assert 2 < details["loss"] < 3


@pytest.mark.parametrize(("trains", "blocks"), [("block", "0"), ("all_blocks", "0123")])
def test_de_caos_baselines_train_whole_blocks_until_the_prediction_is_right(load, trains, blocks):
    settings = {"trains": trains, "layers": (0,), "optimizer": "rmsprop", "learning_rate": 1e-4, "until": "correct"}
    model, earlier = load(), load()
    before = deepcopy(model.network.state_dict())
    steps = build("ft", model, steps=300, **settings).edit(ONE_TOKEN[:1]).details["steps"]
    build("ft", earlier, steps=steps - 2, **settings).edit(ONE_TOKEN[:1])  # the last step only looks
    assert [each.score(examples(each, ONE_TOKEN[:1]))[0].correct for each in (earlier, model)] == [False, True]
    matrices = ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"]
    assert changed(model, before) == {f"transformer.h.{n}.{matrix}.weight" for n in blocks for matrix in matrices}


def test_locft_visits_every_fact_so_far_once_an_epoch_with_an_end_token(model, monkeypatch):
    editor, seen, backward = build("locft", model, steps=3), [], answer_loss.AnswerLoss.backward
    editor.edit(ROUNDS[0])
    monkeypatch.setattr(answer_loss.AnswerLoss, "backward", lambda *given: seen.extend(given[2]) or backward(*given))
    editor.edit(ROUNDS[1])
    epochs = [tuple(example.request for example in seen[first : first + 6]) for first in range(0, len(seen), 6)]
    assert [Counter(epoch) for epoch in epochs] == [Counter(tiny.REQUESTS[:6])] * 3
    assert len(set(epochs)) == 3
    assert {example.tokens[-1] for example in seen} == {model.tokens.tokenizer.eos_token_id}


def test_locft_in_rounds_equals_one_run_on_the_latest_answers(load):
    stream, once = build("locft", load()), build("locft", load())
    correction = Request.of(ROUNDS[0][0].prompt, "granite")
    for requests in (ROUNDS[0], [correction, *ROUNDS[1]]):
        stream.edit(requests)
    once.edit([correction, *ROUNDS[0][1:], *ROUNDS[1]])
    assert same_weights(stream.model, once.model)


@pytest.mark.parametrize(("architecture", "modules"), [("gpt2", ["c_attn"]), ("llama", ["q_proj", "v_proj"])])
def test_lora_equals_pefts_adapter_trained_round_after_round(load, architecture, modules):
    fast, slow = load(architecture), load(architecture)
    editor = build("lora", fast, dropout=0)
    config = LoraConfig(r=2, lora_alpha=4, target_modules=modules, fan_in_fan_out=architecture == "gpt2")
    inject_adapter_in_model(config, slow.network)
    for path in editor.linears:
        slow.network.get_submodule(path).lora_A["default"].weight.data.copy_(editor.factors[f"{path}.a"])
    assert logprobs(slow) == pytest.approx(logprobs(fast), abs=1e-4)  # B starts at zero

    for requests in ROUNDS[:2]:
        editor.edit(requests)
        adam = torch.optim.Adam([each for each in slow.network.parameters() if each.requires_grad], lr=0.01)
        for example in examples(slow, requests) * 4:
            adam.zero_grad()
            token_losses(slow, example).mean().backward()
            adam.step()
    assert logprobs(fast) == pytest.approx(logprobs(slow), abs=0.02)
    changes = [fast.weights.current(name) - fast.weights.base(name) for name in fast.weights.changed()]
    assert [torch.linalg.matrix_rank(each, rtol=1e-4) for each in changes] == [2] * 4 * len(modules)


def test_lora_names_the_maps_that_it_could_adapt(model):
    with pytest.raises(FactflowError, match=r"has no 'c_fx'\. Did you mean 'c_fc'"):
        build("lora", model, target_modules=("mlp.c_proj", "c_fx"))


def collected(model, linears, requests):
    """Per linear map, its inputs and output gradients at the tokens that predict the answers, side by side."""
    rows = {linear: [] for linear in linears}
    for batch in (examples(model, requests[:2]), examples(model, requests[2:])):
        for example in batch:
            seen = {}

            def keep(linear, inputs, outputs, seen=seen):
                seen[linear] = inputs[0], outputs.requires_grad_()

            hooks = [linear.register_forward_hook(keep) for linear in linears]
            loss = token_losses(model, example).sum() / sum(len(each.answer) for each in batch)
            gradients = torch.autograd.grad(loss, [seen[linear][1] for linear in linears])
            for linear, gradient, hook in zip(linears, gradients, hooks, strict=True):
                rows[linear].append(torch.cat([seen[linear][0], gradient], dim=2)[0, -len(example.answer) :].detach())
                hook.remove()
    return [torch.cat(own).double() for own in rows.values()]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_ultraedit_equals_its_formula_with_running_statistics(load, architecture):
    fast, slow = load(architecture), load(architecture)
    editor, history = build("ultraedit", fast, up_layers=(), learning_rate=1e-3), []
    for requests in ROUNDS[:2]:
        editor.edit(requests)
        history += collected(slow, [slow.architecture.linear(2), slow.architecture.linear(3)], requests)
        for layer, rows in zip((2, 3), history[-2:], strict=True):
            standard = (rows - torch.cat(history).mean(0)) / (torch.cat(history).std(0) + 1e-7)
            inputs, wanted = rows[:, :-32], -1e-3 * standard[:, :-32].square().sum(1, True) * standard[:, -32:]
            identity = torch.eye(inputs.shape[1], device=inputs.device)
            slow.architecture.matrix(layer).add_(torch.linalg.solve(inputs.T @ inputs + identity, inputs.T @ wanted).T)
    for layer in (2, 3):
        assert_close(fast.architecture.matrix(layer), slow.architecture.matrix(layer), atol=1e-4, rtol=0)
        assert change(fast, layer).abs().max() > 1e-2


def test_ultraedit_is_linear_in_its_rate_and_spares_inputs_that_it_did_not_see(load):
    slow, quick = load(), load()
    [rows] = collected(slow, [slow.architecture.linear(2)], ROUNDS[0])
    for model, rate in ((slow, 1e-3), (quick, 3e-3)):
        build("ultraedit", model, learning_rate=rate).edit(ROUNDS[0])
    assert_close(3 * change(slow, 2), change(quick, 2), atol=1e-5, rtol=0)
    unseen = torch.linalg.svd(rows[:, :-32].float()).Vh[len(rows) :]
    assert (change(quick, 2) @ unseen.T).norm() < 1e-4 * change(quick, 2).norm()


def test_ultraedit_writes_a_round_of_many_tokens_in_few_rows_and_replays_it(load, monkeypatch):
    requests = [Request.of(each.prompt, f"{each.target} " * 12, each.subject) for each in tiny.REQUESTS]
    short, whole, replayed = (build("ultraedit", load("llama")) for _ in range(3))
    short.edit(requests)
    replayed.restore(saved := short.save())
    monkeypatch.setattr("factflow.editors.ultraedit.shortened", lambda keys, wanted, _: (keys, wanted))
    whole.edit(requests)
    assert saved.notes["round_sizes"] == [short.model.shape.mlp_width] < whole.save().notes["round_sizes"]
    for matrix in short.settings.matrices():
        assert_close(change(replayed.model, *matrix), change(whole.model, *matrix), atol=1e-5, rtol=1e-3)


def test_ultraedit_survives_a_single_row(model):
    assert build("ultraedit", model, layers=(2,), up_layers=()).edit(ONE_TOKEN[:1]).update_norm == 0
