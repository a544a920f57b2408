"""Edit one segment of a sequence: replay the earlier ones, go on for some rounds, and save the change."""

from functools import partial

from safetensors.torch import save_file

from factflow.common.progress import portion
from factflow.data.cases import standing
from factflow.data.prepared import read_facts
from factflow.pipeline.steps.context import JobContext
from factflow.pipeline.steps.editing import environment, prepared_editor, replay, run_round
from factflow.storage.provenance import Recipe


def run(job: JobContext, recipe: Recipe, earlier: list[str], facts: str, start: int, end: int) -> None:
    editor = prepared_editor(job, recipe)
    replay(job.results, editor, earlier, job.model)
    waiting, rounds = read_facts(job.input(facts), start, end), []
    job.progress(0)
    for first in range(start, end, recipe.batch_size):
        last = min(first + recipe.batch_size, end)
        counted = standing({position: waiting[position].request for position in range(first + 1, last + 1)})
        cases = {position: waiting[position] for position in counted}
        progress = portion(job.progress, (first - start) / len(waiting), (last - start) / len(waiting))
        edit = partial(editor.edit, [request for case in cases.values() for request in case.requests], progress)
        rounds.append(run_round(editor.model, f"round {first // recipe.batch_size + 1}", cases, edit))

    saved = editor.save()
    parent = earlier[-1] if earlier else None
    metadata = job.metadata(
        environment(editor.model) | {"derived": editor.derived},
        parent=parent,
        start=start,
        end=end,
        rounds=rounds,
        notes=saved.notes,
        curves=editor.curves(),
    )
    with job.output() as file:
        save_file(saved.tensors, file, metadata)
