"""A decoder: it routes each prompt, and has its runner do the work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import takewhile

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.common.progress import Progress, portion, silent
from factflow.models.base import Model, Reader, Score, Trainer, TrainingExample
from factflow.models.decoding import Choose, Decoding, drawing, greedy
from factflow.models.routing import Branch, Routed
from factflow.models.runners.base import Runner, Tap
from factflow.models.runners.packed import PackedRunner
from factflow.models.runners.padded import PaddedRunner
from factflow.models.tokens import Example, Tokens


class Decoder(Model):
    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        precision: str | None = None,
        prompt_format: str = "plain",
        system_prompt: str | None = None,
    ) -> None:
        super().__init__(network, precision)
        self.tokens = Tokens(tokenizer, self.shape.context, prompt_format, system_prompt)
        self.delegate: Decoder | None = None  # answers the prompts that a router delegates
        self.runner: Runner = PackedRunner.if_it_suits(self) or PaddedRunner(self)
        self.mixed &= isinstance(self.runner, PackedRunner)  # a model's own head is not safe in bfloat16
        if precision:
            self.reach  # noqa: B018  (it is measured now)

    def score(
        self,
        examples: Sequence[Example],
        progress: Progress = silent,
        temperatures: Sequence[float] = (),
        routed: Sequence[Routed] = (),
    ) -> list[Score]:
        """The prompts go to the router, unless they come `routed` already."""
        prompts = routed or self.route([each.prompt for each in examples], [len(each.answer) - 1 for each in examples])
        scores: dict[int, Score] = {}
        for runner, own in self._by_runner(dict(enumerate(prompts))):
            for batch in runner.score({n: (prompt, examples[n].answer) for n, prompt in own.items()}, temperatures):
                scores |= batch
                progress(len(scores) / len(examples))
        return [
            scores[n] if prompt == Routed(example.prompt) else replace(scores[n], routed=True)
            for n, (prompt, example) in enumerate(zip(prompts, examples, strict=True))
        ]

    def generate(
        self,
        prompts: Sequence[list[int]],
        counts: Sequence[int],
        choose: Choose = greedy,
        ends: Callable[[int], bool] = lambda _: False,
        progress: Progress = silent,
        prefix: tuple[int, ...] = (),
        begin_alike: bool = False,
    ) -> list[list[int]]:
        """What follows each prompt: up to its count of tokens, the model's context, or a token that `ends` it.

        A `prefix` stands before every prompt, and is read once. With one, the prompts do not go to the router.
        Where they `begin_alike`, as after a system prompt, and there is no router, that beginning becomes the prefix.
        """
        if (begin_alike or self.tokens.format.system_prompt) and not (prefix or self.router) and prompts:
            columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
            prefix = tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))
            prompts = [prompt[len(prefix) :] for prompt in prompts]
        room = self.shape.context + 1 - len(prefix)
        counts = [min(count, room - len(prompt)) for prompt, count in zip(prompts, counts, strict=True)]
        routed = [Routed(prompt, prefix=prefix) for prompt in prompts if prefix]
        routed = routed or self.route(prompts, [max(count - 1, 0) for count in counts])  # once, and held while decoding
        waiting = {number: prompt for number, prompt in enumerate(routed) if counts[number] > 0}
        decoding, found = Decoding(counts, choose, ends, len(self.tokens.tokenizer)), dict[int, list[int]]()
        for runner, own in self._by_runner(waiting):
            report = portion(progress, len(found) / len(waiting), (len(found) + len(own)) / len(waiting))
            found |= runner.generate(own, decoding, report)
        return [found.get(number, []) for number in range(len(prompts))]

    def predict(
        self, prompts: Sequence[list[int]], counts: Sequence[int], progress: Progress = silent, one_line: bool = True
    ) -> list[list[int]]:
        return self.generate(prompts, counts, greedy, self.ends_a_reply(one_line), progress)

    def ends_a_reply(self, one_line: bool) -> Callable[[int], bool]:
        listed = self.network.generation_config.eos_token_id
        ends = {
            self.tokens.tokenizer.eos_token_id,
            self.tokens.end,
            *(listed if isinstance(listed, list) else [listed]),
        }
        return cache(lambda token: token in ends or (one_line and "\n" in self.tokens.decode([token])))

    def sample(
        self,
        openings: Sequence[list[int]],
        length: int,
        seed: int,
        top_k: int | None = None,
        progress: Progress = silent,
    ) -> list[list[int]]:
        """Each opening, continued to `length` tokens in all."""
        draws = torch.rand(len(openings), length, generator=torch.Generator("cpu").manual_seed(seed), device="cpu")
        draws = torch.stack([row.roll(-len(opening)) for row, opening in zip(draws, openings, strict=True)])
        counts = [length - len(opening) for opening in openings]
        added = self.generate(openings, counts, drawing(draws, top_k), progress=progress)
        return [(opening + tokens)[:length] for opening, tokens in zip(openings, added, strict=True)]

    def answer_logits(self, examples: Sequence[Example]) -> Tensor:
        return self.runner.reader([], 0)(examples)

    def reader(self, examples: Sequence[Example], layer: int) -> Reader:
        return self.runner.reader(examples, layer)

    def trainer(self, examples: Sequence[TrainingExample], layer: int) -> Trainer:
        return self.runner.trainer(examples, layer)

    def last_keys(self, layer: int, rows: Sequence[list[int]]) -> Tensor:
        """The input of the layer's MLP output matrix at each row's last token: (rows, d_in)."""
        return self.runner.at_last_token(Tap(self.architecture.linear(layer), "input"), rows)

    def last_outputs(self, layer: int, rows: Sequence[list[int]]) -> Tensor:
        """The block's output at each row's last token: (rows, d)."""
        return self.runner.at_last_token(Tap(self.architecture.blocks[layer], "output"), rows)

    def at_every_token[R](
        self, linear: nn.Module, rows: Sequence[list[int]], read: Callable[[Tensor, Tensor], R]
    ) -> list[R]:
        """For each row, `read` of a linear map's inputs and outputs at all its tokens."""
        found: dict[int, R] = {}
        for numbers, sides in self.runner.activations(rows, [Tap(linear, "input"), Tap(linear, "output")], slice(None)):
            inputs, outputs = (side.split([len(rows[number]) for number in numbers]) for side in sides)
            found.update(zip(numbers, map(read, inputs, outputs), strict=True))
        return [found[number] for number in range(len(rows))]

    def route(self, prompts: Sequence[list[int]], following: Sequence[int]) -> list[Routed]:
        """How to read each prompt, leaving room for the tokens that are fed after it."""
        if self.router is None or not prompts:
            return [Routed(prompt) for prompt in prompts]
        return self.router(prompts, [self.shape.context - count for count in following])

    def _by_runner(self, prompts: dict[int, Routed]) -> list[tuple[Runner, dict[int, Routed]]]:
        """The numbered prompts that one model reads after one prefix go together."""
        groups: dict[tuple[Runner, tuple[int, ...]], dict[int, Routed]] = {}
        for number, prompt in prompts.items():
            reader = self.delegate if prompt.delegated and self.delegate else self
            groups.setdefault((reader.runner, prompt.prefix), {})[number] = prompt
        return [(runner, own) for (runner, _), own in groups.items()]

    @contextmanager
    def branching(self, branches: dict[nn.Module, Branch]) -> Iterator[None]:
        """Run with these branches in the place of the model's own, as when they are being trained."""
        before, self.branches = self.branches, branches
        try:
            yield
        finally:
            self.branches = before

    @contextmanager
    def asked_with(self, tokens: Tokens) -> Iterator[None]:
        """In another chat, which a router must know to find the question in a prompt."""
        before, self.tokens = self.tokens, tokens
        try:
            yield
        finally:
            self.tokens = before

    def undo(self) -> None:
        super().undo()
        self.delegate = None
