"""One evaluation of the model as some segments leave it, or as it came."""

from factflow.data.prepared import read_facts
from factflow.models.loading import load_model
from factflow.pipeline.job import Inputs
from factflow.pipeline.steps.context import JobContext
from factflow.pipeline.steps.editing import environment, new_editor, replay
from factflow.pipeline.steps.records import measure, read_inputs, write_records
from factflow.storage.provenance import Recipe


def run(
    job: JobContext,
    evaluation: str,
    recipe: Recipe | None,
    segments: list[str],
    inputs: Inputs,
    facts: str,
    start: int,
    end: int,
) -> None:
    model = load_model(job.model_folder, job.device, prompt_format=job.model.prompt_format)
    if recipe:
        replay(job.results, new_editor(job.results, recipe, model), segments, job.model)
    given = read_inputs(job.results, inputs) | {"facts": read_facts(job.input(facts), start, end)}
    job.progress(0)
    tables = measure(evaluation, model, job.progress, **given)
    write_records(job.outputs[0], tables, job.metadata(environment(model)))
