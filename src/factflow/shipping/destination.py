"""The folder that an export goes to. Only an earlier export is ever replaced."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from factflow.errors import FactflowError
from factflow.results.manifest import stored_run_ids, stored_runs
from factflow.store import checksum, read_header

RECORD = "factflow.json"  # in an export: its run, its facts and the checksums of its files


def check_destination(folder: Path, results: Path, overwrite: bool) -> None:
    folder = folder.resolve()
    if folder.is_file():
        raise FactflowError(f"{folder} is a file. Name a new or empty folder.")
    if results.resolve().is_relative_to(folder):
        raise FactflowError(f"{folder} would hold the results folder too. Name a folder for the model alone.")
    if not (names := {path.name for path in folder.glob("*")}):
        return
    if foreign := names - {RECORD, *_record(folder).get("files", ())}:
        raise FactflowError(
            f"{folder} holds {min(foreign)}, which is no part of an export. Name a new or empty folder."
        )
    if user := next((run for run in stored_runs(results) if Path(run.model.folder).resolve() == folder), None):
        raise FactflowError(f"{folder} is the base model of run {user.run_id}, which needs it. Name another folder.")
    if not overwrite:
        raise FactflowError(f"{folder} holds an earlier export. Name another folder, or replace it with --overwrite.")


def is_earlier_version(folder: Path, results: Path, model: str, facts: str) -> bool:
    """Whether it is an untouched export of this model and file of facts, which `results` can give again."""
    record = _record(folder)
    return (
        record.get("run_id") in stored_run_ids(results)
        and record["base"]["name"] in (model, Path(model).resolve().name)
        and record["dataset"] == file_name(facts)
        and all((folder / name).is_file() and checksum(folder / name) == held for name, held in record["files"].items())
    )


def file_name(source: str) -> str:
    """An export travels, so it names neither the user's folders nor what else a URL holds."""
    return Path(urlsplit(source).path if "://" in source else source).name


def _record(folder: Path) -> dict[str, Any]:
    return read_header(folder / RECORD) if (folder / RECORD).is_file() else {}
