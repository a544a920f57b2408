"""Classifiers and encoder-decoders, run by their own forward pass on padded rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, silent
from factflow.models.base import Model, Score
from factflow.models.decoding import plain_generation
from factflow.models.tokens import Example, LabelTokens, PairTokens

BEAMS = 5
ANSWER_TOKENS = 32


class TaskModel(Model):
    def __init__(self, network: PreTrainedModel, precision: str | None) -> None:
        super().__init__(network, precision)
        self.head = self.architecture.head
        if network.config.pad_token_id is None:
            raise FactflowError(f"this {network.config.model_type} model has no padding token. Set its pad_token_id.")

    @abstractmethod
    def _logits(self, examples: Sequence[Example]) -> Tensor:
        """`answer_logits`, in whatever precision is in force."""

    @abstractmethod
    def candidates(self, prompts: Sequence[list[int]], progress: Progress = silent) -> list[list[list[int]]]:
        """For each prompt, the few answers that the model finds likeliest."""

    def answer_logits(self, examples: Sequence[Example]) -> Tensor:
        with self.fast():
            return self._logits(examples)

    def score(
        self, examples: Sequence[Example], progress: Progress = silent, temperatures: Sequence[float] = ()
    ) -> list[Score]:
        sharing: dict[tuple[int, ...], list[Example]] = {}  # those that feed the same tokens, as all labels do
        for example in examples:
            sharing.setdefault((len(example.prompt), *example.inputs), []).append(example)

        def work(groups: Sequence[list[Example]]) -> list[dict[int, Score]]:
            logits = self._logits([group[0] for group in groups]).split([len(group[0].answer) for group in groups])
            return [
                {id(example): Score.of(own, example.answer, temperatures) for example in group}
                for group, own in zip(groups, logits, strict=True)
            ]

        found = self._map(work, list(sharing.values()), lambda group: len(group[0].inputs), progress)
        scores = {key: result for group in found for key, result in group.items()}
        return [scores[id(example)] for example in examples]

    @torch.no_grad()
    def _map[R](
        self,
        work: Callable[[Sequence[Any]], Sequence[R]],
        items: Sequence[Any],
        size: Callable[[Any], int],
        progress: Progress,
    ) -> list[R]:
        """A result for each item, from batches of like sizes."""
        order = sorted(range(len(items)), key=lambda number: size(items[number]))
        found: list[R] = []
        for _, results in self.budget.map(work, [items[number] for number in order], size, self.shape.search_bytes):
            found += results
            progress(len(found) / len(items))
        by_number = dict(zip(order, found, strict=True))
        return [by_number[number] for number in range(len(items))]

    def _padded(self, rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """The tokens, and which of them are no padding."""
        tensors = [torch.tensor(row, device="cpu") for row in rows]
        tokens = pad_sequence(tensors, batch_first=True, padding_value=self.network.config.pad_token_id)
        lengths = tokens.new_tensor(list(map(len, rows)))
        return tokens.to(self.device), (torch.arange(tokens.shape[1], device="cpu") < lengths[:, None]).to(self.device)


class Classifier(TaskModel):
    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, precision: str | None) -> None:
        super().__init__(network, precision)
        self.tokens = LabelTokens(tokenizer, self.shape.context, self.shape.labels)

    def _logits(self, examples: Sequence[Example]) -> Tensor:
        tokens, mask = self._padded([example.prompt for example in examples])
        with self.head.register_forward_pre_hook(lambda _, inputs: inputs[0].float()):
            return self.network(input_ids=tokens, attention_mask=mask.long()).logits.to(self.device, torch.float32)

    def predict(
        self, prompts: Sequence[list[int]], counts: Sequence[int], progress: Progress = silent, one_line: bool = True
    ) -> list[list[int]]:
        return [result.predicted for result in self.score([Example(prompt, [0]) for prompt in prompts], progress)]

    def candidates(self, prompts: Sequence[list[int]], progress: Progress = silent) -> list[list[list[int]]]:
        return [[[label] for label in range(len(self.shape.labels))]] * len(prompts)


class EncoderDecoder(TaskModel):
    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, precision: str | None) -> None:
        super().__init__(network, precision)
        self.tokens = PairTokens(tokenizer, self.shape.context)

    def _logits(self, examples: Sequence[Example]) -> Tensor:
        tokens, mask = self._padded([example.prompt for example in examples])
        start = self.network.config.decoder_start_token_id
        fed, is_answer = self._padded([[start, *example.answer[:-1]] for example in examples])
        with self.head.register_forward_pre_hook(lambda _, inputs: inputs[0][is_answer.to(inputs[0].device)].float()):
            output = self.network(input_ids=tokens, attention_mask=mask.long(), decoder_input_ids=fed, use_cache=False)
        return output.logits.to(self.device, torch.float32)

    def predict(
        self, prompts: Sequence[list[int]], counts: Sequence[int], progress: Progress = silent, one_line: bool = True
    ) -> list[list[int]]:
        items = list(zip(prompts, counts, strict=True))
        found = self._map(partial(self._search, 1), items, lambda item: len(item[0]), progress)
        return [answer for [answer] in found]

    def candidates(self, prompts: Sequence[list[int]], progress: Progress = silent) -> list[list[list[int]]]:
        items = [(prompt, ANSWER_TOKENS) for prompt in prompts]
        return self._map(partial(self._search, BEAMS), items, lambda item: BEAMS * len(item[0]), progress)

    def _search(self, beams: int, items: Sequence[tuple[list[int], int]]) -> list[list[list[int]]]:
        """For each prompt with its count of tokens, every beam up to its end token."""
        network, counts = self.network, [min(count, self.shape.context - 1) for _, count in items]
        tokens, mask = self._padded([prompt for prompt, _ in items])
        special = {
            key: getattr(network.config, key) for key in ("decoder_start_token_id", "eos_token_id", "pad_token_id")
        }
        options = {"num_beams": beams, "num_return_sequences": beams, "max_new_tokens": max(counts)}
        with plain_generation(network, self.head, special):
            found = network.generate(tokens, attention_mask=mask.long(), **options)

        def ended(row: list[int]) -> list[int]:
            return row[: row.index(special["eos_token_id"]) + 1] if special["eos_token_id"] in row else row

        rows = found[:, 1:].unflatten(0, (-1, beams)).tolist()
        return [[ended(row[:count]) for row in each] for each, count in zip(rows, counts, strict=True)]
