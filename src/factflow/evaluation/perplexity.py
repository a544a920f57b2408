"""Perplexity on held-out text, the cheap alarm for a collapsed model: one record for each window."""

from collections.abc import Sequence

from factflow.evaluation import Tables
from factflow.models.model import LanguageModel
from factflow.models.reading import score
from factflow.models.tokens import Example
from factflow.progress import Progress

READS = ("held_out",)


def evaluate(model: LanguageModel, progress: Progress, held_out: Sequence[list[int]]) -> Tables:
    examples = [Example(window[:1], window[1:]) for window in held_out if len(window) > 1]
    scores = score(model, examples, progress)
    records = [
        {"passage": number, "tokens": len(result.predicted), "logprob": result.logprob}
        for number, result in enumerate(scores)
    ]
    return {"passages": records}
