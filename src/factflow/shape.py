"""What planning needs to know of a model, read from its config without loading it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from factflow.errors import FactflowError

WEIGHT_SHARE = 0.55  # of a card's memory; an editor's matrices and the batches need the rest


@dataclass(frozen=True)
class Shape:
    depth: int
    width: int  # d
    mlp_width: int  # d_in
    vocabulary: int
    context: int  # the most tokens that attend to each other; packed rows have no sliding window

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        depth = config.get("num_hidden_layers") or config.get("n_layer")
        width = config.get("hidden_size") or config.get("n_embd")
        context = config.get("max_position_embeddings") or config.get("n_positions")
        decoder = all(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.get("architectures") or [])
        if not depth or not width or not context or not decoder:
            raise FactflowError(
                "its config.json describes no decoder language model. Choose one such as GPT-2 or Llama."
            )
        if config.get("quantization_config"):
            raise FactflowError("its weights are quantised, so they cannot take small changes. Use the original model.")
        if any(config.get(key) for key in ("num_local_experts", "num_experts", "n_routed_experts")):
            raise FactflowError("it is a mixture of experts, with no single MLP to write into. Choose a dense model.")
        sliding = config.get("sliding_window") if config.get("use_sliding_window", True) else None
        mlp_width = config.get("intermediate_size") or config.get("n_inner") or config.get("ffn_dim") or 4 * width
        return cls(depth, width, mlp_width, config["vocab_size"], min(context, sliding or context))

    @property
    def block_floats(self) -> int:
        """About how many activations one block holds for each token."""
        return 12 * self.width + 4 * self.mlp_width

    @property
    def matrix_bytes(self) -> int:
        """Of one of an MLP's matrices in float32."""
        return 4 * self.width * self.mlp_width

    @property
    def square_bytes(self) -> int:
        """Of a d_in × d_in matrix in float64."""
        return 8 * self.mlp_width**2

    @property
    def search_bytes(self) -> int:
        """About what a token takes in a search: every block's activations, and logits for one token in three."""
        return 4 * (self.depth * self.block_floats + self.vocabulary)
