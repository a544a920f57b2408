"""Sentence embeddings, for editors that retrieve by meaning."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoModel

from factflow.common.errors import FactflowError, first_line
from factflow.models.loading import WEIGHTS_ONLY, load_tokenizer

BATCH = 64
MOST_TOKENS = 256


class Encoder:
    """The mean of a transformer's last hidden states, as in sentence-transformers' all-MiniLM and all-mpnet models."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        try:
            network = AutoModel.from_pretrained(folder, dtype="float32", **WEIGHTS_ONLY)
        except (OSError, ValueError, SafetensorError) as error:
            raise FactflowError(f"cannot load the encoder {folder}: {first_line(error)}.") from error
        self.network, self.tokenizer = network.to(device).eval(), load_tokenizer(folder)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors on the CPU: (texts, d)."""
        sums = self.in_batches(lambda batch: self._states(batch).sum(1), texts)
        return torch.nn.functional.normalize(sums, dim=1)

    @torch.no_grad()
    def in_batches(self, embed: Callable[[Sequence[str]], Tensor], texts: Sequence[str]) -> Tensor:
        """For any number of texts, on the CPU."""
        order = sorted(range(len(texts)), key=lambda number: len(texts[number]))
        ordered = [texts[number] for number in order]
        found = [embed(ordered[start : start + BATCH]).cpu() for start in range(0, len(texts), BATCH)]
        return torch.cat(found)[torch.tensor(order, device="cpu").argsort()]

    def first_states(self, texts: Sequence[str]) -> Tensor:
        """The last hidden state of each text's first token."""
        return self._states(texts)[:, 0]

    def _states(self, texts: Sequence[str]) -> Tensor:
        """(texts, tokens, d), with zeros for padding."""
        batch = self.tokenizer(list(texts), padding=True, padding_side="right", truncation=True, max_length=MOST_TOKENS)
        batch = {key: torch.tensor(rows, device=self.network.device) for key, rows in batch.items()}
        return self.network(**batch).last_hidden_state * batch["attention_mask"][..., None]
