"""Continue many prompts at once, a token at a time, over an attention cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from factflow.common.progress import Progress, part, silent
from factflow.models.model import LanguageModel
from factflow.models.packing import Pack
from factflow.models.past import FrozenCache, GrowingCache
from factflow.models.reading import lead_states
from factflow.models.routing import on_route

CPU_BYTES = 2**31
SHRINK_AT = 0.75  # the share of a batch still going. Dropping rows copies the cache, so it is not done for each one

Choose = Callable[[Tensor, list[int], int], Tensor]  # logits, the numbers of their prompts, the step -> tokens


def greedy(logits: Tensor, numbers: list[int], step: int) -> Tensor:
    return logits.argmax(-1)


def drawing(draws: Tensor, top_k: int | None = None) -> Choose:
    """Sample with uniform `draws`, (prompts, steps), so that no text depends on which others share its batch."""

    def choose(logits: Tensor, numbers: list[int], step: int) -> Tensor:
        tokens = logits.topk(top_k).indices.sort().values if top_k else None
        cumulative = (logits if tokens is None else logits.gather(1, tokens)).softmax(-1).cumsum(-1)
        wanted = (1 - draws[numbers, step, None].to(logits.device)) * cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, wanted).clamp(max=cumulative.shape[1] - 1)  # past the end if NaN
        return (drawn if tokens is None else tokens.gather(1, drawn))[:, 0]

    return choose


def sample(
    model: LanguageModel,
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
    added = generate(model, openings, counts, drawing(draws, top_k), progress=progress)
    return [(opening + tokens)[:length] for opening, tokens in zip(openings, added, strict=True)]


def generate(
    model: LanguageModel,
    prompts: Sequence[list[int]],
    counts: Sequence[int],
    choose: Choose,
    ends: Callable[[int], bool] = lambda _: False,
    progress: Progress = silent,
) -> list[list[int]]:
    """What follows each prompt: up to its count of tokens, the model's context, or a token that `ends` it."""
    limit = model.shape.context
    counts = [min(count, limit + 1 - len(prompt)) for prompt, count in zip(prompts, counts, strict=True)]
    routed = model.route(prompts, [max(count - 1, 0) for count in counts])  # once, and held while decoding
    total = sum(count > 0 for count in counts)
    found: dict[int, list[int]] = {}

    @torch.no_grad()
    def work(reader: LanguageModel, lead: int, past: FrozenCache, batch: Sequence[int]) -> dict[int, list[int]]:
        report = part(progress, len(found) / total, (len(found) + len(batch)) / total)
        rows, going, added = list(batch), set(batch), {number: list[int]() for number in batch}
        pack = Pack.right_aligned([routed[number].prompt for number in rows], model.device).after(lead)
        steps, last = max(counts[number] for number in rows), reader.shape.context - 1
        cache = GrowingCache(lead + pack.tokens.shape[1] + steps - 1)
        cache.open_with(past, len(rows))
        for step in range(steps):
            lasts = torch.arange(1, len(rows) + 1, device=model.device) * pack.tokens.shape[1] - 1
            logits = reader.logits(reader.run(pack, lasts, cache))[:, : len(model.tokens.tokenizer)]
            fed = []
            for number, token in zip(rows, choose(logits, rows, step).tolist(), strict=True):
                fed += on_route([token], routed[number].held)
                if number in going:
                    added[number].append(token)
                    if step + 1 == counts[number] or ends(token):
                        going.remove(number)
            if not going:
                break
            pack = pack.followed_by(lasts.new_tensor(fed))
            pack = replace(pack, positions=pack.positions.clamp(max=last))  # of finished rows that run along
            if len(going) <= SHRINK_AT * len(rows):
                keep = [row for row, number in enumerate(rows) if number in going]
                rows, pack = [rows[row] for row in keep], pack.rows(keep)
                cache.keep_rows(keep)
            report((step + 1) / steps)
        return added

    def size(number: int) -> int:
        return len(routed[number].lead) + len(routed[number].prompt) + counts[number]

    per_token = 4 * (2 * model.shape.depth * model.shape.width + model.shape.block_floats)
    for (reader, lead), numbers in model.by_reader(routed).items():
        waiting = sorted((number for number in numbers if counts[number] > 0), key=lambda n: len(routed[n].prompt))
        after_lead = partial(work, reader, len(lead), lead_states(reader, lead))
        for _, added in model.budget.map(after_lead, waiting, size, per_token, CPU_BYTES // per_token):
            found |= added
    return [found.get(number, []) for number in range(len(prompts))]
