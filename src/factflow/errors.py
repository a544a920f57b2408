"""Errors that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class FactflowError(Exception):
    """Shown as its message alone, with no traceback. The message names the cause and the remedy."""


def choices(given: object, allowed: Iterable[str]) -> str:
    """The sentences that follow a complaint about a name: the nearest spelling, and all that are allowed."""
    allowed = list(allowed)
    nearest = get_close_matches(str(given).lower(), allowed, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Allowed: {', '.join(allowed)}."


def meant_for(given: str, names: Iterable[str]) -> str | None:
    """The name that `given` looks like a slip for, if any."""
    return next(iter(get_close_matches(given.lower(), list(names), n=1, cutoff=0.75)), None)


def first_line(error: BaseException) -> str:
    """What a library has to say, without its advice to programmers."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
