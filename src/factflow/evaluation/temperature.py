"""Each answer's log-probability over a range of temperatures, from which the views fit and test temperature scaling."""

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
    "tempered": """
        position INTEGER, fact_id BIGINT, probe INTEGER,
        kind VARCHAR, role VARCHAR, correct BOOLEAN, temperatures DOUBLE[], logprobs DOUBLE[]
    """,
}
TEMPERATURES = [2 ** (step / 8) for step in range(-16, 17)]  # 0.25 to 4, by way of 1


def evaluate(model: Model, progress: Progress, facts: Mapping[int, Case]) -> Tables:
    records: list[dict[str, Any]] = []
    examples = []
    for position, fact in facts.items():
        for number, probe in enumerate(fact.probes):
            for role, (target, *_) in probe.answers().items():
                if probe.kind != "portability" and (probe.in_scope or role == "old"):
                    examples.append(model.tokens.example(probe.prompt, target, fact.request))
                    records.append(fact.keys(position, number) | {"role": role})

    for record, result in zip(records, model.score(examples, progress, TEMPERATURES), strict=True):
        record |= {"correct": result.correct, "temperatures": TEMPERATURES, "logprobs": result.tempered}
    return {"tempered": records}
