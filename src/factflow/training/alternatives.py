"""Turn a task's records into edits, as De Cao et al. (2021) do: each asks for another answer than the model's own."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress, portion, silent
from factflow.data.cases import Case, Probe, plainly
from factflow.models.task_models import ANSWER_TOKENS, TaskModel


def as_edits(model: TaskModel, records: Sequence[Case], others: int, progress: Progress = silent) -> list[Case]:
    """Each is tested on the paraphrases that get the same answer as its prompt, and on the next `others` records."""
    tokens = model.tokens
    texts = list(dict.fromkeys(text for record in records for text in (record.request.prompt, *record.paraphrases)))
    for record in records:  # raises if one is too long
        for text in (record.request.prompt, *record.paraphrases):
            tokens.example(text, record.request.target, record.request)
    answers = model.predict(list(map(tokens.prompt, texts)), [ANSWER_TOKENS] * len(texts), portion(progress, 0, 0.3))
    said = {text: tokens.decode(answer).strip() for text, answer in zip(texts, answers, strict=True)}

    choices = _alternatives(model, records, said, portion(progress, 0.3, 1))
    facts = []
    for number, (record, options) in enumerate(zip(records, choices, strict=True)):
        prompt, old = record.request.prompt, said[record.request.prompt]
        new = Random(prompt).choice(options)
        alike = [
            text for text in dict.fromkeys(record.paraphrases) if said[text] == old and plainly(text) != plainly(prompt)
        ]
        probes = [Probe("edit", prompt, new, old), *(Probe("paraphrase", text, new, old) for text in alike)]
        for other in _next_others(records, number, others):
            asked, right = other.request.prompt, other.probes[0]
            probes.append(Probe("unrelated", asked, old=said[asked] or right.new))
            probes.append(Probe("test", asked, old=right.new, aliases=right.aliases))
        facts.append(Case(record.id, replace(record.request, target=new), tuple(probes)))
    return facts


def _alternatives(
    model: TaskModel, records: Sequence[Case], said: dict[str, str], progress: Progress
) -> list[list[str]]:
    """For each record, answers other than the model's: the file's, or else the model's next best, or else any."""
    gist = plainly if model.shape.labels else _words

    def differing(record: Case, candidates: Iterable[str]) -> list[str]:
        return [each.strip() for each in candidates if gist(each) not in ("", gist(said[record.request.prompt]))]

    given = ([probe.new or "" for probe in each.probes if probe.kind == "alternative"] for each in records)
    choices = list(map(differing, records, given))
    lacking = {number: record for number, record in enumerate(records) if not choices[number]}
    found = model.candidates([model.tokens.prompt(record.request.prompt) for record in lacking.values()], progress)
    for (number, record), candidates in zip(lacking.items(), found, strict=True):
        choices[number] = differing(record, map(model.tokens.decode, candidates))
        choices[number] = choices[number] or differing(record, (each.request.target for each in records))
        if not choices[number]:
            raise FactflowError(f"{record.request}: neither the model nor the file has another answer. Add records.")
    return choices


def _next_others(records: Sequence[Case], number: int, count: int) -> list[Case]:
    """Each record goes on where the one before it stopped, so that a few edits between them cover the file.

    Those about the same subject are passed over, since zsRE asks many facts more than once.
    """
    subject, total = plainly(records[number].request.subject), len(records)
    turn = (records[(number * count + step) % total] for step in range(total))
    return list(islice((other for other in turn if plainly(other.request.subject) != subject), count))


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
