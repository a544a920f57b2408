"""How long work reports back."""

from collections.abc import Callable

Progress = Callable[[float], None]  # called with the share of the work that is done, from 0 to 1


def silent(share: float) -> None:
    """Report to nobody."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """The progress of a piece of work that takes the whole from `start` to `end`."""
    return lambda share: progress(start + share * (end - start))
