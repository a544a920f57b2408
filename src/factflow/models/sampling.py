"""Seeded text from the model."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import StaticCache

from factflow.models.model import LanguageModel
from factflow.progress import Progress, part, silent

CPU_CACHE_BYTES = 2**30


def sample(
    model: LanguageModel,
    openings: Sequence[list[int]],
    length: int,
    seed: int,
    top_k: int | None = None,
    progress: Progress = silent,
) -> Tensor:
    """Continue each opening to `length` tokens in all: (openings, length), on the CPU."""
    given = torch.tensor([(opening + [-1] * length)[:length] for opening in openings], device="cpu")  # -1: to be drawn
    draws = torch.rand(given.shape, generator=torch.Generator("cpu").manual_seed(seed), device="cpu")

    def work(rows: Sequence[int]) -> Tensor:
        report = part(progress, rows[0] / len(given), (rows[-1] + 1) / len(given))
        return _fill(model, given[list(rows)].to(model.device), draws[list(rows)].to(model.device), top_k, report)

    per_token = 8 * model.shape.depth * model.shape.width  # the attention cache
    batches = model.budget.map(work, range(len(given)), lambda _: length, per_token, CPU_CACHE_BYTES // per_token)
    return torch.cat([texts for _, texts in batches]).cpu()


@torch.no_grad()
def _fill(model: LanguageModel, tokens: Tensor, draws: Tensor, top_k: int | None, progress: Progress) -> Tensor:
    # All rows advance together, and keep their given tokens while those last, so none needs padding.
    length = tokens.shape[1]
    cache = StaticCache(config=model.network.config, max_cache_len=length)
    for position in range(1, length):
        hidden = model.network.base_model(input_ids=tokens[:, position - 1, None], cache=cache, use_cache=True)
        logits = model.logits(hidden.last_hidden_state[:, -1].to(model.device))[:, : len(model.tokens.tokenizer)]
        if top_k is not None:
            logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf)
        cumulative = logits.softmax(-1).cumsum(-1)
        drawn = torch.searchsorted(cumulative, (1 - draws[:, position, None]) * cumulative[:, -1:])[:, 0]
        tokens[:, position] = torch.where(tokens[:, position] < 0, drawn, tokens[:, position])
        progress(position / (length - 1))
    return tokens
