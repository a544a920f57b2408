"""Find a stored run by what a user calls it."""

from collections import defaultdict
from pathlib import Path

from factflow.common.errors import FactflowError, choices
from factflow.data.dataset import listed
from factflow.results.manifest import Entry, Manifest, stored_experiments, stored_runs


def names_of_runs(results: Path) -> dict[str, list[tuple[str, Entry]]]:
    """By run id, each experiment that now lists the run, with its entry there."""
    found = defaultdict(list)
    for experiment, entries in stored_experiments(results).items():
        for entry in entries:
            found[entry.run_id].append((experiment, entry))
    return found


def all_runs(results: Path) -> list[Manifest]:
    if runs := stored_runs(results):
        return runs
    raise FactflowError(
        f"{results} holds no finished run. Run `factflow run` first, or name the folder with --results."
    )


def runs_called(results: Path, name: str) -> list[Manifest]:
    """By their label, or else by their id or a prefix of that."""
    runs, names = all_runs(results), names_of_runs(results)
    found = [run for run in runs if any(entry.editor == name for _, entry in names[run.run_id])]
    return found or [run for run in runs if name and run.run_id.startswith(name.lower())]


def find_run(results: Path, name: str) -> Manifest:
    found, names = runs_called(results, name), names_of_runs(results)
    if not found:
        labels = dict.fromkeys(entry.editor for run in all_runs(results) for _, entry in names[run.run_id])
        hint = choices(name, labels) if labels else ""
        raise FactflowError(f"{results} has no run '{name}'. {hint} `factflow runs` lists the ids.")
    if len(found) > 1:
        lines = [f"{run.run_id}: {_described(run, names[run.run_id])}" for run in found]
        raise FactflowError(f"'{name}' fits {len(found)} runs. Give the id of one:{listed(lines)}")
    return found[0]


def _described(run: Manifest, names: list[tuple[str, Entry]]) -> str:
    places = [f"{each.editor} in {experiment}, on {each.dataset}, seed {each.seed}" for experiment, each in names]
    return f"{run.model.name}, {run.edits} edits; {'; '.join(places) or run.method}"


def segments_at(run: Manifest, edits: int | None) -> list[str]:
    """The saves that give the model at an evaluation point, or at the run's end."""
    if run.protocol == "independent":
        raise FactflowError(
            f"run {run.run_id} edited each fact alone and kept only records, so it has no one edited model. "
            "Run it with protocol: sequential."
        )
    points = sorted({*run.records, run.edits})
    if edits is not None and edits not in points:
        raise FactflowError(
            f"run {run.run_id} has no model after {edits} edits, only after {', '.join(map(str, points))}. "
            "Choose one of those, or add it to evaluate_at."
        )
    return run.segments.get(edits or run.edits, [])
