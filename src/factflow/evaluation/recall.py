"""Recall, teacher-forced: one record for each prompt and candidate answer."""

from collections.abc import Mapping
from operator import eq
from typing import Any

from factflow.facts import Fact
from factflow.models.model import LanguageModel
from factflow.models.reading import score
from factflow.progress import Progress

READS = ("facts",)


def evaluate(model: LanguageModel, progress: Progress, facts: Mapping[int, Fact]) -> dict[str, list[dict[str, Any]]]:
    """`facts` is keyed by their place in the order of editing, from 1."""
    records, examples = [], []
    for position, fact in facts.items():
        for number, probe in enumerate(fact.probes):
            for role, target in (("new", probe.new), ("old", probe.old)):
                if target is not None:
                    examples.append(model.tokens.example(probe.prompt, target, fact.request))
                    keys = {"position": position, "fact_id": fact.id, "probe": number, "kind": probe.kind}
                    records.append(keys | {"prompt": probe.prompt, "target": target, "role": role})

    for record, example, result in zip(records, examples, score(model, examples, progress), strict=True):
        record["logprob"] = result.logprob
        record["tokens"] = len(example.answer)
        record["tokens_correct"] = sum(map(eq, result.predicted, example.answer))
        record["correct"] = result.predicted == example.answer
        record["predicted"] = result.predicted
    return {"probes": records}
