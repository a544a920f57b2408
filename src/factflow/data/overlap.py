"""Facts for an editor to learn from, kept apart from those that test it."""

from collections.abc import Sequence
from dataclasses import replace

from factflow.data.cases import Fact, plainly


def apart_from(tested: Sequence[Fact], training: Sequence[Fact]) -> list[Fact]:
    """The training facts about other subjects, without any prompt that a tested fact is asked."""
    subjects = {plainly(fact.request.subject) for fact in tested}
    prompts = {plainly(probe.prompt) for fact in tested for probe in fact.probes}
    return [
        replace(fact, probes=tuple(probe for probe in fact.probes if plainly(probe.prompt) not in prompts))
        for fact in training
        if plainly(fact.request.subject) not in subjects and fact.request.question not in prompts
    ]
