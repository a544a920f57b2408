"""Edit, evaluate and undo each fact of a stretch. Only the records are kept."""

import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from factflow.common.progress import silent
from factflow.data.prepared import read_facts
from factflow.editors.base import Outcome
from factflow.evaluation import Tables
from factflow.pipeline.job import Inputs
from factflow.pipeline.steps.context import JobContext
from factflow.pipeline.steps.editing import environment, prepared_editor, run_round
from factflow.pipeline.steps.records import measure, read_inputs, reads, write_records
from factflow.storage.provenance import Recipe


def run(
    job: JobContext, recipe: Recipe, evaluations: list[str], inputs: Inputs, facts: str, start: int, end: int
) -> None:
    editor = prepared_editor(job, recipe)
    given = read_inputs(job.results, inputs)
    stretch, sample = read_facts(job.input(facts), start, end), sampled_positions(end, recipe.seed)
    job.progress(0)

    edits: Iterator[Outcome]
    if any(fact.further_requests for fact in stretch.values()):
        edits = map(editor.edit, (fact.requests for fact in stretch.values()))
    else:
        edits = editor.edit_each([fact.request for fact in stretch.values()], job.progress)
    rounds = []
    tables: Tables = defaultdict(list)
    for position, fact in stretch.items():
        rounds.append(run_round(editor.model, "a single edit", {position: fact}, edits.__next__))
        saved = editor.save()
        editor.reset()
        with editor.model.as_exported():
            editor.restore(saved)
            for evaluation in evaluations:
                if "facts" in reads(evaluation) or position in sample:
                    found = measure(evaluation, editor.model, silent, facts={position: fact}, **given)
                    for name, rows in found.items():
                        tables[name] += [row | {"position": position} for row in rows]
            editor.reset()

    seconds = fmean(row["seconds"] for row in rounds)  # the facts may have shared their work
    rounds = [row | {"seconds": seconds} for row in rounds]
    metadata = job.metadata(environment(editor.model) | {"derived": editor.derived}, rounds=rounds)
    with job.output() as folder:
        write_records(folder, tables, metadata)


def sampled_positions(count: int, seed: int) -> set[int]:
    """The edits after which the whole model is measured: one each of 1, 2-4, 5-16, 17-64 and so on.

    So the sample stays small, and appending facts does not change it.
    """
    draws, positions, end = random.Random(seed), {1}, 1
    while end < count:
        positions.add(draws.randint(end + 1, 4 * end))
        end *= 4
    return positions
