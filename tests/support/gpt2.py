"""Editors on real GPT-2, supplied from nothing but seeded draws and the project's own files."""

from functools import cache
from importlib import import_module
from pathlib import Path
from random import Random

import torch

from factflow.data.formats import Selection, read_dataset
from factflow.editors.catalogue import EDITORS
from factflow.editors.settings import (
    Covariance,
    NullSpace,
    OrdinaryText,
    SentenceEncoder,
    SmallModel,
    TrainedWeights,
    TrainingFacts,
)
from factflow.models.encoder import Encoder
from factflow.models.loading import load_model
from factflow.statistics.covariance import MOMENTS
from factflow.statistics.null_space import split_directions

GPT2 = "openai-community/gpt2"
LAYERS = [1, 2]
WINDOWS, WINDOW = 96, 64  # twice as many tokens as the keys have dimensions
WORDS = range(256, 50_000)  # the tokens after the single bytes, in the order of their frequency


def windows():
    """Words drawn by Zipf's law."""
    draws, weights = Random(0), [1 / (10 + rank) for rank in range(len(WORDS))]
    return torch.tensor(draws.choices(WORDS, weights, k=WINDOWS * WINDOW)).view(WINDOWS, WINDOW)


@cache
def shared_model():
    return load_model(GPT2, "cpu", "float32")


@cache
def moments(of, count):
    shared_model().undo()
    return MOMENTS[of](shared_model(), LAYERS, windows()[:count].tolist())


@cache
def null_space(layer, threshold):
    return split_directions(moments("text", WINDOWS)[layer], threshold)


def drawn_weights(network, scatter):
    """In the place of training: each parameter is moved at random, and rows get statistics of a likely size."""
    weights, draws = network.snapshot(), torch.Generator().manual_seed(0)
    for name, weight in weights.items():
        noise = 2 * torch.rand(weight.shape, generator=draws) - 1
        if name.startswith("sums"):
            mean, deviation = 0.01 * noise[1], 0.3 + 0.1 * noise[2]
            weight.copy_(torch.stack([torch.full_like(mean, 100), 100 * mean, 100 * mean**2 + 99 * deviation**2]))
        elif name != "steps":
            weight.add_(scatter * noise)
    return weights


def build(name, settings, model=None, scatter=0, text=None):
    """A prepared editor of an unedited model. With `text`, that many windows are both its statistics and its text."""

    def supply(need):
        match need:
            case Covariance():
                return {"covariance": moments(need.of, text or WINDOWS)[need.layer]}
            case NullSpace():
                return null_space(need.layer, need.threshold)
            case OrdinaryText() if text:
                return {"tokens": windows()[:text].flatten()}
            case OrdinaryText():
                return {"tokens": torch.tensor(model.tokens.plain("The harbour was quiet, and the boats were at sea."))}
            case TrainingFacts():
                return read_dataset(Path(__file__).parents[2] / "workflow/training.json", Selection()).facts
            case SentenceEncoder():
                return Encoder(need.model, model.device)
            case SmallModel():
                return load_model(need.model, "cpu", "float32")
            case TrainedWeights():
                return drawn_weights(editor.untrained(), scatter)

    model = model or shared_model()
    model.undo()
    module, _, kind = EDITORS[name].partition(":")
    module = import_module(module)
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    editor = getattr(module, kind)(model, module.Settings(**settings).fitted(model.shape), 0, supply)
    editor.prepare()
    return editor
