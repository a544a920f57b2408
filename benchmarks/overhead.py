"""What the workflow costs beside the work itself, on a model so small that there is hardly any."""

import csv
import json
import random
import resource
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import shapes
from benchmarks.timing import report

SEARCH = {"layers": [0, 1], "steps": 5, "prefixes": 2}
BARE_START = "from factflow.models.loading import load_model; load_model('small', 'cpu')"
PLAN = """
import time
from factflow.pipeline import config, lengths
from factflow.pipeline.planning import plan
started = time.perf_counter()
jobs = plan.make_plan(given := config.read_config({})).jobs
lengths.check_jobs(given.folder.joinpath, jobs)
print(time.perf_counter() - started)
"""


@contextmanager
def project(facts, device="cpu", **experiment):
    """Work in a new folder with the small model, a corpus, a table of facts and a config."""
    draws = random.Random(0)
    with TemporaryDirectory() as folder, chdir(folder):
        shapes.random_network("small", "cpu").save_pretrained("small")
        shapes.word_tokenizer().save_pretrained("small")
        Path("corpus.txt").write_text(shapes.words(draws, 10_000))
        requests = [shapes.random_fact(number, draws).request for number in range(facts)]
        with Path("facts.csv").open("w") as file:
            rows = ((each.prompt, each.subject, each.target) for each in requests)
            csv.writer(file).writerows([("prompt", "subject", "target"), *rows])
        texts = {
            "statistics": {"corpus": "corpus.txt", "tokens": 8192},
            "held_out": {"corpus": "corpus.txt", "tokens": 512},
        }
        experiment = {"name": "benchmark", "models": ["small"], "datasets": ["facts.csv"]} | texts | experiment
        Path("config.yaml").write_text(json.dumps({"device": device, "experiments": [experiment]}))
        yield


def cost(*command):
    """The seconds that it takes on the clock, and of the processor with all its children."""
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run(*options):
    return cost(Path(sys.executable).with_name("factflow"), "run", *options)


def starts(options):
    editors = [{"name": name} | SEARCH for name in ("memit", "alphaedit", "dipedit")]
    with project(6, editors=editors, batch_size=3, evaluate_at=[3, 6], evaluations=["recall", "perplexity", "answers"]):
        bare = min(cost(sys.executable, "-c", BARE_START)[1] for _ in range(3))
        _, whole = run()
    report("3 editors, 2 points, 3 evaluations: processor time", f"{whole:.0f} s, or {whole / bare:.1f} bare starts")


def sweep(runs):
    return {"editors": [{"name": "ft", "steps": 1, "sweep": {"learning_rate": [1e-5 * (n + 1) for n in range(runs)]}}]}


def many_runs(options):
    with project(6, **sweep(200)):
        run()
        report("Nothing to do, with 200 runs", f"{run()[0]:.1f} s")
    with project(6, **sweep(1000)):
        report("A dry run of 1,000 runs", f"{run('--dry-run')[0]:.1f} s")


def many_facts(options):
    with project(100_000, editors=["memit"]):
        first, again = (float(subprocess.check_output([sys.executable, "-c", PLAN])) for _ in range(2))
    report("Planning 100,000 facts, and again", f"{first:.1f} s, {again:.1f} s")
