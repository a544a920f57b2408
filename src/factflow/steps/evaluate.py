"""One evaluation of the model as some segments leave it, or as it came."""

from factflow.data.prepared import read_facts
from factflow.job import Recipe
from factflow.models.loading import load_model
from factflow.steps.corpus import read_windows
from factflow.steps.editing import environment, new_editor, replay
from factflow.steps.records import measure, write_records
from factflow.steps.task import Task


def run(
    task: Task,
    evaluation: str,
    recipe: Recipe | None,
    segments: list[str],
    held_out: str | None,
    facts: str,
    start: int,
    end: int,
) -> None:
    model = load_model(task.model.folder, task.device, prompt_format=task.model.prompt_format)
    if recipe:
        replay(task, new_editor(recipe, model), segments)
    windows = read_windows(task.results / held_out) if held_out else None
    task.progress(0)
    tables = measure(
        evaluation, model, task.progress, facts=read_facts(task.results / facts, start, end), held_out=windows
    )
    write_records(task.outputs[0], tables, task.metadata(environment(model)))
