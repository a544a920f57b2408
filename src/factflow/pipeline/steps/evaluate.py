"""Load the model as some segments leave it, or as it came, and run each of its missing evaluations."""

from dataclasses import dataclass
from itertools import accumulate

from factflow.common.progress import portion
from factflow.data.prepared import read_facts
from factflow.models.loading import load_model
from factflow.pipeline.job import Inputs
from factflow.pipeline.steps.context import JobContext
from factflow.pipeline.steps.editing import environment, new_editor, replay
from factflow.pipeline.steps.records import measure, read_inputs, reads, write_records
from factflow.storage.provenance import Recipe

WHOLE_MODEL_FACTS = 30  # about as many take as long as a measure of the whole model. For the progress only


@dataclass(frozen=True)
class Measurement:
    evaluation: str  # its module
    start: int
    end: int


def run(
    job: JobContext,
    recipe: Recipe | None,
    segments: list[str],
    inputs: Inputs,
    facts: str,
    measurements: list[Measurement],
) -> None:
    model = load_model(job.model_folder, job.device, None, *job.model.asking)
    if recipe:
        replay(job.results, new_editor(job.results, recipe, model), segments, job.model)
    job.progress(0)
    sizes = (each.end - each.start if "facts" in reads(each.evaluation) else WHOLE_MODEL_FACTS for each in measurements)
    marks = list(accumulate(sizes, initial=0))
    facts_file = job.input(facts)
    for number, each in enumerate(measurements):
        wanted = reads(each.evaluation)
        given = read_inputs(job.results, {name: files for name, files in inputs.items() if name in wanted})
        if "facts" in wanted:
            given["facts"] = read_facts(facts_file, each.start, each.end)
        progress = portion(job.progress, marks[number] / marks[-1], marks[number + 1] / marks[-1])
        tables = measure(each.evaluation, model, progress, **given)
        with job.output(number) as folder:
            write_records(folder, tables, job.metadata(environment(model)))
