"""The folder that an export goes to. Only an earlier export is ever replaced."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factflow.common.errors import FactflowError
from factflow.results.manifest import stored_run_ids, stored_runs
from factflow.storage.locks import EXPORT_LOCK, lock
from factflow.storage.store import DRAFT, address, atomically, checksum, delete, draft_of, read_header

RECORD = "factflow.json"  # in an export: its run, and the checksums of its files


@dataclass(frozen=True)
class Destination:
    folder: Path  # resolved
    results: Path
    overwrite: bool = False
    origin: str | None = None  # an untouched export of this origin is replaced unasked

    def check_place(self) -> None:
        """That an export could be written here, and that nothing but an export would be lost by it."""
        folder = self.folder
        if folder.is_file():
            raise FactflowError(f"{folder} is a file. Name a new or empty folder.")
        if self.results.resolve().is_relative_to(folder):
            raise FactflowError(f"{folder} would hold the results folder too. Name a folder for the model alone.")
        if folder.is_mount():
            raise FactflowError(f"{folder} is a mount point, which cannot be replaced. Name a new folder inside it.")
        if folder.exists() and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            raise FactflowError(f"cannot write {folder}: Permission denied. Name another folder.")
        try:
            trial = draft_of(next(parent for parent in folder.parents if parent.exists()) / folder.name)
            trial.mkdir()
            trial.rmdir()
        except OSError as error:
            raise FactflowError(f"cannot write {folder}: {error.strerror}. Name another folder.") from error
        if foreign := {path.name for path in folder.glob("*")} - {RECORD, *record_in(folder).get("files", ())}:
            raise FactflowError(
                f"{folder} holds {min(foreign)}, which is no part of an export. Name a new or empty folder."
            )

    def check(self) -> None:
        """That, and that any export which is here may go."""
        self.check_place()
        folder = self.folder
        if not any(folder.glob("*")):
            return
        if user := next((run for run in stored_runs(self.results) if Path(run.model.folder).resolve() == folder), None):
            raise FactflowError(
                f"{folder} is the base model of run {user.run_id}, which needs it. Name another folder."
            )
        if not self.overwrite and not self._holds_an_earlier_version():
            raise FactflowError(
                f"{folder} holds an earlier export. Name another folder, or replace it with --overwrite."
            )

    def _holds_an_earlier_version(self) -> bool:
        """An untouched export of the same origin, which the results folder can give again."""
        record = record_in(self.folder)
        files = ((self.folder / name, held) for name, held in record["files"].items())
        return (
            self.origin is not None
            and record.get("origin") == self.origin
            and record["run_id"] in stored_run_ids(self.results)
            and all(file.is_file() and checksum(file) == held for file, held in files)
        )

    @contextmanager
    def replaced(self) -> Iterator[Path]:
        """Yield an empty folder, which takes this one's place if the block succeeds."""
        _remove_dead_drafts(self.folder.parent)
        workspace = draft_of(self.folder)
        with ExitStack() as stack:
            stack.callback(delete, workspace)
            stack.callback(os.close, lock(workspace / EXPORT_LOCK))
            with atomically(workspace / "new") as draft:
                draft.mkdir()
                yield draft
            self.check()  # it may have been filled meanwhile
            if self.folder.exists():
                self.folder.rename(workspace / "old")
            (workspace / "new").rename(self.folder)


def origin_of(base_hash: str, table: str, folder: Path) -> str:
    """Stands for the base model and the file of facts of `factflow edit`. It names neither, and survives a move."""
    return address(base_hash, table if "://" in table else os.path.relpath(Path(table).expanduser().resolve(), folder))


def record_in(folder: Path) -> dict[str, Any]:
    """Empty if it is no export."""
    return read_header(folder / RECORD) if os.path.isfile(folder / RECORD) else {}  # noqa: PTH113 (takes any name)


def _remove_dead_drafts(parent: Path) -> None:
    """Those of exports that were killed."""
    for file in list(parent.glob(f"{DRAFT}/{EXPORT_LOCK}")):
        with suppress(OSError):  # its export is alive, or another user's
            os.close(lock(file))
            delete(file.parent)
