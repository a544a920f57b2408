"""Contexts: texts put in front of a prompt, so that an edit does not depend on what precedes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from factflow.data.cases import Request
from factflow.models.generation import sample
from factflow.models.model import LanguageModel
from factflow.models.tokens import Example, Tokens, TooLong

BARE = "{}"
OPENINGS = ("The", "Therefore", "Because", "I", "You")
PREFIX_TOKENS = 10


def sample_prefixes(
    model: LanguageModel, openings: Sequence[str], count: int, seed: int, length: int = PREFIX_TOKENS
) -> list[str]:
    """`count` short texts by top-5 sampling, from the openings in turn."""
    rows = [model.tokens.encode(opening) for opening in islice(cycle(openings), count)]
    texts = sample(model, rows, len(model.tokens.start) + length, seed, top_k=5) if rows else []
    return [model.tokens.decode(text).replace("{", " ").replace("}", " ") for text in texts]


def as_contexts(prefixes: Sequence[str]) -> list[str]:
    return [BARE, *(f"{prefix}. {BARE}" for prefix in prefixes)]


def in_context(context: str, request: Request, tokens: Tokens) -> tuple[str, Example]:
    """The text before the prompt, and the example. A fact that leaves no room for the context goes without it."""
    before, _, after = context.partition(BARE)
    try:
        return before, tokens.example(before + request.prompt + after, request.target, request)
    except TooLong:
        return "", tokens.example(request.prompt, request.target, request)


@dataclass(frozen=True)
class Rows:
    """A request's tokens in every context, the bare one first."""

    request: Request
    examples: list[Example]
    subjects: list[list[int]]  # each example's tokens up to and including the subject's last
    subject_alone: list[int]

    @classmethod
    def of(cls, request: Request, contexts: Sequence[str], tokens: Tokens) -> "Rows":
        examples, subjects = [], []
        for context in contexts:
            before, example = in_context(context, request, tokens)
            length = tokens.count_through((before + request.prompt[: request.subject_end]).lstrip(), example.prompt)
            examples.append(example if request.has_subject else _closed(example, tokens))
            subjects.append(example.prompt[:length])
        if len(subjects[0]) > 1:
            alone = tokens.opening(request.subject) if request.has_subject else subjects[0]
            return cls(request, examples, subjects, alone)
        # A text's first token is where attention rests, with a state too large to carry a fact. Unlike the reference
        # code, whose edits fail there, we write at the next one.
        subjects = [example.prompt[: len(subject) + 1] for example, subject in zip(examples, subjects, strict=True)]
        return cls(request, examples, subjects, subjects[0])

    def in_first(self, contexts: int) -> "Rows":
        return Rows(self.request, self.examples[:contexts], self.subjects[:contexts], self.subject_alone)


def _closed(example: Example, tokens: Tokens) -> Example:
    """A last word that comes in pieces is taught a stop, or the model runs on, as in `Pier 99` for `Pier 9`."""
    if tokens.continuation(example.inputs, example.answer[-1:]).startswith(" ") or not (end := tokens.ending(example)):
        return example
    return Example(example.prompt, example.answer + (end if tokens.after else tokens.plain("a.")[-1:]))
