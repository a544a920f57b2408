"""A decoder as one of the kinds of model."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from factflow.common.progress import Progress, silent
from factflow.models.base import Part, Reader, Score
from factflow.models.generation import generate, greedy
from factflow.models.model import LanguageModel
from factflow.models.packing import Pack, Places
from factflow.models.reading import score
from factflow.models.tokens import Example

KEPT_BYTES = 2**31  # of a reader's hidden states. With more, the early blocks run every time


class Decoder(LanguageModel):
    def linears(self, layer: int, part: Part) -> list[Any]:
        if part == "block":
            return self.layout.linears(layer)
        return list(dict.fromkeys(self.layout.mlps[layer].values())) if part == "mlp" else [self.layout.linear(layer)]

    def answer_logits(self, examples: Sequence[Example]) -> Tensor:
        return self._answer_logits(examples, self.run)

    def reader(self, examples: Sequence[Example], layer: int) -> Reader:
        rows = list({tuple(example.inputs): example.inputs for example in examples}.values())
        if not layer or 4 * self.shape.width * sum(map(len, rows)) > KEPT_BYTES:
            return self.answer_logits

        @torch.no_grad()
        def work(pack: Pack, places: Places) -> dict[tuple[int, ...], Tensor]:
            with self.fast():
                states = self.block_output(layer - 1, pack).flatten(0, 1).float().cpu()
            return {tuple(rows[number]): states[nodes] for number, nodes in places.items()}

        kept = {row: states for batch in self.map_rows(work, rows) for row, states in batch.items()}

        def read(batch: Sequence[Example]) -> Tensor:
            hidden = pad_sequence([kept[tuple(each.inputs)] for each in batch], batch_first=True, padding_side="left")
            return self._answer_logits(batch, partial(self.run_after, layer - 1, hidden.to(self.device)))

        return read

    def _answer_logits(self, examples: Sequence[Example], run: Callable[[Pack, Tensor], Tensor]) -> Tensor:
        pack = Pack.right_aligned([example.inputs for example in examples], self.device)
        lengths = pack.tokens.new_tensor([len(example.answer) for example in examples])
        longest = int(lengths.max())
        places = torch.arange(pack.tokens.numel(), device=self.device).view_as(pack.tokens)[:, -longest:]
        with self.short_sequences(), self.fast():
            final = run(pack, places.flatten())
        is_answer = torch.arange(longest, 0, -1, device=self.device) <= lengths[:, None]
        return self.fast_logits(final[is_answer.flatten()])

    def score(
        self, examples: Sequence[Example], progress: Progress = silent, temperatures: Sequence[float] = ()
    ) -> list[Score]:
        return score(self, examples, progress, temperatures)

    def predict(
        self, prompts: Sequence[list[int]], counts: Sequence[int], progress: Progress = silent, one_line: bool = True
    ) -> list[list[int]]:
        return generate(self, prompts, counts, greedy, ends_a_reply(self, one_line), progress)


def ends_a_reply(model: LanguageModel, one_line: bool) -> Callable[[int], bool]:
    listed = model.network.generation_config.eos_token_id  # a chat model ends its turn with a token of its own
    ends = {model.tokens.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])}
    return cache(lambda token: token in ends or (one_line and "\n" in model.tokens.decode([token])))
