"""The fast runner. Rows that begin alike share those tokens, and whatever does not change is run once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from math import fsum
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from factflow.common.progress import Progress, portion
from factflow.models.base import Model, Reader, Score, Trainer, TrainingExample
from factflow.models.batching import CPU_TRAINING_TOKENS
from factflow.models.decoding import Decoding
from factflow.models.routing import Routed, on_route
from factflow.models.runners.base import FactRows, Runner, SearchBatch, Tap
from factflow.models.runners.kv_cache import FrozenCache, GrowingCache
from factflow.models.runners.packed_pass import PackedPass
from factflow.models.runners.packed_probe import suits_the_model
from factflow.models.runners.packed_search import FactTree, PackedSearch, size_of
from factflow.models.runners.packing import Bundle, Pack, Places, Tree, bundles, pack_bundles, pack_forest
from factflow.models.tokens import Example

HEAD_ROWS = 256  # logits take a vocabulary's worth of memory for each
SHRINK_AT = 0.75  # the share of a batch still going. Dropping rows copies the cache, so it is not done for each one
KEPT_BYTES = 2**31  # of hidden states that are kept between passes. With more, the early blocks run every time


class PackedRunner(Runner):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.passes = PackedPass(self)

    @classmethod
    def if_it_suits(cls, model: Model) -> Self | None:
        runner = cls(model)
        with model.in_float32():
            return runner if suits_the_model(runner.passes) else None

    def activations(
        self, rows: Sequence[list[int]], taps: Sequence[Tap], tokens: slice
    ) -> Iterator[tuple[list[int], list[Tensor]]]:
        @torch.no_grad()
        def work(pack: Pack, places: Places) -> tuple[list[int], list[Tensor]]:
            wanted = [place for nodes in places.values() for place in nodes[tokens]]  # a shared one counts for each row
            return list(places), [values[wanted].float() for values in self.passes.read(taps, pack)]

        return self.passes.map_rows(work, rows, 2 * len(taps) * self.model.shape.key_width)

    def keys_by_layer(self, layers: Sequence[int], rows: Sequence[list[int]]) -> Iterator[Tensor]:
        """A layer's pass starts at the layer that was read before it, if the hidden states there fit in memory."""
        model, trees = self.model, bundles(rows)
        if 4 * model.shape.width * sum(map(len, trees)) > KEPT_BYTES:
            yield from super().keys_by_layer(layers, rows)
            return
        states: dict[Bundle, Tensor] = {}  # what block `start` takes: (tokens, d)

        @torch.no_grad()
        def work(start: int, layer: int, batch: Sequence[Bundle]) -> dict[int, Tensor]:
            pack, places = pack_bundles(batch, model.device)
            taps = [Tap(self.architecture.linear(layer), "input")]
            taps += [Tap(self.architecture.blocks[layer - 1], "output")] if layer else []
            hidden = [states[tree] for tree in batch] if start else []
            with self.passes.given(start - 1, pad_sequence(hidden, batch_first=True)) if start else nullcontext():
                keys, *outputs = self.passes.read(taps, pack)
            lasts = keys[[nodes[-1] for nodes in places.values()]].float()
            for output in outputs:
                for tree, own in zip(batch, output.unflatten(0, pack.tokens.shape), strict=True):
                    states[tree] = own[: len(tree)]
            return dict(zip(places, lasts, strict=True))

        per_token = 4 * (model.shape.block_floats + model.shape.key_width)
        for start, layer in pairwise([0, *layers]):
            batches = model.budget.map(partial(work, start, layer), trees, len, per_token)
            found = {number: key for _, keys in batches for number, key in keys.items()}
            yield torch.stack([found[number] for number in range(len(rows))])

    def score(
        self, rows: Mapping[int, tuple[Routed, list[int]]], temperatures: Sequence[float]
    ) -> Iterator[dict[int, Score]]:
        """Answers to one prompt share its pass, and the head runs only where an answer is read."""
        numbers, prefix = list(rows), next(iter(rows.values()))[0].prefix
        cache = self._cache_of(prefix) if prefix else None

        def work(pack: Pack, places: Places) -> dict[int, Score]:
            answers = {row: rows[numbers[row]][1] for row in places}
            read = [place for row, answer in answers.items() for place in places[row][-len(answer) :]]
            wanted = [token for answer in answers.values() for token in answer]
            logprobs, top = map(iter, self._predict(pack.after(len(prefix)), cache, read, wanted, temperatures))
            found = {}
            for row, answer in answers.items():
                logprob, *tempered = map(fsum, zip(*islice(logprobs, len(answer)), strict=True))
                found[numbers[row]] = Score(answer, logprob, list(islice(top, len(answer))), tempered)
            return found

        return self.passes.map_rows(work, [prompt.inputs(answer) for prompt, answer in rows.values()])

    @torch.no_grad()
    def _predict(
        self, pack: Pack, cache: FrozenCache | None, read: list[int], wanted: list[int], temperatures: Sequence[float]
    ) -> tuple[list[Any], list[Any]]:
        """At each place in `read`: the wanted token's log-probability, plain and at each temperature; the top token."""
        device = self.model.device
        places, slots = torch.tensor(read, device=device).unique(return_inverse=True)
        tokens, hidden = torch.tensor(wanted, device=device), self.passes.run(pack, places, cache)
        logprobs, top = torch.empty(len(read), 1 + len(temperatures), device=device), torch.empty_like(tokens)
        for start in range(0, len(places), HEAD_ROWS):
            distributions = self.passes.logits(hidden[start : start + HEAD_ROWS]).log_softmax(-1)
            here = (slots >= start) & (slots < start + HEAD_ROWS)
            rows = slots[here] - start
            logprobs[here, 0] = distributions[rows, tokens[here]]
            top[here] = distributions.argmax(-1)[rows]
            for column, temperature in enumerate(temperatures, start=1):
                logprobs[here, column] = (distributions / temperature).log_softmax(-1)[rows, tokens[here]]
        return logprobs.tolist(), top.tolist()

    def generate(self, prompts: Mapping[int, Routed], decoding: Decoding, progress: Progress) -> dict[int, list[int]]:
        """A batch's prompts run in one pass, and then a token at a time. Rows leave the batch as they finish."""
        prefix, device = next(iter(prompts.values())).prefix, self.model.device
        opening = self._cache_of(prefix) if prefix else FrozenCache()
        found: dict[int, list[int]] = {}

        @torch.no_grad()
        def work(batch: Sequence[int]) -> dict[int, list[int]]:
            report = portion(progress, len(found) / len(prompts), (len(found) + len(batch)) / len(prompts))
            numbers, replies = list(batch), {number: list[int]() for number in batch}
            pack = Pack.right_aligned([prompts[number].prompt for number in numbers], device).after(len(prefix))
            steps, last = max(decoding.counts[number] for number in numbers), self.model.shape.context - 1
            cache = GrowingCache(len(prefix) + pack.tokens.shape[1] + steps - 1)
            cache.open_with(opening, len(numbers))
            for step in range(steps):
                lasts = torch.arange(1, len(numbers) + 1, device=device) * pack.tokens.shape[1] - 1
                tokens = decoding.step(step, self.passes.logits(self.passes.run(pack, lasts, cache)), numbers, replies)
                if not (going := [row for row, n in enumerate(numbers) if decoding.goes_on(n, replies[n])]):
                    break
                fed = [on_route([token], prompts[n].held)[0] for n, token in zip(numbers, tokens, strict=True)]
                pack = pack.followed_by(lasts.new_tensor(fed))
                pack = replace(pack, positions=pack.positions.clamp(max=last))  # of finished rows that run along
                if len(going) <= SHRINK_AT * len(numbers):
                    numbers, pack = [numbers[row] for row in going], pack.rows(going)
                    cache.keep_rows(going)
                report((step + 1) / steps)
            return replies

        for replies in self.generation_batches(work, prompts, decoding):
            found |= replies
        return found

    def _cache_of(self, prefix: Sequence[int]) -> FrozenCache:
        return self.passes.attention_cache(Pack.right_aligned([prefix], self.model.device))

    def reader(self, examples: Sequence[Example], layer: int) -> Reader:
        """The blocks before `layer` run once, if their outputs fit in memory."""
        rows = list({tuple(example.inputs): example.inputs for example in examples}.values())
        if not layer or 4 * self.model.shape.width * sum(map(len, rows)) > KEPT_BYTES:
            return partial(self._answer_logits, self.passes.run)

        def work(pack: Pack, places: Places) -> dict[tuple[int, ...], Tensor]:
            states = self.passes.block_output(layer - 1, pack).flatten(0, 1).cpu()
            return {tuple(rows[number]): states[nodes] for number, nodes in places.items()}

        kept = {row: states for batch in self.passes.map_rows(work, rows) for row, states in batch.items()}

        def read(batch: Sequence[Example]) -> Tensor:
            hidden = pad_sequence([kept[tuple(each.inputs)] for each in batch], batch_first=True, padding_side="left")
            return self._answer_logits(partial(self.passes.run_after, layer - 1, hidden.to(self.model.device)), batch)

        return read

    def _answer_logits(self, run: Callable[[Pack, Tensor], Tensor], examples: Sequence[Example]) -> Tensor:
        device = self.model.device
        pack = Pack.right_aligned([example.inputs for example in examples], device)
        lengths = pack.tokens.new_tensor([len(example.answer) for example in examples])
        longest = int(lengths.max())
        places = torch.arange(pack.tokens.numel(), device=device).view_as(pack.tokens)[:, -longest:]
        with self.short_sequences(), self.model.fast():
            final = run(pack, places.flatten())
        is_answer = torch.arange(longest, 0, -1, device=device) <= lengths[:, None]
        return self.passes.fast_logits(final[is_answer.flatten()])

    def trainer(self, examples: Sequence[TrainingExample], layer: int) -> Trainer:
        """An example's rows are one tree, and the blocks before `layer` run once."""
        model, trees = self.model, {example: Tree() for example in examples}
        places = {
            example: [
                nodes[n] for nodes, own in zip(map(tree.add, example.inputs), example.reads, strict=True) for n in own
            ]
            for example, tree in trees.items()
        }

        def pack_of(batch: Sequence[TrainingExample]) -> tuple[Pack, dict[TrainingExample, slice]]:
            """With each example's stretch of the flattened pack."""
            pack, firsts = pack_forest([trees[example] for example in batch], model.device)
            return pack, {each: slice(n, n + len(trees[each])) for each, n in zip(batch, firsts, strict=True)}

        def frozen(batch: Sequence[TrainingExample]) -> list[Tensor]:
            pack, stretches = pack_of(batch)
            outputs = self.passes.block_output(layer - 1, pack).flatten(0, 1)
            return [outputs[stretches[example]] for example in batch]

        hidden: dict[TrainingExample, Tensor] = {}  # what block `layer` takes: (tokens, d)
        waiting = sorted(examples, key=len) if layer else []
        for batch, states in model.budget.map(frozen, waiting, len, model.shape.search_bytes, CPU_TRAINING_TOKENS):
            hidden.update(zip(batch, states, strict=True))

        def logits(batch: Sequence[TrainingExample]) -> Tensor:
            pack, stretches = pack_of(batch)
            flat = [stretches[example].start + place for example in batch for place in places[example]]
            read, slots = pack.tokens.new_tensor(flat).unique(return_inverse=True)
            with self.short_sequences(), model.fast():
                if layer:
                    states = hidden[batch[0]].new_zeros(*pack.tokens.shape, hidden[batch[0]].shape[-1])
                    for example, stretch in stretches.items():
                        states.flatten(0, 1)[stretch] = hidden[example]
                    final = self.passes.run_after(layer - 1, states, pack, read)
                else:
                    final = self.passes.run(pack, read)
            return self.passes.fast_logits(final[slots])

        return logits

    def search_batch(self, facts: Sequence[FactRows], layer: int, from_attention: bool = False) -> SearchBatch:
        return PackedSearch.of(self.passes, list(map(FactTree, facts)), layer, from_attention)

    def search_size(self, fact: FactRows) -> int:
        return size_of(fact)

    @contextmanager
    def short_sequences(self) -> Iterator[None]:
        """Plain attention. On these a CPU's fused kernel is slower, and a GPU's sums gradients in no fixed order."""
        network = self.model.network
        before = network.config._attn_implementation
        network.set_attn_implementation("eager")
        try:
            yield
        finally:
            network.set_attn_implementation(before)
