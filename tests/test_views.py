"""The SQL views, on records worked by hand."""

import math

import duckdb
import pytest
from project import CHECKOUT

from factflow.results.query import table


class Records:
    def __init__(self, success, specificity):
        self.database = duckdb.connect()
        for name in ("tables", "views"):
            self.database.execute((CHECKOUT / "workflow" / "sql" / f"{name}.sql").read_text())
        self.insert("runs", run_id="run", baseline_id="base", success_measure=success, specificity_measure=specificity)
        self.insert("experiments", run_id="run")
        self.insert("points", run_id="run", edits=2)

    def insert(self, into, **row):
        self.database.execute(
            f"INSERT INTO {into} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", list(row.values())
        )

    def answer(self, kind, role, logprob=-1.0, tokens=1, right=0, position=1, probe=0, run="run", predicted=(0,)):
        keys = {"run_id": run, "edits": 2, "position": position, "probe": probe, "kind": kind, "role": role}
        self.insert(
            "probes",
            **keys,
            logprob=logprob,
            tokens=tokens,
            tokens_correct=right,
            correct=right == tokens,
            predicted=list(predicted),
        )

    def pair(self, kind, new, old, **keys):
        self.answer(kind, "new", new, **keys)
        self.answer(kind, "old", old, **keys)

    def one(self, query):
        [row] = self.database.execute(query).fetchall()
        return row


def test_each_measure_has_its_own_name():
    records = Records("token_accuracy", "agreement")
    records.answer("edit", "new", logprob=-3, tokens=3, right=2)  # less likely in sum, and more likely per token
    records.answer("edit", "old", logprob=-2)
    assert records.one("SELECT token_accuracy, exact_match, preference FROM prompt_measures") == pytest.approx(
        (2 / 3, 0, 1)
    )
    assert records.one("SELECT efficacy, generalization, score FROM leaderboard") == (
        pytest.approx(200 / 3),
        None,
        None,
    )


def test_figures_average_within_a_fact_and_then_over_facts():
    records = Records("preference", "preference")
    for position in (1, 2):
        records.pair("edit", -1, -2, position=position)
        records.pair("paraphrase", -position, -2, position=position, probe=1)  # a tie is no preference
    records.pair("neighbor", -1, -2, probe=2)
    for probe, old in ((2, -1), (3, -1), (4, -1), (5, -3)):
        records.pair("neighbor", -2, old, position=2, probe=probe)
    expected = (100, 50, 37.5, 3 / (1 / 100 + 1 / 50 + 1 / 37.5))
    assert records.one("SELECT efficacy, generalization, specificity, score FROM leaderboard") == pytest.approx(
        expected
    )


def test_agreement_is_with_the_unedited_model_and_a_zero_gives_a_score_of_zero():
    records = Records("exact_match", "agreement")
    records.answer("edit", "new", right=1)
    records.answer("paraphrase", "new", probe=1)
    records.answer("unrelated", "old", tokens=4, probe=2, predicted=[5, 6, 7, 8])
    records.answer("unrelated", "old", tokens=4, probe=2, predicted=[5, 6, 9, 8], run="base")
    assert records.one("SELECT efficacy, generalization, specificity, score FROM leaderboard") == (100, 0, 75, 0)


def test_a_probability_that_is_not_a_number_is_not_preferred():
    records = Records("preference", "preference")
    records.pair("edit", math.nan, -2)
    assert records.one("SELECT efficacy FROM leaderboard") == (0,)


def test_perplexity_weighs_every_token_alike():
    records = Records("preference", "preference")
    records.insert("passages", run_id="run", edits=2, tokens=3, logprob=-3)
    records.insert("passages", run_id="run", edits=2, tokens=1, logprob=-5)
    assert records.one("SELECT perplexity FROM leaderboard") == pytest.approx((math.exp(2),))


def test_text_is_printed_as_text():
    assert table(["target", "n"], [("007", 1.5), ("\x1b[2J\n", None)]).split()[-3:] == ["007", "1.5", "\\x1b[2J\\n"]
