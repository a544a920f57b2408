"""One run at a time in a results folder. The system frees these locks however their process ends."""

import fcntl
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from factflow.store import delete

DRAFT = f".*.{'[0-9a-f]' * 8}.tmp"


def take_over(results: Path) -> ExitStack:
    """Wait for any other run, then for jobs that outlived theirs. Holds the folder until the result is closed."""
    held = ExitStack()
    held.callback(os.close, _lock(results / ".run.lock", fcntl.LOCK_EX, f"Waiting for another run in {results}"))
    os.close(_lock(results / ".jobs.lock", fcntl.LOCK_EX, f"Waiting for the jobs of a stopped run in {results}"))
    for draft in [path for depth in ("", "*/", "*/*/") for path in results.glob(depth + DRAFT)]:
        delete(draft)  # a crash left it
    return held


def working(results: Path) -> None:
    """Mark this process as a job, until it ends."""
    _lock(results / ".jobs.lock", fcntl.LOCK_SH, "Waiting for a run to start")


def _lock(path: Path, kind: int, waiting: str) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB)  # POSIX locks, which also work between a cluster's nodes
    except (BlockingIOError, PermissionError):
        print(waiting, file=sys.stderr, flush=True)
        fcntl.lockf(descriptor, kind)
    return descriptor
