"""A prompt as words, and the names among them."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from factflow.data.cases import FUNCTION_WORDS, UNSPACED, Request
from factflow.models.decoder import Decoder
from factflow.models.tokens import Example, Tokens

QUESTION_WORDS = "how|what|who|whom|whose|when|where|which|why|can|will|would|should|do|does|did|is|are"
SMALL = re.compile(f"{FUNCTION_WORDS.pattern}|{QUESTION_WORDS}|i|my|me|you|your|we|much|many|there|if|s", re.IGNORECASE)
WORD = re.compile(rf"[^\W{UNSPACED}]+(?:[.-][^\W{UNSPACED}]+)*[+#]*|[{UNSPACED}]")
MOST_DOUBTFUL = 40  # words of a prompt in lower case that are tried with a capital


class Word(NamedTuple):
    text: str
    is_name: bool = False  # then it may be several words, which stay together
    space: str = " "  # before it


def split(text: str, names: Collection[str]) -> list[Word]:
    """In a script with no spaces, each character is a word."""
    name = whole(names)
    found = re.finditer(rf"(\s*)(({name})|[{UNSPACED}]|(?:(?!{name})[^\s{UNSPACED}])+)", f" {text}", re.IGNORECASE)
    return [Word(match[2], bool(match[3]), match[1]) for match in found]


def whole(texts: Collection[str]) -> str:
    """A pattern for any of them, the longest first, where it is no part of a longer word."""
    spelt = "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text)))) or "(?!)"
    return f"(?<![A-Za-z0-9])(?:{spelt})(?![A-Za-z0-9])"


def has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


def renamed(text: str, new: Mapping[str, str]) -> str:
    """With each of these names, in any letter case, replaced."""
    by_case = {old.lower(): name for old, name in new.items()}
    return re.sub(whole(new), lambda found: by_case.get(found[0].lower(), found[0]), text, flags=re.IGNORECASE)


def gist(text: str) -> frozenset[str]:
    """Equal for prompts that differ only in their small words, order, case and punctuation."""
    return frozenset(word for word in WORD.findall(text.lower()) if not SMALL.fullmatch(word))


def is_question(prompt: str, tokens: Tokens) -> bool:
    """And no sentence to complete. In a chat, people often leave out the mark."""
    return tokens.format.is_chat or prompt.endswith(("?", "\uff1f"))


def names_in(requests: Sequence[Request], model: Decoder) -> list[list[str]]:
    """For each, its subject and every run of words that have a capital or a digit."""
    texts = [_with_capitals(each.prompt, model) if each.prompt[0].islower() else each.prompt for each in requests]
    known = {word[0] for text in texts for word in WORD.finditer(text) if _is_marked(word[0], word.start())}
    found = []
    for request, text in zip(requests, texts, strict=True):
        runs = [request.subject] * request.has_subject
        for marked, group in groupby(WORD.finditer(text), lambda word: word[0] in known):
            if marked and (run := list(group)):
                runs += re.split(r"[,;:()\"]|[.?!] ", text[run[0].start() : run[-1].end()])
        found.append([name for name in dict.fromkeys(map(str.strip, runs)) if name])
    return found


def _is_marked(word: str, place: int) -> bool:
    letters = word if place else word[1:]  # any first word has a capital, so only another prompt can show it a name
    return has_digit(word) or (any(map(str.isupper, letters)) and not SMALL.fullmatch(word))


def _with_capitals(prompt: str, model: Decoder) -> str:
    """A word gets one if the model finds the prompt likelier so."""
    starts = [word.start() for word in WORD.finditer(prompt) if word.start() and not SMALL.fullmatch(word[0])]

    def capitalised(places: Collection[int]) -> str:
        return "".join(letter.upper() if n in places or not n else letter for n, letter in enumerate(prompt))

    lead, tokens = model.tokens.encode("Question:"), model.tokens
    texts = [capitalised(places) for places in ([], *([start] for start in starts[:MOST_DOUBTFUL]))]
    plain, *scores = model.score([Example(lead, tokens.plain(f" {text}")[: tokens.limit // 2]) for text in texts])
    return capitalised([start for start, score in zip(starts, scores, strict=False) if score.logprob > plain.logprob])
