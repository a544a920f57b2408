"""What planning needs to know of a model, read from its config without loading it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from factflow.common.errors import FactflowError, choices, quoted
from factflow.data.cases import plainly

EVERY_KIND = ("decoder", "encoder-decoder", "classifier")
RELATIVE_CONTEXT = 512  # what T5 was trained on; its positions set no limit
# Of a backward pass on a CPU: more adds padding, and fewer leaves the products too small to be quick.
BATCH_TOKENS = 512
WEIGHT_SHARE = 0.55  # of a GPU's memory; an editor's matrices and the batches need the rest


@dataclass(frozen=True)
class Shape:
    depth: int
    width: int  # d
    mlp_width: int  # d_in
    vocabulary: int
    context: int  # the most tokens that attend to each other; packed rows have no sliding window
    kind: str = "decoder"  # one of EVERY_KIND, or "encoder": a model with no head, until it is fine-tuned
    labels: tuple[str, ...] = ()  # a classifier's

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        def largest(*keys: str) -> int:
            return max(config.get(key) or 0 for key in keys)

        depth = largest("num_hidden_layers", "n_layer") or largest("n_layers", "num_layers")
        depth = max(depth, largest("encoder_layers", "decoder_layers", "num_decoder_layers"))
        width = largest("hidden_size", "n_embd") or largest("d_model", "dim")
        context = largest("max_position_embeddings", "n_positions")
        context = context or RELATIVE_CONTEXT * ("relative_attention_num_buckets" in config)
        if not depth or not width or not context or not (kind := _kind(config)):
            raise FactflowError(
                "its config.json describes no decoder language model, encoder-decoder or classifier of texts. "
                "Choose one such as GPT-2, Llama, T5 or BERT."
            )
        if config.get("quantization_config"):
            raise FactflowError("its weights are quantised, so they cannot take small changes. Use the original model.")
        if largest("num_local_experts", "num_experts", "n_routed_experts"):
            raise FactflowError("it is a mixture of experts, with no single MLP to write into. Choose a dense model.")
        sliding = config.get("sliding_window") if config.get("use_sliding_window", True) else None
        mlp_width = largest("intermediate_size", "n_inner", "ffn_dim", "hidden_dim", "d_ff", "encoder_ffn_dim")
        labels = _labels(config) if kind == "classifier" else ()
        return cls(
            depth, width, mlp_width or 4 * width, config["vocab_size"], min(context, sliding or context), kind, labels
        )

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
    def write_bytes(self) -> int:
        """What a least-squares write holds for each layer."""
        return self.matrix_bytes + self.square_bytes

    @property
    def loss_bytes(self) -> int:
        """For a token whose loss is read: its logits, their log-probabilities and the gradient."""
        return 3 * 4 * self.vocabulary

    @property
    def search_bytes(self) -> int:
        """About what a token takes in a search: every block's activations, and logits for one token in three."""
        return 4 * (self.depth * self.block_floats + self.vocabulary)


def _kind(config: Mapping[str, Any]) -> str | None:
    def built_as(*endings: str) -> bool:
        return all(name.endswith(endings) for name in config.get("architectures") or ["ForCausalLM"])

    if built_as("ForSequenceClassification"):
        return "classifier"
    if config.get("is_encoder_decoder"):
        return "encoder-decoder"
    if built_as("ForCausalLM", "LMHeadModel"):
        return "decoder"
    return "encoder" if built_as("ForMaskedLM", "ForPreTraining") else None


def _labels(config: Mapping[str, Any]) -> tuple[str, ...]:
    names = config.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}  # transformers' own default
    if len(names) < 2 or config.get("problem_type") not in (None, "single_label_classification"):
        raise FactflowError("it does not choose one label out of several. Use a classifier that does.")
    return tuple(str(names[number]) for number in sorted(names, key=int))


def label_number(text: str, labels: Sequence[str], name: object) -> int:
    """Whatever the letter case."""
    for number, label in enumerate(labels):
        if plainly(label) == plainly(text):
            return number
    raise FactflowError(f"{name}: {quoted(text)} is none of the classifier's labels. {choices(text, labels)}")
