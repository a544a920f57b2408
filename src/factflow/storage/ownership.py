"""Tell what factflow wrote from what its user did, so that nothing of theirs is ever overwritten or removed."""

import json
import re
from contextlib import suppress
from pathlib import Path

from factflow.common.errors import FactflowError, visible
from factflow.common.locations import workflow_root
from factflow.storage.store import CHECKSUMS, UNFINISHED, check_readable, read_header

ARTIFACTS = (
    *("facts", "questions", "references", "encoders"),
    *("corpora", "covariances", "null_spaces", "segments", "records", "stretches"),
    *("models", "translations", "alternatives", "trained", UNFINISHED),
)
FOLDERS = (*ARTIFACTS, "runs", "experiments", "configs", "stamps", "logs")
ADDRESS = re.compile(r"[0-9a-f]{16}(\.\w+)?")
RUN_LOCK = ".run.lock"
SOURCES = "sources.json"
MARKERS = "logs/done"  # by which Snakemake knows that a job has finished. They last for one run
# The logs that belong to no artifact. They may quote facts, as does the plan that the first release left.
RUN_LOGS = [
    "logs/plan",
    *(
        f"logs/{job}{end}"
        for job in ("prepare_facts", "fetch_model", "database", "report")
        for end in (".log", ".json")
    ),
]


def is_results_folder(folder: Path) -> bool:
    """Whether factflow has worked in it."""
    return (
        (folder / RUN_LOCK).exists()
        or _has_keys(folder / SOURCES, "files", "hub")
        or any(_has_keys(path, "run_id", "baseline_id") for path in folder.glob("runs/*.json"))
    )


def check_results_folder(folder: Path) -> None:
    """Refuse one that holds another's files. Copied artifacts, such as statistics, are welcome."""
    if str(folder) != visible(str(folder)):
        raise FactflowError(f"the results folder {folder} has a control code in its name. Choose another name.")
    if folder.is_file():
        raise FactflowError(f"{folder} is a file. Name a new or empty folder for the results.")
    check_readable(folder)
    if is_results_folder(folder):
        return
    shipped = workflow_root() / "results" / "README.md"
    if foreign := [path for path in _outside_the_layout(folder) if path.resolve() != shipped]:
        raise FactflowError(
            f"{folder} is no results folder of factflow's: it holds {foreign[0].relative_to(folder)}. "
            "Name a new or empty folder, with --results or the config's results."
        )


def _outside_the_layout(folder: Path) -> list[Path]:
    found = []
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir() and path.name == CHECKSUMS:
            found += _outside_the_layout(path)
        elif path.is_dir() and path.name in FOLDERS:
            found += [each for each in sorted(path.glob("[!.]*")) if not ADDRESS.fullmatch(each.name)]
        elif path.name != "lost+found":  # as on a new disk
            found.append(path)
    return found


def own_files(results: Path, folder: str) -> list[str]:
    """Those in one of its folders that factflow wrote. A name is no proof: other programs name files by hashes too."""
    paths = (path for path in sorted((results / folder).glob("*")) if ADDRESS.fullmatch(path.name))
    return [f"{folder}/{path.name}" for path in paths if _is_own(results, path)]


def _is_own(results: Path, path: Path) -> bool:
    if (results / CHECKSUMS / path.relative_to(results)).exists():
        return True
    if path.parent.name == "logs":
        return path.suffix in (".log", ".json") and _has_keys(path.with_suffix(".json"), "step", "outputs")
    with suppress(FactflowError):
        return path.suffix != ".json" and bool(read_header(path))
    return False


def _has_keys(path: Path, *keys: str) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return json.loads(path.read_bytes()).keys() >= set(keys)
    return False
