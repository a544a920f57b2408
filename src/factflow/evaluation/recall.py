"""Recall, teacher-forced: one record for each prompt and candidate answer."""

from collections.abc import Mapping
from typing import Any

from factflow.evaluation import Tables
from factflow.facts import Fact
from factflow.models.model import LanguageModel
from factflow.models.reading import score
from factflow.progress import Progress

READS = ("facts",)


def evaluate(model: LanguageModel, progress: Progress, facts: Mapping[int, Fact]) -> Tables:
    records: list[dict[str, Any]] = []
    examples = []
    for position, fact in facts.items():
        for number, probe in enumerate(fact.probes):
            keys = fact.keys(position, number) | {"category": probe.category, "prompt": probe.prompt}
            for role, targets in probe.answers().items():
                for alias, target in enumerate(targets):
                    examples.append(model.tokens.example(probe.prompt, target, fact.request))
                    records.append(keys | {"target": target, "role": role, "alias": alias})

    for record, result in zip(records, score(model, examples, progress), strict=True):
        record |= result.record() | {"predicted": result.predicted}
        record["top_token"] = model.tokens.decode(result.predicted[:1])
    return {"probes": records}
