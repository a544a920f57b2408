"""Text that the model itself supplies: samples of its own writing, and names made up from its vocabulary."""

import math
import random
from string import ascii_lowercase, ascii_uppercase

import torch
from torch import Tensor

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.models.decoder import Decoder
from factflow.models.tokens import Tokens


def own_text(model: Decoder, tokens: int, window: int, seed: int, progress: Progress = silent) -> Tensor:
    """Sampled from the model, each window the beginning of a new document: (tokens,)."""
    tokenizer = model.tokens.tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise FactflowError("the tokenizer has no start or end token to sample from. Use a text file as the corpus.")
    texts = model.sample([[start]] * math.ceil(tokens / window), 1 + window, seed, progress=progress)
    return torch.tensor(texts)[:, 1:].flatten()[:tokens]


def vocabulary(tokens: Tokens) -> list[str]:
    """The text that each token adds after a word."""
    before = tokens.plain("a")
    return [tokens.continuation(before, [token]) for token in range(len(tokens.tokenizer))]


def made_up_names(tokens: Tokens, count: int) -> list[str]:
    """One to three capitalised words each, from the vocabulary's pieces. A corpus of our size has too few real ones."""
    pieces = vocabulary(tokens)
    heads = [piece for piece in pieces if piece.startswith(" ") and piece[1:].isalpha() and piece.istitle()]
    tails = [piece for piece in pieces if piece.isalpha() and piece.islower() and len(piece) <= 4]
    if not heads or not tails:  # a vocabulary of single letters, or with no capitals
        heads, tails = [f" {letter}" for letter in ascii_uppercase], list(ascii_lowercase)
    draws = random.Random(0)

    def word() -> str:
        return draws.choice(heads) + "".join(draws.choices(tails, k=draws.choice([0, 0, 1, 1, 2])))

    return ["".join(word() for _ in range(draws.choice([1, 2, 2, 3]))).strip() for _ in range(count)]
