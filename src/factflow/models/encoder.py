"""Sentence embeddings, for editors that retrieve by meaning."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoModel

from factflow.errors import FactflowError, first_line
from factflow.models.loading import load_tokenizer

BATCH = 64
MOST_TOKENS = 256


class Encoder:
    """The mean of a transformer's last hidden states, as in sentence-transformers' all-MiniLM and all-mpnet models."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        try:
            network = AutoModel.from_pretrained(folder, dtype="float32", use_safetensors=True, trust_remote_code=False)
        except (OSError, ValueError, SafetensorError) as error:
            raise FactflowError(f"cannot load the encoder {folder}: {first_line(error)}.") from error
        self.network, self.tokenizer = network.to(device).eval(), load_tokenizer(folder)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors on the CPU: (texts, d)."""
        order, means = sorted(range(len(texts)), key=lambda number: len(texts[number])), []
        for start in range(0, len(texts), BATCH):
            batch = self.tokenizer(
                [texts[number] for number in order[start : start + BATCH]],
                padding=True,
                truncation=True,
                max_length=MOST_TOKENS,
            )
            batch = {key: torch.tensor(rows, device=self.network.device) for key, rows in batch.items()}
            means.append((self.network(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1).cpu())
        return torch.nn.functional.normalize(torch.cat(means), dim=1)[torch.tensor(order, device="cpu").argsort()]
