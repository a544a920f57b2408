"""The machine's GPUs, found without torch, and one for each job."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Gpus:
    names: list[str]  # as CUDA_VISIBLE_DEVICES takes them
    memory_mb: int  # of the smallest


def find_gpus() -> Gpus:
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True) if shutil.which(query[0]) else None
    rows = [line.split(", ") for line in answer.stdout.splitlines()] if answer and not answer.returncode else []
    names = [name for name, _ in rows]
    if rows and VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[VISIBLE].split(",") if name.strip() not in ("", "-1")]
    return Gpus(names, min((int(memory) for _, memory in rows if memory.isdigit()), default=0))


@contextmanager
def claim(count: int) -> Iterator[None]:
    """Wait for GPUs that no other job holds, and hide the rest from this process. Must come before CUDA starts."""
    names = find_gpus().names if count else []
    if len(names) <= count:  # nothing to choose from, as where a cluster has chosen already
        yield
        return
    while True:
        with ExitStack() as locks:
            held: list[str] = []
            for name in names:
                lock = locks.enter_context(
                    (Path(tempfile.gettempdir()) / f"factflow-{os.getuid()}-gpu-{name}").open("a")
                )
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the system frees it however the job ends
                    held.append(name)
                if len(held) == count:
                    os.environ[VISIBLE] = ",".join(held)
                    yield
                    return
        time.sleep(1)
