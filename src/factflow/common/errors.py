"""Errors that a user can put right, and users' text made safe for the terminal."""

import re
import sys
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

JOINERS = "\u200c\u200d"  # Persian words and emoji need them
INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Unicode's control and format codes, half characters and line ends


class FactflowError(Exception):
    """Shown as its message alone, with no traceback. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(visible(message, kept="\n"))


def visible(text: str, kept: str = "") -> str:
    """With escapes in the place of the codes that could steer a terminal or hide text, but for those to be `kept`."""

    def spelt(match: re.Match[str]) -> str:
        each = match[0]
        return repr(each)[1:-1] if each not in JOINERS + kept and unicodedata.category(each) in INVISIBLE else each

    return re.sub(r"[^\w -~]", spelt, text)


def quoted(text: str) -> str:
    """For messages. `repr` would break up a word at its joiners."""
    mark = '"' if "'" in text else "'"
    return mark + visible(text) + mark


def say(*lines: object, aside: bool = False) -> None:
    """Print lines that may hold users' text. One that is `aside` goes to standard error."""
    print(visible("\n".join(map(str, lines)), kept="\n"), file=sys.stderr if aside else sys.stdout, flush=True)


def choices(given: object, allowed: Iterable[str]) -> str:
    """The sentences that follow a complaint about a name: the nearest spelling, and all that are allowed."""
    allowed = list(allowed)
    nearest = get_close_matches(str(given).lower(), allowed, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Allowed: {', '.join(allowed)}."


def meant_for(given: str, names: Iterable[str]) -> str | None:
    """The name that `given` looks like a slip for, if any. With a word more, as `subject_id`, it is another name."""
    words = len(re.findall(r"[^\W_]+", given))
    candidates = [name for name in names if name.count("_") + 1 >= words]
    return next(iter(get_close_matches(given.lower(), candidates, n=1, cutoff=0.8)), None)


def first_line(error: BaseException) -> str:
    """What a library has to say, without its advice to programmers."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
