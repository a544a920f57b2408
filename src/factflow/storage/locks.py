"""One run at a time in a results folder. The system frees these locks however their process ends."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from factflow.common.errors import FactflowError, say
from factflow.storage.ownership import RUN_LOCK, check_results_folder
from factflow.storage.store import DRAFT, delete

EXPORT_LOCK = "factflow.lock"  # in an export's draft, and held for as long as that export lives


def take_over(results: Path) -> ExitStack:
    """Wait for any other run, then for jobs that outlived theirs. Holds the folder until the result is closed."""
    check_results_folder(results)
    held = ExitStack()
    try:
        held.callback(os.close, lock(results / RUN_LOCK, fcntl.LOCK_EX, f"Waiting for another run in {results}"))
    except OSError as error:
        raise FactflowError(
            f"cannot write to {results}: {error.strerror}. Ask its owner for access, or name another with --results."
        ) from error
    os.close(lock(results / ".jobs.lock", fcntl.LOCK_EX, f"Waiting for the jobs of a stopped run in {results}"))
    for draft in [path for depth in ("", "*/", "*/*/") for path in results.glob(depth + DRAFT)]:
        if not any((each / EXPORT_LOCK).exists() for each in (draft, draft.parent)):
            delete(draft)  # a crash left it
    return held


def working(results: Path) -> None:
    """Mark this process as a job, until it ends."""
    lock(results / ".jobs.lock", fcntl.LOCK_SH, "Waiting for a run to start")


def lock(path: Path, kind: int = fcntl.LOCK_EX, waiting: str | None = None) -> int:
    """The descriptor that holds it. If another process does, say `waiting` and wait, or with none raise OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB)  # POSIX locks, which also work between a cluster's nodes
    except (BlockingIOError, PermissionError):
        if not waiting:
            os.close(descriptor)
            raise
        say(waiting, aside=True)
        fcntl.lockf(descriptor, kind)
    return descriptor
