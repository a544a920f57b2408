"""Facts for an editor to learn from, kept apart from those that test it."""

from collections.abc import Sequence
from dataclasses import replace

from factflow.data.cases import Case, plainly


def apart_from(tested: Sequence[Case], training: Sequence[Case]) -> list[Case]:
    """The training facts about other subjects, without any prompt that a tested fact is asked."""
    subjects = {plainly(request.subject) for fact in tested for request in fact.requests}
    prompts = {plainly(probe.prompt) for fact in tested for probe in fact.probes}
    return [
        replace(fact, probes=tuple(probe for probe in fact.probes if plainly(probe.prompt) not in prompts))
        for fact in training
        if not any(plainly(each.subject) in subjects or each.question in prompts for each in fact.requests)
    ]
