"""A job's log. The job writes it to standard error, and the run reads its progress and any failure from the file."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from factflow.common.errors import say

FAILED = "failed: "  # opens the last entry of a failed job's log


class Reporter:
    """Logs a job's progress and its time left, at most once for each second and each percent."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.started = clock()
        self.first: tuple[float, float] | None = None  # the pace counts from here, after the loading
        self.last = self.started, 0.0

    def __call__(self, share: float) -> None:
        now = self.clock()
        then, done_then = self.first = self.first or (now, share)
        if now >= self.last[0] + 1 and max(done_then, self.last[1] + 0.01) < share < 1:
            self.last = now, share
            log(f"{share:.0%}, {timedelta(seconds=round((now - then) * (1 - share) / (share - done_then)))} left")

    def finish(self) -> None:
        now = self.clock()
        loaded = now - self.first[0] if self.first else 0
        log(f"done in {now - self.started:.1f} s, {loaded:.1f} s of them after loading")


def log(text: str) -> None:
    say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}", aside=True)


def progress_in(file: Path) -> tuple[float, str] | None:
    """The share of its job that is done, and that in words with the time left."""
    entries = re.findall(r"(?m)^[\d: -]+ ((\d+)%, .* left)$", _text(file))
    return (int(entries[-1][1]) / 100, entries[-1][0]) if entries else None


def failure_in(file: Path) -> str | None:
    """Why its job failed, in as many lines as that takes."""
    return match[1].rstrip() if (match := re.search(rf"(?ms)^[\d: -]+{FAILED}(.*)", _text(file))) else None


def _text(file: Path) -> str:
    with suppress(FileNotFoundError):
        return file.read_text(errors="replace")
    return ""
