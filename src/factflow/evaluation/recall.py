"""Recall, teacher-forced: one record for each prompt and candidate answer."""

from collections.abc import Mapping
from typing import Any

from factflow.common.progress import Progress
from factflow.data.cases import Case
from factflow.evaluation import Tables
from factflow.models.base import Model
from factflow.models.shape import EVERY_KIND

READS = ("facts",)
KINDS = EVERY_KIND
TABLES = {
    "probes": """
        position INTEGER, fact_id BIGINT, probe INTEGER,
        kind VARCHAR, category VARCHAR, prompt VARCHAR, target VARCHAR, role VARCHAR, alias INTEGER DEFAULT 0,
        logprob DOUBLE, tokens INTEGER, tokens_correct INTEGER, correct BOOLEAN, predicted INTEGER[], top_token VARCHAR,
        routed BOOLEAN
    """,
}


def evaluate(model: Model, progress: Progress, facts: Mapping[int, Case]) -> Tables:
    records: list[dict[str, Any]] = []
    examples = []
    for position, fact in facts.items():
        for number, probe in enumerate(fact.probes):
            keys = fact.keys(position, number) | {"category": probe.category, "prompt": probe.prompt}
            for role, targets in probe.answers().items():
                for alias, target in enumerate(targets):
                    examples.append(model.tokens.example(probe.prompt, target, fact.request))
                    records.append(keys | {"target": target, "role": role, "alias": alias})

    for record, result in zip(records, model.score(examples, progress), strict=True):
        record |= result.record() | {"predicted": result.predicted, "routed": result.routed}
        record["top_token"] = model.tokens.decode(result.predicted[:1])
    return {"probes": records}
