"""An experiment's new definition takes the old one's place, but a run stays until its successor has finished."""

from dataclasses import replace
from pathlib import Path

from factflow.results.manifest import Entry, store_experiment, stored_experiments, stored_runs


def earlier_name(experiment: str) -> str:
    """For its last good runs on other facts or measures, which must not stand in one table with the new ones."""
    return f"{experiment} (before the failed rerun)"


def rejected_name(experiment: str) -> str:
    return f"{experiment} (rejected)"


def reject(results: Path, name: str, good: list[Entry]) -> None:
    """Set the experiment's run aside, under another label, and put its last `good` definition back."""
    unedited, edited = stored_experiments(results)[name]
    store_experiment(results, rejected_name(name), [unedited, replace(edited, editor=rejected_name(edited.editor))])
    store_experiment(results, name, good)


def redefine(results: Path, experiments: dict[str, list[Entry]]) -> None:
    stored = stored_experiments(results)
    baselines = {run.run_id: run.baseline_id for run in stored_runs(results)}  # of the finished runs

    def edited(entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if baselines.get(entry.run_id, entry.run_id) != entry.run_id]

    for name, planned in experiments.items():
        before = stored.get(name, []) + stored.get(earlier_name(name), [])
        unfinished = any(entry.run_id not in baselines for entry in planned)
        if unfinished and edited(before) and not edited(planned):
            continue  # nothing has come of the rerun

        finished = {entry.names for entry in planned if entry.run_id in baselines}
        kept = [entry for entry in edited(before) if unfinished and entry.names not in finished]
        alike = {entry.names: entry for entry in kept if baselines[entry.run_id] in {each.run_id for each in planned}}
        current = [alike.pop(entry.names, entry) for entry in planned]
        apart = [entry for entry in kept if entry not in current]
        needed = {run_id for entry in apart for run_id in (entry.run_id, baselines[entry.run_id])}
        store_experiment(results, earlier_name(name), [each for each in dict.fromkeys(before) if each.run_id in needed])
        store_experiment(results, rejected_name(name), [])
        store_experiment(results, name, current)
