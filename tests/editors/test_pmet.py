"""PMET against its algorithm written plainly."""

from copy import deepcopy

import pytest
import tiny
import torch
from editors import LAYERS, ROUNDS, build, change
from torch.testing import assert_close

from benchmarks import plain
from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.editors.parts.locate import Target
from factflow.models.runners.base import Tap

ATTENTION = {"gpt2": "attn.c_proj", "llama": "self_attn.o_proj", "gpt_neox": "attention.dense", "lfm2": "conv.out_proj"}


def plain_search(model, fact, settings, attention):
    """Both vectors, and the number of steps."""
    block = model.architecture.blocks[settings.layers[-1]]
    linears = model.architecture.linear(settings.layers[-1]), block.get_submodule(attention)
    norms = torch.cat([model.runner.at_last_token(Tap(each, "output"), fact.subjects[:1]) for each in linears]).norm(
        dim=1
    )
    tokens = plain.padded(model, [*(example.inputs for example in fact.examples), fact.kl_row])
    places = [len(subject) - 1 for subject in [*fact.subjects, fact.kl_row]]
    deltas, weight = torch.zeros(2, 32, device=model.device, requires_grad=True), 1
    adam = torch.optim.Adam([deltas], lr=settings.learning_rate)
    for step in range(1, settings.steps + 1):
        with plain.added(linears[0], places, deltas[0]), plain.added(linears[1], places, deltas[1]):
            logprobs = model.network(tokens, use_cache=False).logits.log_softmax(-1)
        read = [(logprobs[n, len(e.prompt) - 1 : len(e.inputs)], e.answer) for n, e in enumerate(fact.examples)]
        nll = sum(-own[range(len(answer)), answer].mean() for own, answer in read) / len(read)
        edited = logprobs[-1, places[-1]]
        if step == 1:
            unedited = edited.detach()
        kl = settings.kl_factor * torch.nn.functional.kl_div(unedited, edited, log_target=True, reduction="sum")
        loss = weight * nll + kl + settings.weight_decay * (deltas.norm(dim=1) / norms**2).sum()
        answered = all(own.argmax(-1).tolist() == answer for own, answer in read)
        if loss < settings.stop_loss or (answered and kl <= 0.01) or step == settings.steps:
            break
        weight = 0.1 if answered else 1
        adam.zero_grad()
        loss.backward()
        adam.step()
        deltas.data *= (settings.clamp * norms / deltas.detach().norm(dim=1)).clamp(max=1)[:, None]
    return deltas.detach(), step


@pytest.mark.parametrize("architecture", ATTENTION)
@pytest.mark.parametrize("options", [{"clamp": 0.5}, {"kl_factor": 0, "steps": 14}, {"steps": 14}])
def test_the_search_equals_the_plain_one(load, architecture, options):
    editor = build("pmet", load(architecture), **options)
    requests = [tiny.REQUESTS[0], *(Request.of(f"{name} sells", "the") for name in ("Lusk", "Pell Abbey"))]
    facts = editor.contexts.rows(requests)
    targets = editor.search(facts)
    for fact, target in zip(facts, targets, strict=True):
        deltas, steps = plain_search(editor.model, fact, editor.settings, ATTENTION[architecture])
        assert_close(target.delta, deltas, atol=1e-2, rtol=1e-2)
        assert target.steps == steps
    if options.get("kl_factor") == 0:  # some stop because they are answered, while their loss is still high
        assert any(target.steps < 14 and target.loss > editor.settings.stop_loss for target in targets)


def test_attention_is_searched_but_only_the_mlps_change(model):
    editor, weights = build("pmet", model), deepcopy(model.network.state_dict())
    assert all(target.delta[1].norm() > 0.1 for target in editor.search(editor.contexts.rows(ROUNDS[0])))
    editor.edit(ROUNDS[0])
    changed = [key for key, value in model.network.state_dict().items() if not value.equal(weights[key])]
    assert changed == [model.architecture.name(layer) for layer in LAYERS]


def test_the_first_of_n_layers_changes_root_n_times_as_much_as_under_memit(load):
    pmet, memit = build("pmet", load()), build("memit", load())
    facts = pmet.contexts.rows(ROUNDS[0])
    targets = memit.search(facts)
    memit.write(facts, targets)
    pmet.write(facts, [Target(each.start, torch.stack([each.delta, -each.delta]), 0, 0) for each in targets])
    assert_close(change(pmet.model, 0), len(LAYERS) ** 0.5 * change(memit.model, 0), atol=1e-4, rtol=1e-3)


def test_a_block_with_no_attention_is_refused(load):
    with pytest.raises(FactflowError, match="block 1 has no attention"):
        build("pmet", load("mamba"))
