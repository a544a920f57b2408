"""The time that the database's views take, on made-up records."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks.timing import report
from factflow.results.bootstrap import bootstrap
from factflow.results.database import create

RUNS, FACTS = 100, 1000
RECORDS = """
INSERT INTO runs BY NAME
SELECT 'run ' || range AS run_id, 'run 0' AS baseline_id, 'preference' AS success_measure,
    'preference' AS specificity_measure
FROM range({runs});
INSERT INTO experiments SELECT 'sweep', 'model', 'facts', 'editor of ' || run_id, 0, run_id, rowid FROM runs;
INSERT INTO points SELECT run_id, {facts} FROM runs;
INSERT INTO items SELECT *, 'same', 'same' FROM points;
INSERT INTO probes BY NAME
SELECT
    points.*, position, probe, kind, role, 1 AS tokens, logprob > -1 AS correct, correct::INTEGER AS tokens_correct,
    logprob, [correct::INTEGER] AS predicted
FROM points, range(1, {facts} + 1) AS facts (position),
    (VALUES (0, 'edit'), (1, 'paraphrase'), (2, 'neighbor')) AS prompts (probe, kind),
    (VALUES ('new'), ('old')) AS answers (role),
    -- Some facts are hard for every run, and some only for one.
    LATERAL (SELECT (hash(position, role) % 1000 + hash(run_id, position, probe, role) % 1000) / -1000 AS logprob);
"""
QUERIES = {
    "every row": "true",
    "one editor's Score": "editor = 'editor of run 1' AND measure = 'score'",
}


def build(file, runs=RUNS, facts=FACTS):
    """A sweep: all runs are on the same facts, so that each pairs up with every other."""
    with duckdb.connect(file, config={"storage_compatibility_version": "v1.0.0"}) as database:
        create(database)
        database.execute(RECORDS.format(runs=runs, facts=facts))
        bootstrap(database)


def differences(options):
    with TemporaryDirectory() as folder:
        build(file := Path(folder) / "results.duckdb")
        with duckdb.connect(file, read_only=True) as database:
            for name, where in QUERIES.items():
                started, used = time.perf_counter(), time.process_time()
                rows = len(database.sql(f"FROM differences WHERE {where}").to_arrow_table())
                seconds, used = time.perf_counter() - started, time.process_time() - used
                report(
                    f"differences, {RUNS} runs of {FACTS:,} facts: {name}",
                    f"{seconds:.2f} s ({used:.2f} s of CPU), {rows:,} rows",
                )
