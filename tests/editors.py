"""Every editor, set up for the tiny models."""

import tempfile
from functools import cache
from importlib import import_module
from statistics import fmean

import pytest
import tiny
import torch

from factflow.editors.settings import LocateSettings, OrdinaryText, SentenceEncoder, TrainingFacts
from factflow.facts import Fact, Probe, Request
from factflow.models.encoder import Encoder
from factflow.models.reading import score
from factflow.plan.catalogue import EDITORS

LAYERS = (0, 1)
SEARCH = {"layers": LAYERS, "contexts": tiny.CONTEXTS, "steps": 8, "learning_rate": 0.3, "clamp": 2}
MEMIT = SEARCH | {"covariance_weight": 10}
TUNING = {"layers": (2,), "steps": 8, "learning_rate": 0.02, "mini_batch": 2}
SETTINGS = {
    "memit": MEMIT,
    "alphaedit": SEARCH | {"threshold": 0.3, "ridge": 1},
    "dipedit": SEARCH | {"threshold": 0.3, "ridge": 1},
    "rome": SEARCH | {"layers": (0,), "clamp": 4},
    "prune": MEMIT,
    "rect": MEMIT,
    "ft": TUNING,
    "ft-l": TUNING | {"epsilon": 0.05},
    "locft": TUNING,
    "ultraedit": {"layers": (2, 3), "up_layers": (1,), "learning_rate": 0.005, "mini_batch": 2},
    "grace": {"layers": (2,), "steps": 8},
    "melo": {"layers": (2, 3), "steps": 8, "facts_per_block": 2},
    "wise": {"layers": (2,), "contexts": tiny.CONTEXTS, "steps": 8, "learning_rate": 0.1, "threshold": 0.5}
    | {"store_every": 2, "merge_every": 4},
    "ike": {"demonstrations": 3},
}
ROUNDS = [tiny.REQUESTS[:3], tiny.REQUESTS[3:6], tiny.REQUESTS[6:7]]
TRAINING = [
    Fact(
        number,
        Request.of(f"{name} sells", "salt", name),
        (Probe("paraphrase", f"Why? {name} trades in", "salt"), Probe("neighbor", f"Old {name} sells", "salt", "fish")),
    )
    for number, name in enumerate(f"{first}{last}" for first in "ABCDEFGH" for last in "aeiou")
]
every_editor = pytest.mark.parametrize("name", EDITORS)


@cache
def encoder():
    with tempfile.TemporaryDirectory() as folder, torch.device("cpu"):
        return Encoder(tiny.save_encoder(folder), torch.device("cpu"))


def supply(model, settings):
    """Stands in for the workflow's artifacts."""
    statistics = tiny.statistics(model, LAYERS) if isinstance(settings, LocateSettings) else None
    others = {
        OrdinaryText: lambda: {"tokens": torch.tensor(tiny.windows(model), device="cpu").flatten()},
        TrainingFacts: lambda: TRAINING,
        SentenceEncoder: encoder,
    }
    return lambda need: others[type(need)]() if type(need) in others else statistics(need)


def build(name, model, seed=0, prepared=True, **changes):
    module, _, kind = EDITORS[name].partition(":")
    module = import_module(module)
    settings = module.Settings(**SETTINGS[name] | changes).fitted(model.shape)
    editor = getattr(module, kind)(model, settings, seed, supply(model, settings))
    if prepared:
        editor.prepare()
    return editor


def sampling(name):
    """Settings that leave the contexts to the seed."""
    return {"contexts": None, "prefixes": 2} if "contexts" in SETTINGS[name] else {}


def examples(model, requests):
    return [model.tokens.example(request.prompt, request.target, request) for request in requests]


def logprobs(model, requests=tiny.REQUESTS):
    return [result.logprob for result in score(model, examples(model, requests))]


def mean_logprob(model, requests):
    return fmean(result.logprob / len(result.predicted) for result in score(model, examples(model, requests)))


def change(model, layer, role="down"):
    name = model.layout.name(layer, role)
    return model.weights.current(name) - model.weights.base(name)
