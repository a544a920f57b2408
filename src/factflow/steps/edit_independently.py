"""Edit, evaluate and undo each fact of a stretch. Only the records are kept."""

import random
from collections import defaultdict
from statistics import fmean

from factflow.data.prepared import read_facts
from factflow.evaluation import Tables
from factflow.job import Inputs, Recipe
from factflow.progress import silent
from factflow.steps.editing import environment, prepared_editor, run_round
from factflow.steps.records import measure, read_inputs, reads_facts, write_records
from factflow.steps.task import Task


def run(task: Task, recipe: Recipe, evaluations: list[str], inputs: Inputs, facts: str, start: int, end: int) -> None:
    editor = prepared_editor(task, recipe)
    given = read_inputs(task.results, inputs)
    stretch, sample = read_facts(task.input(facts), start, end), sampled_positions(end, recipe.seed)
    task.progress(0)

    edits, rounds = editor.edit_each([fact.request for fact in stretch.values()], task.progress), []
    tables: Tables = defaultdict(list)
    for position, fact in stretch.items():
        rounds.append(run_round(editor.model, "a single edit", {position: fact.request}, edits.__next__))
        saved = editor.save()
        editor.reset()
        with editor.model.as_exported():
            editor.restore(saved)
            for evaluation in evaluations:
                if reads_facts(evaluation) or position in sample:
                    found = measure(evaluation, editor.model, silent, facts={position: fact}, **given)
                    for name, rows in found.items():
                        tables[name] += [row | {"position": position} for row in rows]
            editor.reset()

    seconds = fmean(row["seconds"] for row in rounds)  # the facts may have shared their work
    rounds = [row | {"seconds": seconds} for row in rounds]
    write_records(
        task.outputs[0], tables, task.metadata(environment(editor.model) | {"derived": editor.derived}, rounds=rounds)
    )


def sampled_positions(count: int, seed: int) -> set[int]:
    """The edits after which the whole model is measured: one each of 1, 2-4, 5-16, 17-64 and so on.

    So the sample stays small, and appending facts does not change it.
    """
    draws, positions, end = random.Random(seed), {1}, 1
    while end < count:
        positions.add(draws.randint(end + 1, 4 * end))
        end *= 4
    return positions
