"""Read activations and score answers, for any number of rows."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from math import fsum
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from factflow.common.progress import Progress, silent
from factflow.models.base import Score
from factflow.models.model import LanguageModel
from factflow.models.packing import Pack, Places
from factflow.models.past import FrozenCache
from factflow.models.routing import Routed
from factflow.models.tokens import Example

HEAD_ROWS = 256  # logits take a vocabulary's worth of memory for each

R = TypeVar("R")


def last_keys(model: LanguageModel, layer: int, rows: Sequence[list[int]]) -> Tensor:
    """The layer's key at each row's last token: (rows, d_in)."""
    return at_last_tokens(model, rows, lambda pack: model.keys([layer], pack)[layer])


def last_outputs(model: LanguageModel, layer: int, rows: Sequence[list[int]]) -> Tensor:
    """The block's output at each row's last token: (rows, d)."""
    return at_last_tokens(model, rows, lambda pack: model.block_output(layer, pack))


def at_last_tokens(model: LanguageModel, rows: Sequence[list[int]], read: Callable[[Pack], Tensor]) -> Tensor:
    @torch.no_grad()
    def work(pack: Pack, places: Places) -> dict[int, Tensor]:
        return dict(zip(places, read(pack).flatten(0, 1)[[nodes[-1] for nodes in places.values()]], strict=True))

    found = {number: value for batch in model.map_rows(work, rows) for number, value in batch.items()}
    return torch.stack([found[number] for number in range(len(rows))])


def over_rows(
    model: LanguageModel, linear: nn.Module, rows: Sequence[list[int]], read: Callable[[Tensor, Tensor], R]
) -> list[R]:
    """For each row, `read` of a linear map's inputs and outputs at all its tokens."""

    @torch.no_grad()
    def work(pack: Pack, places: Places) -> dict[int, R]:
        inputs, outputs = (each.flatten(0, 1) for each in model.around(linear, pack))
        return {number: read(inputs[nodes], outputs[nodes]) for number, nodes in places.items()}

    found = {number: value for batch in model.map_rows(work, rows) for number, value in batch.items()}
    return [found[number] for number in range(len(rows))]


@torch.no_grad()
def lead_states(model: LanguageModel, lead: Sequence[int]) -> FrozenCache:
    """The attention cache of the tokens that go before some prompts."""
    past = FrozenCache()
    if lead:
        model.keys([model.shape.depth - 1], Pack.right_aligned([lead], model.device), past)
    return past


def score(
    model: LanguageModel,
    examples: Sequence[Example],
    progress: Progress = silent,
    temperatures: Sequence[float] = (),
    routed: Sequence[Routed] = (),
) -> list[Score]:
    """Teacher-forced. Answers to one prompt share its pass, and the head runs only where an answer is read.

    The prompts go to the model's router, unless they come `routed` already.
    """
    prompts = routed or model.route(
        [example.prompt for example in examples], [len(each.answer) - 1 for each in examples]
    )

    def work(
        reader: LanguageModel, numbers: list[int], lead: int, past: FrozenCache | None, pack: Pack, rows: Places
    ) -> dict[int, Score]:
        places = {numbers[row]: nodes for row, nodes in rows.items()}
        answers = {number: examples[number].answer for number in places}
        read = [place for number, answer in answers.items() for place in places[number][-len(answer) :]]
        wanted = [token for answer in answers.values() for token in answer]
        logprobs, top = map(iter, _predict(reader, pack.after(lead), past, read, wanted, temperatures))
        found = {}
        for number, answer in answers.items():
            logprob, *tempered = map(fsum, zip(*islice(logprobs, len(answer)), strict=True))
            rerouted = prompts[number] != Routed(examples[number].prompt)
            found[number] = Score(answer, logprob, list(islice(top, len(answer))), tempered, rerouted)
        return found

    scores: dict[int, Score] = {}
    for (reader, lead), numbers in model.by_reader(prompts).items():
        rows = [prompts[number].inputs(examples[number].answer) for number in numbers]
        past = lead_states(reader, lead) if lead else None
        for batch in reader.map_rows(partial(work, reader, numbers, len(lead), past), rows):
            scores |= batch
            progress(len(scores) / len(examples))
    return [scores[number] for number in range(len(examples))]


@torch.no_grad()
def _predict(
    model: LanguageModel,
    pack: Pack,
    past: FrozenCache | None,
    read: list[int],
    wanted: list[int],
    temperatures: Sequence[float],
) -> tuple[list[Any], list[Any]]:
    """At each place in `read`: the wanted token's log-probability, as it is and at each temperature; the top token."""
    places, slots = torch.tensor(read, device=model.device).unique(return_inverse=True)
    tokens, hidden = torch.tensor(wanted, device=model.device), model.run(pack, places, past)
    logprobs, top = torch.empty(len(read), 1 + len(temperatures), device=model.device), torch.empty_like(tokens)
    for start in range(0, len(places), HEAD_ROWS):
        distributions = model.logits(hidden[start : start + HEAD_ROWS]).log_softmax(-1)
        here = (slots >= start) & (slots < start + HEAD_ROWS)
        rows = slots[here] - start
        logprobs[here, 0] = distributions[rows, tokens[here]]
        top[here] = distributions.argmax(-1)[rows]
        for column, temperature in enumerate(temperatures, start=1):
            logprobs[here, column] = (distributions / temperature).log_softmax(-1)[rows, tokens[here]]
    return logprobs.tolist(), top.tolist()


def attention_states(
    model: LanguageModel, rows: Sequence[list[int]], wanted: Sequence[Sequence[tuple[int, int]]]
) -> FrozenCache:
    """Run the rows, sharing their beginnings, and gather a sequence's cache from each list of (row, token) pairs."""

    @torch.no_grad()
    def work(pack: Pack, places: Places) -> tuple[Places, int, FrozenCache]:
        past = FrozenCache()
        model.keys([model.shape.depth - 1], pack, past)  # the last MLP adds to no cache
        return places, pack.tokens.numel(), past

    flat: Places = {}
    pasts, offset = [], 0
    for places, size, past in model.map_rows(work, rows, 2 * model.shape.depth * model.shape.width):
        flat |= {number: [offset + place for place in own] for number, own in places.items()}
        pasts.append(past)
        offset += size
    index = torch.tensor([[flat[row][token] for row, token in pairs] for pairs in wanted], device="cpu")

    def gather(layer: int, side: int) -> Tensor:
        tokens = torch.cat(
            [past.kept[layer][side].transpose(1, 2).flatten(0, 1) for past in pasts]
        )  # (tokens, heads, size)
        return tokens[index].transpose(1, 2)

    return FrozenCache({layer: (gather(layer, 0), gather(layer, 1)) for layer in pasts[0].kept})
