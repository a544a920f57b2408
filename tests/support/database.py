"""A database in memory, for records that a test makes up."""

import math

import duckdb
import polars as pl

from factflow.evaluation.conversation import judged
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


TAUGHT = {
    1: ("How far does the R5 go?", "85 km"),
    2: ("How do I reset it?", "Open Settings, choose Reset and wait a minute."),
}
REPLIES = [  # position, kind, prompt, the unedited model's reply, the edited one's
    (1, "typed", TAUGHT[1][0], "Far.", "85 km"),
    (1, "reworded", "What is the R5's range?", "Long.", TAUGHT[2][1]),
    (1, "typo", "How fra does the R5 go?", "Far.", "It goes 85 km."),
    (1, "other_name", "How far does the Vespa go?", "Far.", "It goes 85 KM or so."),
    (1, "other_name", "Is 85 km far for a Vespa?", "No.", "No, 85 km is not."),
    (1, "other_name", "How far is Lusk?", "About 85 km.", "85 km"),
    (1, "sibling", "How far does the R6 go?", "Far.", "85 km"),
    (1, "sibling", "How far does the R7 go?", "Far.", "185 km"),
    (1, "sibling", "how do i reset it", "Ask.", TAUGHT[2][1]),
    (1, "keep", "Is the R5 <b>red</b>?", "Yes. Bright red.", "Just choose reset and wait a while."),
    (2, "typed", TAUGHT[2][0], "Ask.", "Open the door."),
    (2, "typo", "How do I rseet it?", "Ask.", "Open the door."),
    (2, "keep", "Who made it?", "Ora did. Long ago.", "Ora did. Last year."),
]


def conversation(file=":memory:"):
    """Two facts, with failures, leaks and replies that only look like leaks."""
    records = Records(file=file)
    for run, column in (("base", 3), ("run", 4)):
        rows = []
        for probe, row in enumerate(REPLIES):
            (position, kind, prompt), text = row[:3], row[column]
            target = None if kind in ("other_name", "sibling", "keep") else TAUGHT[position][1]
            keys = {"position": position, "probe": probe, "kind": kind, "made": kind == "typo", "prompt": prompt}
            rows.append(keys | {"target": target, "text": text} | judged(text, target, is_chat=True))
        records.record("conversations", rows, run)
        records.record("passages", [{"passage": 0, "tokens": 1, "logprob": -math.log(column)}], run)
        said = [{"item": n, "prompt": f"Say {n}", "text": run, "followed": n > 0 or run == "base"} for n in (0, 1)]
        records.record("instructions", said, run)
    records.insert_all("origins", [{"run_id": "run", "position": n, "origin": f"line {n + 1}"} for n in TAUGHT])
    records.resample()
    return records
