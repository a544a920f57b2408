"""Contexts: texts put in front of a prompt, so that an edit does not depend on what precedes it."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

from factflow.data.cases import Request
from factflow.editors.base import Part, Saved
from factflow.editors.settings import ContextSettings
from factflow.models.decoder import Decoder
from factflow.models.runners.base import FactRows
from factflow.models.tokens import Example, Tokens, TooLong

BARE = "{}"
OPENINGS = ("The", "Therefore", "Because", "I", "You")
PREFIX_TOKENS = 10

Sampler = Callable[[Decoder, int, int], list[str]]  # a model, a count and a seed -> so many prefixes


def sample_prefixes(
    model: Decoder, count: int, seed: int, openings: Sequence[str] = OPENINGS, length: int = PREFIX_TOKENS
) -> list[str]:
    """`count` short texts by top-5 sampling, from the openings in turn."""
    rows = [model.tokens.encode(opening) for opening in islice(cycle(openings), count)]
    texts = model.sample(rows, len(model.tokens.start) + length, seed, top_k=5) if rows else []
    return [model.tokens.decode(text).replace("{", " ").replace("}", " ") for text in texts]


class Contexts(Part):
    """Those of the settings, or else sampled once, when the first fact is about to be edited."""

    def __init__(self, model: Decoder, settings: ContextSettings, seed: int, sample: Sampler = sample_prefixes) -> None:
        self.model, self.count, self.seed, self.sample = model, settings.prefixes, seed, sample
        self.chosen = list(settings.contexts or [])

    def templates(self) -> list[str]:
        if not self.chosen:
            self.chosen = [BARE, *(f"{prefix}. {BARE}" for prefix in self.sample(self.model, self.count, self.seed))]
        return self.chosen

    def rows(self, requests: Sequence[Request]) -> list[FactRows]:
        return [rows_of(request, self.templates(), self.model.tokens) for request in requests]

    def save(self) -> Saved:
        return Saved({}, {"contexts": self.chosen})

    def restore(self, saved: Saved) -> None:
        self.chosen = saved.notes["contexts"]


def rows_of(request: Request, contexts: Sequence[str], tokens: Tokens) -> FactRows:
    examples, subjects = [], []
    for context in contexts:
        before, example = _in_context(context, request, tokens)
        length = tokens.count_through((before + request.prompt[: request.subject_end]).lstrip(), example.prompt)
        examples.append(example)
        subjects.append(example.prompt[:length])
    if len(subjects[0]) > 1:
        return FactRows(
            request, examples, subjects, tokens.opening(request.subject) if request.has_subject else subjects[0]
        )
    # A text's first token is where attention rests, with a state too large to carry a fact. Unlike the reference
    # code, whose edits fail there, we write at the next one.
    subjects = [example.prompt[: len(subject) + 1] for example, subject in zip(examples, subjects, strict=True)]
    return FactRows(request, examples, subjects, subjects[0])


def _in_context(context: str, request: Request, tokens: Tokens) -> tuple[str, Example]:
    """The text before the prompt, and the example. A fact that leaves no room for the context goes without it."""
    before, _, after = context.partition(BARE)
    try:
        return before, tokens.example(before + request.prompt + after, request.target, request)
    except TooLong:
        return "", tokens.of(request)
