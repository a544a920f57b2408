"""Edit one segment of a sequence: replay the earlier ones, go on for some rounds, and save the change."""

from functools import partial

from safetensors.torch import save_file

from factflow.data.prepared import read_facts
from factflow.facts import standing
from factflow.job import Recipe
from factflow.progress import part
from factflow.steps.editing import environment, prepared_editor, replay, run_round
from factflow.steps.task import Task


def run(task: Task, recipe: Recipe, earlier: list[str], facts: str, start: int, end: int) -> None:
    editor = prepared_editor(task, recipe)
    replay(task.results, editor, earlier, task.model)
    waiting, rounds = read_facts(task.input(facts), start, end), []
    task.progress(0)
    for first in range(start, end, recipe.batch_size):
        last = min(first + recipe.batch_size, end)
        requests = standing({position: waiting[position].request for position in range(first + 1, last + 1)})
        progress = part(task.progress, (first - start) / len(waiting), (last - start) / len(waiting))
        edit = partial(editor.edit, list(requests.values()), progress)
        rounds.append(run_round(editor.model, f"round {first // recipe.batch_size + 1}", requests, edit))

    saved = editor.save()
    parent = earlier[-1] if earlier else None
    metadata = task.metadata(
        environment(editor.model) | {"derived": editor.derived},
        parent=parent,
        start=start,
        end=end,
        rounds=rounds,
        notes=saved.notes,
        curves=editor.curves(),
    )
    save_file(saved.tensors, task.outputs[0], metadata)
