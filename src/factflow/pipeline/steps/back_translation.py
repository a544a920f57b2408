"""Give each of a task's records that has no paraphrase one, by translating its prompt there and back."""

from dataclasses import replace

from factflow.common.progress import portion
from factflow.data.cases import Probe
from factflow.data.dataset import Dataset
from factflow.data.prepared import read_facts, write_prepared
from factflow.data.tasks import MEASURES
from factflow.models.loading import load_model
from factflow.pipeline.steps.context import JobContext

SPARE_TOKENS = 8  # past twice the length of the text


def run(job: JobContext, records: str, legs: list[tuple[str, str]]) -> None:
    """A leg is a model's folder, and what to put before each text."""
    facts = read_facts(job.input(records))
    texts = {position: fact.request.prompt for position, fact in facts.items() if not fact.paraphrases}
    for number, (folder, prefix) in enumerate(legs):
        model = load_model(folder, job.device)
        prompts = [model.tokens.prompt(f"{prefix} {text}")[: model.tokens.limit] for text in texts.values()]
        counts = [2 * len(model.tokens.plain(text)) + SPARE_TOKENS for text in texts.values()]
        found = model.predict(prompts, counts, portion(job.progress, number / len(legs), (number + 1) / len(legs)))
        texts = {
            position: text
            for position, each in zip(texts, found, strict=True)
            if (text := model.tokens.decode(each).strip())
        }
    for position, text in texts.items():
        fact = facts[position]
        facts[position] = replace(fact, probes=(*fact.probes, Probe("paraphrase", text, fact.request.target)))
    with job.output() as file:
        write_prepared(Dataset(list(facts.values()), *MEASURES), file)
