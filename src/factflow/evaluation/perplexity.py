"""Perplexity on held-out text, the cheap alarm for a collapsed model: one record for each window."""

from collections.abc import Sequence
from dataclasses import replace

from factflow.common.progress import Progress
from factflow.evaluation import Tables
from factflow.models.decoder import Decoder
from factflow.models.routing import on_route
from factflow.models.tokens import Example

READS = ("held_out",)
KINDS = ("decoder",)
TABLES = {
    "passages": "position INTEGER, passage INTEGER, tokens INTEGER, logprob DOUBLE",
}
OPENING = 32  # tokens of a window, which stand for its prompt where an editor has a router


def evaluate(model: Decoder, progress: Progress, held_out: Sequence[list[int]]) -> Tables:
    windows = [window for window in held_out if len(window) > 1]
    openings = model.route([window[:OPENING] for window in windows], list(map(len, windows)))
    routed = [
        replace(opening, prompt=on_route(window[:1], opening.held))
        for window, opening in zip(windows, openings, strict=True)
    ]
    scores = model.score([Example(window[:1], window[1:]) for window in windows], progress, routed=routed)
    records = [
        {"passage": number, "tokens": len(result.predicted), "logprob": result.logprob}
        for number, result in enumerate(scores)
    ]
    return {"passages": records}
