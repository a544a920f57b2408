"""General abilities, as multiple choice: one record for each question, with the likelihood of every choice."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from factflow.common.progress import Progress
from factflow.data.cases import Question
from factflow.evaluation import Tables
from factflow.models.base import Model
from factflow.models.tokens import Example, TooLong

READS = ("questions",)
KINDS = ("decoder", "encoder-decoder")
TABLES = {
    "questions": """
        position INTEGER, task VARCHAR, item INTEGER,
        prompt VARCHAR, choices VARCHAR[], answer INTEGER, logprobs DOUBLE[], chosen INTEGER
    """,
}


def evaluate(model: Model, progress: Progress, questions: Sequence[Question]) -> Tables:
    examples = [_examples(model, question) for question in questions]
    scores = iter(model.score([example for own in examples for example in own], progress))
    records = []
    for question, own in zip(questions, examples, strict=True):
        logprobs = [result.logprob for result in islice(scores, len(own))]
        chosen = max(range(len(own)), key=logprobs.__getitem__, default=None)
        records.append(vars(question) | {"logprobs": logprobs or None, "chosen": chosen})
    return {"questions": records}


def _examples(model: Model, question: Question) -> list[Example]:
    """None for a question that the model cannot read whole. It is recorded with no choice."""
    name = f"{question.task}, question {question.item}"
    with suppress(TooLong):
        return [model.tokens.example(question.prompt, choice, name) for choice in question.choices]
    return []
