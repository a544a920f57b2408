"""Every editor and evaluation on one card and on two: `--device cuda`, or `--device standin` without a GPU.

These need only torch, transformers and pytest, and accelerate for two cards.
"""

import json
from dataclasses import replace

import golden
import pytest
import tiny
import torch
from editors import ROUNDS, build, devices_of, every_editor, labelled, logprobs

from factflow.evaluation.catalogue import EVALUATIONS
from factflow.models.decoder import Decoder
from factflow.models.loading import load_model
from factflow.models.placement import put_on
from factflow.models.runners.packed import PackedRunner
from factflow.models.runners.padded import PaddedRunner

VALUES = json.loads(golden.FILE.read_text())
# The card of each block. Inputs arrive on card 0, so most editors write on the other, and many on both.
LAYOUTS = {"one card": None, "two cards": (1, 0, 1, 1), "two cards otherwise": (0, 1, 0, 1)}
FAMILIES = {"mixtral": tiny.EXPERTS, "gemma2": {}, "lfm2": {}}


def slow_unless(quick, *values):
    return pytest.param(*values, marks=[] if quick else [pytest.mark.slow])


def card_of_each_part(network, layout):
    """As accelerate would cut it: whole blocks, and the modules around them. An untied head goes to the second card."""
    places = {}
    for name, module in network.named_modules():
        if name.startswith(tuple(f"{placed}." for placed in places)):
            continue
        if isinstance(module, torch.nn.ModuleList):
            places |= {f"{name}.{number}": layout[number] for number in range(len(module))}
        elif not list(module.children()):
            places[name] = int(module is network.get_output_embeddings() and not network.config.tie_word_embeddings)
    return places | {name: 0 for name in network.state_dict() if not name.startswith(tuple(places))}


@pytest.fixture(params=[slow_unless(name == "two cards", name) for name in LAYOUTS])
def cards(request, device, monkeypatch):
    """Decides where the networks that are loaded go."""

    def spread(network, _):
        places = {name: f"{device}:{card}" for name, card in card_of_each_part(network, layout).items()}
        return accelerate.dispatch_model(network, places)

    monkeypatch.setattr("factflow.models.loading.choose_device", lambda _: torch.device(device))
    if layout := LAYOUTS[request.param]:
        if torch.get_device_module(device).device_count() < 2:
            pytest.skip("needs two GPUs")
        accelerate = pytest.importorskip("accelerate")
        monkeypatch.setattr("factflow.models.loading.put_on", spread)


def as_stored(saved):
    return replace(saved, tensors={key: tensor.to("cpu", copy=True) for key, tensor in saved.tensors.items()})


def run_by(runner, model):
    if isinstance(model, Decoder):
        model.runner = runner(model)
    return model


@pytest.mark.parametrize(
    ("name", "workload", "runner"),
    [
        slow_unless((workload, runner) == ("table", PackedRunner), name, workload, runner)
        for name, workload in golden.EDITS
        for runner in ([PackedRunner, PaddedRunner] if workload == "table" else [PackedRunner])
    ],
)
def test_an_editor_gives_the_cpus_values_and_the_same_again_when_restored(load, cards, name, workload, runner):
    editor, found = golden.editing(lambda architecture: run_by(runner, load(architecture)), name, workload)
    assert found == golden.roughly(VALUES[f"{name}, {workload}"])

    requests = labelled(editor.model, tiny.REQUESTS[:3])
    edited, saved = logprobs(editor.model, requests), as_stored(editor.save())
    editor.reset()
    editor.restore(saved)
    assert logprobs(editor.model, requests) == pytest.approx(edited, abs=1e-4)


@pytest.mark.parametrize("runner", [PackedRunner, slow_unless(False, PaddedRunner)])
@pytest.mark.parametrize("name", EVALUATIONS)
def test_an_evaluation_gives_the_cpus_values(tmp_path, device, cards, name, runner):
    found = golden.measured(tmp_path, name, "plain", lambda model: run_by(runner, model), device)
    assert found == golden.roughly(VALUES[f"{name}, plain"])


@pytest.mark.slow
@every_editor
def test_a_run_that_is_cut_and_resumed_gives_identical_results(load, cards, name):
    whole, resumed = (build(name, load("llama")) for _ in range(2))
    whole.edit(ROUNDS[0])
    resumed.restore(as_stored(whole.save()))
    for editor in (whole, resumed):
        editor.edit(ROUNDS[1])
    assert logprobs(whole.model) == logprobs(resumed.model)


@pytest.mark.parametrize("name", [slow_unless(name == "holdfast", name) for name in ("holdfast", "alphaedit", "tutor")])
@pytest.mark.parametrize("architecture", [slow_unless(name == "mixtral", name) for name in FAMILIES])
def test_experts_norms_and_hybrids_give_the_cpus_values(tmp_path, device, cards, monkeypatch, architecture, name):
    folder, found = tiny.save_model(tmp_path, architecture, **FAMILIES[architecture]), []
    for _ in range(2):
        model = load_model(folder, "cpu", "float32")
        build(name, model).edit(ROUNDS[0])
        found.append((model.device.type, logprobs(model)))
        monkeypatch.undo()  # which leaves the second on the CPU
    assert found == [(device, golden.roughly(found[1][1])), ("cpu", found[1][1])]


def test_a_callers_network_stays_on_its_cards(load, cards):
    model = load("llama")
    before = devices_of(model)
    put_on(model.network, model.device)
    assert devices_of(model) == before
