"""The whole workflow: what it adds to the work itself, and whether a long run slows down."""

import csv
import json
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import shapes
from benchmarks.gpt2 import GPT2, TUNING_SPLIT
from benchmarks.timing import report
from factflow.results.query import query
from factflow.storage.store import read_header


def factflow(folder, device, **experiment):
    """Returns the seconds that `factflow run` takes."""
    (folder / "config.yaml").write_text(
        json.dumps({"device": device, "experiments": [{"name": "benchmark"} | experiment]})
    )
    started = time.perf_counter()
    done = subprocess.run(
        [Path(sys.executable).with_name("factflow"), "run"], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def overhead(options):
    """Work is what jobs do once loaded. It is a fair measure only while they run one at a time, as on two cores."""
    experiment = {
        "models": [GPT2],
        "datasets": [{"path": str(options.counterfact.absolute()), "skip": TUNING_SPLIT}],
        "editors": ["dipedit"],
        "edits": 1000,
        "statistics": {"corpus": str(options.corpus.absolute()), "tokens": 32768},
    }
    with TemporaryDirectory() as name:
        folder = Path(name)
        wall = factflow(folder, options.device, **experiment)
        logs = [path.read_text() for path in (folder / "results/logs").glob("*.log")]
        work = sum(float(re.findall(r"([\d.]+) s of them after loading", log)[-1]) for log in logs)
        report("Workflow overhead on 1,000 edits", f"{1 - work / wall:.1%} of {wall:.0f} s, in {len(logs)} jobs")
        report("A run with nothing to do", f"{factflow(folder, options.device, **experiment):.1f} s")


def flatness(options):
    draws = random.Random(0)
    with TemporaryDirectory() as name:
        folder = Path(name)
        shapes.random_network("small", "cpu").save_pretrained(folder / "small")
        shapes.word_tokenizer().save_pretrained(folder / "small")
        (folder / "corpus.txt").write_text(shapes.words(draws, 8192))
        requests = [shapes.random_fact(number, draws).request for number in range(10_000)]
        with (folder / "facts.csv").open("w") as file:
            csv.writer(file).writerows(
                [("prompt", "subject", "target"), *((each.prompt, each.subject, each.target) for each in requests)]
            )
        editor = {"name": "dipedit", "stop_loss": 0, "contexts": ["{}", shapes.words(draws, 11) + " {}"]}
        statistics = {"corpus": "corpus.txt", "tokens": 8192}
        factflow(
            folder,
            options.device,
            models=["small"],
            datasets=["facts.csv"],
            editors=[editor],
            evaluations=[],
            statistics=statistics,
        )

        _, rounds = query(folder / "results", "SELECT edits, seconds, peak_memory_mb FROM rounds")
        sizes = {read_header(path)["end"]: path.stat().st_size for path in (folder / "results/segments").iterdir()}
    for end in (1000, 10_000):
        last = [row for row in rounds if end - 500 < row[0] <= end]
        disk = sum(size for edits, size in sizes.items() if edits <= end)
        seconds, memory = median(row[1] for row in last), last[-1][2]
        report(f"At edit {end:,}", f"{seconds:.2f} s a round, {memory:.0f} MB at peak, {disk / end:.0f} bytes an edit")
