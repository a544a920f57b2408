"""The whole workflow: what it adds to the work itself, and whether a long run slows down."""

import random
import re
from pathlib import Path
from statistics import median

from benchmarks import shapes
from benchmarks.gpt2 import GPT2, TUNING_SPLIT
from benchmarks.overhead import project, run
from benchmarks.timing import report
from factflow.results.query import query
from factflow.storage.store import read_header


def overhead(options):
    """Work is what jobs do once loaded. It is a fair measure only while they run one at a time, as on two cores."""
    experiment = {
        "models": [GPT2],
        "datasets": [{"path": str(options.counterfact.absolute()), "skip": TUNING_SPLIT}],
        "editors": ["dipedit"],
        "edits": 1000,
        "statistics": {"corpus": str(options.corpus.absolute()), "tokens": 32768},
        "held_out": None,
    }
    with project(0, options.device, **experiment):
        wall, _ = run()
        logs = [path.read_text() for path in Path("results/logs").glob("*.log")]
        work = sum(float(re.findall(r"([\d.]+) s of them after loading", log)[-1]) for log in logs)
        report("Workflow overhead on 1,000 edits", f"{1 - work / wall:.1%} of {wall:.0f} s, in {len(logs)} jobs")


def flatness(options):
    editor = {"name": "dipedit", "stop_loss": 0, "contexts": ["{}", shapes.words(random.Random(1), 11) + " {}"]}
    with project(10_000, options.device, editors=[editor], evaluations=[]):
        run()
        _, rounds = query(Path("results"), "SELECT edits, seconds, peak_memory_mb FROM rounds")
        sizes = {read_header(path)["end"]: path.stat().st_size for path in Path("results/segments").iterdir()}
    for end in (1000, 10_000):
        last = [row for row in rounds if end - 500 < row[0] <= end]
        disk = sum(size for edits, size in sizes.items() if edits <= end)
        seconds, memory = median(row[1] for row in last), last[-1][2]
        report(f"At edit {end:,}", f"{seconds:.2f} s a round, {memory:.0f} MB at peak, {disk / end:.0f} bytes an edit")
