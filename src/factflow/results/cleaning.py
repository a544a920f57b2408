"""What the runs of a results folder take on disk, and removing them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from factflow.common.errors import FactflowError
from factflow.results.database import discard_stamps, gather
from factflow.results.lookup import all_runs, names_of_runs
from factflow.results.manifest import Manifest, manifest_file, store_experiment, stored_experiments, stored_runs
from factflow.results.rendering import table
from factflow.storage.ownership import ARTIFACTS, RUN_LOGS, own_files
from factflow.storage.store import DATABASE, discard


def megabytes(results: Path, files: Iterable[str]) -> float:
    paths = (path for file in files for path in [results / file, *(results / file).glob("*")])
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def run_table(results: Path, shown: Sequence[Manifest] = ()) -> str:
    """`own` is what removing that run alone would free."""
    runs, names = all_runs(results), names_of_runs(results)
    users = Counter(file for run in runs for file in run.files())
    rows = []
    for run in shown or runs:
        own = megabytes(results, (file for file in run.files() if users[file] == 1))
        shared = megabytes(results, (file for file in run.files() if users[file] > 1))
        experiments = ", ".join(dict.fromkeys(experiment for experiment, _ in names[run.run_id]))
        labels = ", ".join(dict.fromkeys(entry.editor for _, entry in names[run.run_id])) or f"(earlier {run.method})"
        where = run.model.name, Path(run.dataset).name
        rows.append((run.run_id, labels, experiments, *where, run.edits, own, shared))
    rows.sort(key=lambda row: (not row[2], row[2], row[1], row[5]))
    return table(["run", "label", "experiment", "model", "facts", "edits", "own MB", "shared MB"], rows, ".1f")


def superseded(results: Path) -> list[Manifest]:
    """The runs that no experiment lists any more, and that no listed run is measured against."""
    runs, names = stored_runs(results), names_of_runs(results)
    needed = {run_id for run in runs if names[run.run_id] for run_id in (run.run_id, run.baseline_id)}
    return [run for run in runs if run.run_id not in needed]


def unneeded(results: Path, removed: Sequence[Manifest] = ()) -> list[str]:
    """The files that no run needs, once those runs are gone. Logs go with what their jobs made."""
    gone = {run.run_id for run in removed}
    kept = [run for run in stored_runs(results) if run.run_id not in gone]
    if dependent := next((run for run in kept if run.baseline_id in gone), None):
        raise FactflowError(
            f"run {dependent.run_id} is measured against {dependent.baseline_id}. Name both, or keep the unedited run."
        )
    needed = {Path(file).stem for run in kept for file in run.files()}
    files = (file for folder in (*ARTIFACTS, "logs") for file in own_files(results, folder))
    return [file for file in files if Path(file).stem not in needed]


def remove(results: Path, runs: Sequence[Manifest], files: Sequence[str]) -> None:
    """In an order that leaves a sound folder wherever it is stopped, and the rest for the next time."""
    gone = {run.run_id for run in runs}
    if runs:
        discard_stamps(results)
    for run in sorted(runs, key=lambda run: run.run_id == run.baseline_id):
        discard(results, manifest_file(run.run_id))
    for name, entries in stored_experiments(results).items():
        store_experiment(results, name, [entry for entry in entries if entry.run_id not in gone])
    if (results / DATABASE).exists() and not own_files(results, "stamps"):
        gather(results, {}, [])
    for file in [*RUN_LOGS, *reversed(files)]:  # a log is known as ours by its job's file
        discard(results, file)
