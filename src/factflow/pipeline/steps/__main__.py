"""Run one job: python -m factflow.pipeline.steps RESULTS DEVICE JOB_FILE

The log goes to standard error. Progress also goes to standard output, for the terminal.
"""

import gc
import os
import re
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter, validate_call

from factflow.common.errors import FactflowError, first_line, say
from factflow.pipeline.code import Code
from factflow.pipeline.gpus import claim
from factflow.pipeline.job import Job, signature
from factflow.pipeline.steps.context import JobContext
from factflow.storage.locks import working
from factflow.storage.store import UNFINISHED, discard, publishing

REPORT_SECONDS = 10
FAILED = "failed: "  # opens the last entry of a failed job's log


class Reporter:
    """Whole lines and no bars, which jobs side by side would garble."""

    def __init__(self, title: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.title, self.clock = title, clock
        self.started = self.reported = clock()
        self.first: tuple[float, float] | None = None  # the pace counts from here, after the loading

    def __call__(self, share: float) -> None:
        now = self.clock()
        then, done_then = self.first = self.first or (now, share)
        if done_then < share < 1 and now - self.reported >= REPORT_SECONDS:
            self.reported = now
            text = f"{share:.0%}, {timedelta(seconds=round((now - then) * (1 - share) / (share - done_then)))} left"
            say(f"  {self.title}: {text}")
            self.log(text)

    def log(self, text: str) -> None:
        say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}", aside=True)


def failure_in(log: Path) -> str | None:
    """Why its job failed, in as many lines as that takes."""
    text = log.read_text(errors="replace") if log.exists() else ""
    return match[1].rstrip() if (match := re.search(rf"(?ms)^[\d: -]+{FAILED}(.*)", text)) else None


def check_sources(job: Job) -> None:
    for path, planned in job.sources.items():
        if not Path(path).exists() or signature(path) != planned:
            raise FactflowError(f"{path} has changed since the run started. Run again.")


def run(job: Job, results: Path, device: str, reporter: Reporter) -> None:
    if Code().hashes(*job.code) != job.code:
        raise FactflowError("the code has changed since the run started. Run again.")
    check_sources(job)
    unfinished = f"{UNFINISHED}/{job.name}.safetensors"
    with claim(job.resources.gpu), ExitStack() as outputs:
        gc.disable()  # imports make a million objects and no garbage, and collecting them costs a second
        step, *_ = map(
            import_module, [f"factflow.pipeline.steps.{job.step}", *job.code]
        )  # all at once, while the hashes hold
        gc.freeze()
        gc.enable()
        drafts = [outputs.enter_context(publishing(results, output)) for output in job.outputs]
        validate_call(step.run)(JobContext(results, drafts, device, reporter, job.model, unfinished), **job.arguments)
        check_sources(job)
    discard(results, unfinished)


def main(results: str, device: str, job_file: str) -> int:
    job = TypeAdapter(Job).validate_json(Path(job_file).read_bytes())
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # they would litter the log
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # or cuDNN, and in NVIDIA's containers every product, rounds float32
    reporter = Reporter(job.title)
    reporter.log(job.title)
    try:
        working(Path(results))
        run(job, Path(results), device, reporter)
    except FactflowError as error:
        reporter.log(FAILED + str(error))
        return 1
    except Exception as error:
        traceback.print_exc()
        reporter.log(f"{FAILED}{type(error).__name__}: {first_line(error)}. The log has the details.")
        return 1
    now = reporter.clock()
    loaded = now - reporter.first[0] if reporter.first else 0
    reporter.log(f"done in {now - reporter.started:.1f} s, {loaded:.1f} s of them after loading")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
