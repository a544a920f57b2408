"""A database in memory, for records that a test makes up."""

import duckdb
import polars as pl

from factflow.results.bootstrap import bootstrap
from factflow.results.database import create


class Records:
    """The editor `edited` has the run `run`, and `unedited` the run `base`. Both are evaluated after `edits`."""

    def __init__(self, success="preference", specificity="preference", edits=2, file=":memory:"):
        self.database, self.edits = duckdb.connect(file), edits
        self.measures = {"success_measure": success, "specificity_measure": specificity}
        create(self.database)
        self.add_run("base", "unedited")
        self.add_run("run", "edited")

    def add_run(self, run, editor, seed=0, facts="ours", passages="ours"):
        protocol = None if editor == "unedited" else "sequential"
        self.insert("runs", run_id=run, baseline_id="base", method=editor, protocol=protocol, **self.measures)
        [(place,)] = self.all("SELECT count(*) FROM experiments")
        names = {"experiment": "trial", "model": "tiny", "dataset": "facts", "editor": editor}
        self.insert("experiments", run_id=run, seed=seed, place=place, **names)
        self.insert("points", run_id=run, edits=self.edits)
        self.insert("items", run_id=run, edits=self.edits, facts=facts, passages=passages)

    def insert(self, into, **row):
        self.insert_all(into, [row])

    def insert_all(self, into, rows):
        self.database.register("new_rows", pl.DataFrame(rows, infer_schema_length=None))
        self.database.execute(f"INSERT INTO {into} BY NAME FROM new_rows")

    def record(self, into, rows, run="run"):
        self.insert_all(into, [{"run_id": run, "edits": self.edits} | row for row in rows])

    def answer(self, kind, role, logprob=-1.0, tokens=1, right=0, run="run", **more):
        self.record("probes", [answer(kind, role, logprob, tokens, right, **more)], run)

    def pair(self, kind, new, old, **keys):
        self.answer(kind, "new", new, **keys)
        self.answer(kind, "old", old, **keys)

    def resample(self):
        bootstrap(self.database)

    def all(self, query):
        return self.database.execute(query).fetchall()

    def one(self, columns, view, where="true", run="run"):
        [row] = self.all(f"SELECT {columns} FROM {view} WHERE run_id = '{run}' AND {where}")
        return row


def answer(kind, role, logprob=-1.0, tokens=1, right=0, **more):
    """A row of `probes`."""
    row = {"position": 1, "probe": 0, "kind": kind, "role": role, "logprob": float(logprob), "tokens": tokens}
    return row | {"tokens_correct": int(right), "correct": bool(right == tokens), "predicted": [0]} | more
