"""One round of each editor with its default settings, on random weights. Needs only torch and transformers."""

import gc
import random
from functools import cache
from importlib import import_module

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

from benchmarks.shapes import random_network
from benchmarks.timing import measured, report
from factflow.common.errors import FactflowError
from factflow.data.cases import Request
from factflow.editors.catalogue import EDITORS
from factflow.editors.settings import Covariance, NullSpace, OrdinaryText, TrainedWeights
from factflow.models.device import choose_device, peak_memory_mb
from factflow.models.loading import adopt
from factflow.statistics.covariance import MOMENTS
from factflow.statistics.null_space import split_directions

NEED_AN_ENCODER = ("ike", "serac")
SYLLABLES = [consonant + vowel for consonant in "bdklmn" for vowel in "aeiou"]
WORDS = [first + second for first in SYLLABLES for second in SYLLABLES]


def words(draws, count):
    return " ".join(draws.choices(WORDS, k=count))


def byte_tokenizer():
    """Reads any text, as Tutor's templates need, and has a token for each word."""
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator([" ".join(WORDS), " ".join(WORDS).title()], 2000, 1, False, ["</s>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")


def random_request(draws):
    return Request.of(f"{words(draws, 2)} {{}} {words(draws, 4)}", words(draws, 1), words(draws, 3).title())


def editor_for(name, model, windows):
    """A trained editor's network is as it starts its training."""

    @cache
    def moments(of):
        layers = [need.layer for need in settings.needs() if getattr(need, "of", None) == of]
        return MOMENTS[of](model, layers, windows)

    def supply(need):
        match need:
            case Covariance(layer, of):
                return {"covariance": moments(of)[layer]}
            case NullSpace(layer, threshold):
                return split_directions(moments("text")[layer].to(model.device), threshold)
            case OrdinaryText():
                return {"tokens": torch.tensor(windows).flatten()}
            case TrainedWeights():
                return editor.untrained().snapshot()

    module, _, kind = EDITORS[name].partition(":")
    settings = import_module(module).Settings().fitted(model.shape)
    editor = getattr(import_module(module), kind)(model, settings, supply=supply)
    editor.prepare()
    return editor


def one_round(name, model, windows, requests):
    editor = editor_for(name, model, windows)
    if on_gpu := model.device.type == "cuda":  # a process's own peak cannot be reset
        torch.cuda.reset_peak_memory_stats()
    with measured() as cost:
        editor.edit(requests)
    return f"{cost.seconds:.1f} s" + on_gpu * f", {peak_memory_mb(model.device) / 1024:.1f} GiB"


def run(options):
    device, draws = choose_device(options.device), random.Random(0)
    model = adopt(random_network(options.shape, device), byte_tokenizer(), device, "mixed")
    windows = [model.tokens.encode(words(draws, 256))[:256] for _ in range(options.tokens // 256)]
    requests = [random_request(draws) for _ in range(options.facts)]
    for name in options.editors or [name for name in EDITORS if name not in NEED_AN_ENCODER]:
        try:
            report(f"{name}, {len(requests)} facts", one_round(name, model, windows, requests))
        except FactflowError as error:
            report(name, error)
        model.undo()
        gc.collect()  # an editor and its parts refer to each other
