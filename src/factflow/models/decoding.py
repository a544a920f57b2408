"""How the tokens of a reply are chosen, and where it ends."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel

Choose = Callable[[Tensor, list[int], int], Tensor]  # logits, the numbers of their prompts, the step -> tokens


def greedy(logits: Tensor, numbers: list[int], step: int) -> Tensor:
    return logits.argmax(-1)


def drawing(draws: Tensor, top_k: int | None = None, temperature: float = 1) -> Choose:
    """Sample with uniform `draws`, (prompts, steps), so that no text depends on which others share its batch."""

    def choose(logits: Tensor, numbers: list[int], step: int) -> Tensor:
        tokens = logits.topk(top_k).indices.sort().values if top_k else None
        cumulative = (logits if tokens is None else logits.gather(1, tokens)).div(temperature).softmax(-1).cumsum(-1)
        wanted = (1 - draws[numbers, step, None].to(logits.device)) * cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, wanted).clamp(max=cumulative.shape[1] - 1)  # past the end if NaN
        return (drawn if tokens is None else tokens.gather(1, drawn))[:, 0]

    return choose


@dataclass(frozen=True)
class Decoding:
    counts: Sequence[int]  # by the number of its prompt, the most tokens of a reply
    choose: Choose
    ends: Callable[[int], bool]  # whether a token ends a reply
    vocabulary: int  # a head may have more rows than the tokenizer has tokens

    def goes_on(self, number: int, reply: list[int]) -> bool:
        return not reply or (len(reply) < self.counts[number] and not self.ends(reply[-1]))

    def step(self, step: int, logits: Tensor, numbers: list[int], replies: Mapping[int, list[int]]) -> list[int]:
        """Choose a token for each of these prompts, and add it to the replies that go on."""
        tokens = self.choose(logits[:, : self.vocabulary], numbers, step).tolist()
        for number, token in zip(numbers, tokens, strict=True):
            if self.goes_on(number, replies[number]):
                replies[number].append(token)
        return tokens


@contextmanager
def plain_generation(network: PreTrainedModel, head: nn.Module, special: Mapping[str, Any]) -> Iterator[None]:
    """For transformers' `generate`: the head in float32, and no settings but these special tokens.

    A checkpoint's own settings, such as BART's ban on repeats, would give other answers than are scored.
    """
    own, network.generation_config = network.generation_config, GenerationConfig(**special)
    try:
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0].float()):
            yield
    finally:
        network.generation_config = own
