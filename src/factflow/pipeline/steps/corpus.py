"""Tokenise a stretch of a corpus, or sample one from the model."""

from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from factflow.common.errors import FactflowError
from factflow.data.corpus import file_text, wikipedia_text
from factflow.models.loading import load_decoder, load_tokenizer
from factflow.models.tokens import Tokens
from factflow.pipeline.steps.context import JobContext
from factflow.statistics.sampling import own_text
from factflow.storage.store import read_header


def run(job: JobContext, corpus: str, skip: int, tokens: int, window: int) -> None:
    found = _sampled(job, skip, tokens, window) if corpus == "self" else _read(job, corpus, skip, tokens, window)
    with job.output() as file:
        save_file({"tokens": found.int()}, file, job.metadata(window=window))


def read_windows(path: Path) -> list[list[int]]:
    return [window.tolist() for window in load_file(path)["tokens"].split(read_header(path)["window"])]


def _read(job: JobContext, corpus: str, skip: int, tokens: int, window: int) -> torch.Tensor:
    pieces = wikipedia_text() if corpus == "wikipedia" else file_text(Path(corpus))
    stream = Tokens(load_tokenizer(job.model_folder), window).stream(pieces)
    wanted, count, parts = skip + tokens, 0, []
    while len(part := np.fromiter(islice(stream, min(wanted - count, 65536)), np.int32)):
        parts.append(part)
        count += len(part)
        job.progress(count / wanted)
    if count < wanted:
        use = f"the statistics take {skip:,} and perplexity {tokens:,} more" if skip else f"{tokens:,} are asked for"
        remedy = "Lower statistics.tokens, or name another text under held_out" if skip else "Lower tokens, or add text"
        raise FactflowError(f"the corpus {corpus} has {count:,} tokens, but {use}. {remedy}.")
    return torch.from_numpy(np.concatenate(parts)[skip:])


def _sampled(job: JobContext, seed: int, tokens: int, window: int) -> torch.Tensor:
    """Held-out text differs from the statistics' by its seed."""
    return own_text(load_decoder(job.model_folder, job.device), tokens, window, seed, job.progress)
