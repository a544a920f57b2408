"""Ordinary text, and the second moment of a layer's keys over it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from factflow.errors import FactflowError
from factflow.models.generation import sample
from factflow.models.model import LanguageModel
from factflow.models.packing import Pack, Places
from factflow.models.products import multiply
from factflow.progress import Progress, silent

BAND = 512  # rows of the covariance at a time


def own_text(model: LanguageModel, tokens: int, window: int, seed: int, progress: Progress = silent) -> Tensor:
    """Sampled from the model, each window the beginning of a new document: (tokens,)."""
    tokenizer = model.tokens.tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise FactflowError("the tokenizer has no start or end token to sample from. Use a text file as the corpus.")
    texts = sample(model, [[start]] * math.ceil(tokens / window), 1 + window, seed, progress=progress)
    return torch.tensor(texts)[:, 1:].flatten()[:tokens]


@torch.no_grad()
def covariances(
    model: LanguageModel, layers: Sequence[int], windows: Sequence[list[int]], progress: Progress = silent
) -> dict[int, Tensor]:
    """Per layer, the mean of k kᵀ over every token, uncentred: (d_in, d_in), on the CPU. One pass serves all layers."""

    def work(pack: Pack, places: Places) -> dict[int, Tensor]:
        tokens = [place for nodes in places.values() for place in nodes]  # a shared token counts once for each window
        return {
            layer: keys.flatten(0, 1)[tokens].float().T.contiguous() for layer, keys in model.keys(layers, pack).items()
        }

    width = model.layout.matrix(layers[0]).shape[1]
    sums = {layer: torch.zeros(width, width, dtype=torch.float64, device=model.device) for layer in layers}
    total, done = sum(map(len, windows)), 0
    for batch in model.map_rows(work, windows, 2 * len(layers) * width):
        for layer, keys in batch.items():  # (d_in, tokens)
            for row in range(0, width, BAND):  # the matrix is symmetric, so only its upper half is summed
                sums[layer][row : row + BAND, row:] += multiply(keys[row : row + BAND], keys[row:])
        done += batch[layers[0]].shape[1]
        progress(done / total)
    means = {layer: sums.pop(layer).div_(total).float().triu_().cpu() for layer in layers}
    return {layer: upper + upper.triu(1).T for layer, upper in means.items()}
