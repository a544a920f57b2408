"""What an editor is asked to write, and the prompts that test what it did."""

import re
from dataclasses import dataclass
from typing import Self

IN_SCOPE = ("edit", "paraphrase", "portability")


@dataclass(frozen=True)
class Request:
    """All that an editor sees of a fact."""

    prompt: str
    subject: str
    subject_end: int  # prompt[:subject_end] ends with the subject
    target: str
    origin: str = ""  # where it stands in its file, for messages

    @classmethod
    def of(cls, prompt: str, target: str, subject: str = "", origin: str = "") -> Self:
        """Find the subject in the prompt, or put it in the place of `{}`. With no subject, the whole prompt is it."""
        prompt, target, subject = prompt.strip(), target.strip(), subject.strip()
        if not prompt or not target:
            raise ValueError(f"the {'target' if prompt else 'prompt'} is empty. Fill it in, or remove the fact")
        if "{}" in prompt:
            if not subject:
                raise ValueError("the prompt has {} but there is no subject to put there. Give the subject")
            end = prompt.rindex("{}")
            return cls(
                prompt.replace("{}", subject),
                subject,
                len(prompt[:end].replace("{}", subject) + subject),
                target,
                origin,
            )
        if not subject:
            return cls(prompt, prompt, len(prompt), target, origin)
        match = find_subject(prompt, subject)
        return cls(prompt, match.group(), match.end(), target, origin)

    @property
    def question(self) -> str:
        return plainly(self.prompt)

    def __str__(self) -> str:
        prompt = self.prompt if len(self.prompt) <= 60 else self.prompt[:60] + "..."
        return f"{self.origin} ({prompt!r})" if self.origin else repr(prompt)


def plainly(text: str) -> str:
    """Equal for texts that differ only in case and spacing."""
    return " ".join(text.casefold().split())


def find_subject(prompt: str, subject: str) -> re.Match[str]:
    """The last occurrence: a whole word before a part of one, and the same letter case before another."""
    text = re.escape(subject)
    for pattern in (rf"(?<!\w){text}(?!\w)", text):
        for flags in (re.NOFLAG, re.IGNORECASE):
            if matches := list(re.finditer(pattern, prompt, flags)):
                return matches[-1]
    raise ValueError(f"the subject {subject!r} is not in the prompt. Spell it as the prompt does, or put {{}} there")


@dataclass(frozen=True)
class Probe:
    """A prompt with its candidate answers: the edit's new target, what was true before, or both."""

    kind: str  # one of IN_SCOPE, or else neighbor, locality or unrelated
    prompt: str
    new: str | None = None
    old: str | None = None
    aliases: tuple[str, ...] = ()  # other ways to give the right answer
    category: str | None = None  # the file's own name for this sort of probe

    @property
    def in_scope(self) -> bool:
        """Whether the edit should show here, so that the new answer is the right one."""
        return self.kind in IN_SCOPE

    def answers(self) -> dict[str, tuple[str, ...]]:
        """By role, for those that the probe has."""
        right = "new" if self.in_scope else "old"
        given = {"new": self.new, "old": self.old}
        return {role: (text, *(self.aliases if role == right else ())) for role, text in given.items() if text}


@dataclass(frozen=True)
class Fact:
    id: int
    request: Request
    probes: tuple[Probe, ...]
    generation_prompts: tuple[str, ...] = ()
    topic: str | None = None  # names the reference texts about things that truly have the new target

    def keys(self, position: int, number: int) -> dict[str, int | str]:
        """What every record of one of its probes starts with."""
        return {"position": position, "fact_id": self.id, "probe": number, "kind": self.probes[number].kind}


@dataclass(frozen=True)
class Question:
    """Multiple choice, about something that no edit should touch."""

    task: str
    item: int
    prompt: str
    choices: list[str]
    answer: int  # the right choice
