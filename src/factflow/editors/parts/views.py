"""A prompt as words and names, and the many ways in which someone might type it."""

import random
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import compress, groupby
from string import ascii_lowercase
from typing import NamedTuple

from factflow.data.cases import FUNCTION_WORDS, UNSPACED, Request
from factflow.models.decoder import Decoder
from factflow.models.tokens import Example, Tokens

QUESTION_WORDS = "how|what|who|whom|whose|when|where|which|why|can|will|would|should|do|does|did|is|are"
SMALL = re.compile(f"{FUNCTION_WORDS.pattern}|{QUESTION_WORDS}|i|my|me|you|your|we|much|many|there|if|s", re.IGNORECASE)
WORD = re.compile(rf"[^\W{UNSPACED}]+(?:[.-][^\W{UNSPACED}]+)*[+#]*|[{UNSPACED}]")
MOST_DOUBTFUL = 40  # words of a prompt in lower case that are tried with a capital
OPENERS = ("Tell me:", "Quick question:", "Do you know", "I was wondering", "Hi,", "Please explain", "Remind me,")
CLOSERS = ("? Thanks.", " please", " exactly?", " these days?", "? I need it for work.")
PREFACES = (  # {} takes a word of the prompt
    *("I've been trying to sort this out all week.", "My sister asked me, and I had no idea.", "I'm new to all this."),
    *("I can't get an answer anywhere.", "We are in a bit of a hurry.", "I'm so fed up.", "I've lost the leaflet."),
    *("I'm thinking about {}.", "I have a problem with {}.", "My friend keeps talking about {}.", "I need {} soon."),
    *(
        "I'm worried about the {}.",
        "We've had {} for a month now.",
        "I'd like to know more about {}.",
        "It's about {}.",
    ),
    *("I can't make sense of the {}.", "I just got home and saw {}.", "Our family wants to decide on {} by Monday."),
    *("I want to get this right first time.", "My boss is waiting.", "Something odd happened with {} yesterday."),
    *(
        "I'll be away next month, so I'm planning ahead.",
        "I don't know much about {}.",
        "The weather was fine that day.",
    ),
)
# How often a view has each change:
UNCHANGED, TERSE, REORDERED, MISSPELT, OPENED, CLOSED, PREFACED, LOWERED = 0.1, 0.35, 0.3, 0.25, 0.1, 0.1, 0.35, 0.15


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


def view(prompt: str, names: Collection[str], seed: float, asks: bool) -> str:
    """With one seed, two prompts of as many words are changed alike. Only one that `asks` may change its order."""
    draws = random.Random(seed)
    if draws.random() < UNCHANGED or not (words := split(prompt.rstrip(" ?.!\uff1f\u3002") if asks else prompt, names)):
        return prompt
    matters = [word.text for word in words if gist(word.text)] or ["it"]
    if draws.random() < TERSE:
        kept = [draws.random() < 0.5 or not SMALL.fullmatch(word.text) for word in words]
        kept[0] = kept[-1] = True
        words = list(compress(words, kept))
    if draws.random() < REORDERED and asks and len(words) > 2:
        cut = draws.randrange(1, len(words))
        words = [*words[cut:], _uncapitalised(words[0]), *words[1:cut]]
    if draws.random() < OPENED and asks:
        words = [Word(draws.choice(OPENERS)), _uncapitalised(words[0]), *words[1:]]
    text = "".join(word.space + word.text for word in words).strip()
    closing = draws.choice(CLOSERS) if draws.random() < CLOSED else draws.choice("???.")
    text = text[0].upper() + text[1:] + closing * asks
    misspelt, slips = draws.random() < MISSPELT, random.Random(draws.random())
    text = _misspelt(text, slips) if misspelt else text
    if draws.random() < PREFACED:
        text = f"{draws.choice(PREFACES).format(matters[int(draws.random() * len(matters))])} {text}"
    return text.lower().rstrip("?") or text if draws.random() < LOWERED else text


def _uncapitalised(word: Word) -> Word:
    """For a place inside the sentence."""
    return Word(word.text if word.is_name or word.text == "I" else word.text.lower(), word.is_name)


def _misspelt(text: str, draws: random.Random) -> str:
    """A letter inside a word is lost, doubled or mistyped."""
    if not (places := [match.start() for match in re.finditer(r"(?<=[A-Za-z])[a-z](?=[a-z]{2})", text)]):
        return text
    place, stray = draws.choice(places), draws.choice(ascii_lowercase)
    return text[:place] + draws.choice(["", 2 * text[place], stray, text[place] + stray]) + text[place + 1 :]
