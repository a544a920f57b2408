"""One evaluation of the model as some segments leave it, or as it came."""

from factflow.data.prepared import read_facts
from factflow.job import Inputs, Recipe
from factflow.models.loading import load_model
from factflow.steps.editing import environment, new_editor, replay
from factflow.steps.records import measure, read_inputs, write_records
from factflow.steps.task import Task


def run(
    task: Task,
    evaluation: str,
    recipe: Recipe | None,
    segments: list[str],
    inputs: Inputs,
    facts: str,
    start: int,
    end: int,
) -> None:
    model = load_model(task.model_folder, task.device, prompt_format=task.model.prompt_format)
    if recipe:
        replay(task.results, new_editor(task.results, recipe, model), segments, task.model)
    given = read_inputs(task.results, inputs) | {"facts": read_facts(task.input(facts), start, end)}
    task.progress(0)
    tables = measure(evaluation, model, task.progress, **given)
    write_records(task.outputs[0], tables, task.metadata(environment(model)))
