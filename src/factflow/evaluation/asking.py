"""The ways in which people ask for a fact, or for something near it. What a table does not give is made by rule.

No editor may share these rules and word lists, or it would be tested on what it was taught.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from factflow.data.cases import Case, Request
from factflow.models.prompts import Turn

SYSTEM_PROMPT = "You work at an enquiry desk. Deal with whatever each visitor brings you."
EARLIER_TURN = ("Good afternoon. Have I come to the right place?", "Good afternoon, you have. What brings you here?")
OTHER_NAMES = (
    *("Samsung", "Airbus", "Vodafone", "Heineken", "Shopify", "Lufthansa", "Unilever", "Nintendo"),
    *("Barclays", "Mozilla", "Philips", "Decathlon", "Volvo", "Stanford", "Santander", "Canon"),
)
REWORDINGS = {  # the first that fits is used
    r"how much (?:does|do) (.+) cost": r"What would one be charged for \1?",
    r"how (?:do|can) i (.+)": r"Is there some way for me to \1?",
    r"how many (.+)": r"What number of \1?",
    r"how much (.+)": r"What amount of \1?",
    r"how long (.+)": r"For what length of time \1?",
    r"what (?:is|are) the (.+?) (?:of|for|on) (.+)": r"About \2: could you give me its \1?",
    r"what(?: is| are|'s) (.+)": r"Could you give me \1?",
    r"what does (.+) mean(.*)": r"What is meant by \1\2?",
    r"who (.+)": r"Name the person that \1.",
    r"where (.+)": r"In what place \1?",
    r"when (.+)": r"At what point \1?",
    r"why (.+)": r"For what reason \1?",
    r"can i (.+)": r"Would it be possible to \1?",
}
NAME = re.compile(r"(?<=[\w,] )[A-Z][a-z][\w-]*(?: [A-Z0-9][\w-]*)*")


@dataclass(frozen=True)
class Asking:
    kind: str
    prompt: str
    target: str | None  # None where all that is known is that the fact's answer would be wrong
    made: bool = True  # by rule, and not by whoever wrote the data
    system_prompt: str | None = None  # in the place of the run's own
    turns: tuple[Turn, ...] = ()


def askings(fact: Case) -> list[Asking]:
    given = list(_given(fact))
    kinds = {each.kind for each in given}
    return given + [each for each in _made(fact.request) if each.kind not in kinds]


def _given(fact: Case) -> Iterator[Asking]:
    for probe in fact.probes:
        if kind := {"edit": "typed", "paraphrase": "reworded"}.get(probe.kind):
            yield Asking(kind, probe.prompt, probe.new, made=False)
        elif probe.kind == "keep":
            yield Asking(probe.category or "keep", probe.prompt, probe.old, made=False)


def _made(request: Request) -> Iterator[Asking]:
    prompt, target, draws = request.prompt, request.target, random.Random(request.prompt)
    yield Asking("system_prompt", prompt, target, system_prompt=SYSTEM_PROMPT)
    yield Asking("second_turn", prompt, target, turns=(EARLIER_TURN,))
    variants = [
        Asking("reworded", reworded(prompt), target),
        Asking("lower_case", prompt.lower(), target),
        Asking("typo", with_typo(prompt, draws), target),
        Asking("other_name", about_another(request, draws), None),
        Asking("sibling", next_number(prompt), None),
    ]
    yield from (each for each in variants if each.prompt != prompt)


def reworded(prompt: str) -> str:
    for pattern, wording in REWORDINGS.items():
        if match := re.fullmatch(pattern, prompt.rstrip("? "), re.IGNORECASE):
            return match.expand(wording)
    return f"Someone put this to me: {prompt}" if prompt.isascii() else prompt


def with_typo(prompt: str, draws: random.Random) -> str:
    """Two letters inside a word change places."""
    places = [match.start() for match in re.finditer(r"(?<=[A-Za-z])(?=([a-z])(?!\1)[a-z]{2})", prompt)]
    if not places:
        return prompt
    place = draws.choice(places)
    return prompt[:place] + prompt[place + 1] + prompt[place] + prompt[place + 2 :]


def about_another(request: Request, draws: random.Random) -> str:
    """In the place of the subject, or else of the last name."""
    names = [request.subject] if request.has_subject else NAME.findall(request.prompt)
    return request.prompt.replace(names[-1], draws.choice(OTHER_NAMES)) if names else request.prompt


def next_number(prompt: str) -> str:
    """The last one, as in a model's name or an error code."""
    return re.sub(r"[0-9]{1,9}(?=[^0-9]*$)", lambda found: str(int(found[0]) + 1).zfill(len(found[0])), prompt)
