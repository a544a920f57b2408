"""The SQL views, on records worked on paper."""

import math

import pytest
from database import Records
from pytest import approx

from factflow.data.cases import KINDS, Probe


def test_a_probe_says_whether_it_should_change_or_stay_and_the_views_agree():
    rows = Records().all(
        f"SELECT kind, in_scope(kind), should_stay(kind) FROM unnest({[*KINDS, 'new']}) AS each (kind)"
    )
    assert [kind for kind, changes, _ in rows if changes] == [kind for kind in KINDS if Probe(kind, "a").in_scope]
    assert [kind for kind, _, stays in rows if stays] == ["neighbor", "locality", "keep", "unrelated"]
    with pytest.raises(ValueError, match="not 'new'"):
        Probe("new", "a")


def test_each_measure_has_its_own_name():
    records = Records("token_accuracy", "agreement")
    records.answer("edit", "new", logprob=-3, tokens=3, right=2)  # less likely in sum, and more likely per token
    records.answer("edit", "old", logprob=-2)
    assert records.one("token_accuracy, exact_match, preference", "prompt_measures") == approx((2 / 3, 0, 1))
    assert records.one("efficacy, generalization, score", "leaderboard") == (approx(200 / 3), None, None)


def test_figures_average_within_a_fact_and_then_over_facts():
    records = Records()
    for position in (1, 2):
        records.pair("edit", -1, -2, position=position)
        records.pair("paraphrase", -position, -2, position=position, probe=1)  # a tie is no preference
    records.pair("neighbor", -1, -2, probe=2)
    for probe, old in ((2, -1), (3, -1), (4, -1), (5, -3)):
        records.pair("neighbor", -2, old, position=2, probe=probe)
    records.pair("distractor", -2, -1, probe=6)  # which is no part of specificity
    expected = (100, 50, 37.5, 3 / (1 / 100 + 1 / 50 + 1 / 37.5))
    assert records.one("efficacy, generalization, specificity, score", "leaderboard") == approx(expected)


def test_agreement_is_with_the_unedited_model_and_a_zero_gives_a_score_of_zero():
    records = Records("exact_match", "agreement")
    records.answer("edit", "new", right=1)
    records.answer("paraphrase", "new", probe=1)
    records.answer("unrelated", "old", tokens=4, probe=2, predicted=[5, 6, 7, 8])
    records.answer("unrelated", "old", tokens=4, probe=2, predicted=[5, 6, 9, 8], run="base")
    assert records.one("efficacy, generalization, specificity, score", "leaderboard") == (100, 0, 75, 0)
    records.resample()
    assert records.one("success_rate, equivalence_accuracy, retain_accuracy", "de_cao") == (100, 0, 75)


def test_the_best_alias_counts_but_cannot_raise_agreement():
    records = Records("token_accuracy", "agreement")
    for alias, right in enumerate((1, 3, 0)):
        records.answer("portability", "new", tokens=4, right=right, alias=alias)
        for run, top in (("base", 5), ("run", 5 if alias else 6)):
            records.answer("locality", "old", probe=1, alias=alias, predicted=[top], run=run)
    assert records.one("portability, specificity", "leaderboard") == (75, 0)
    assert records.one("n", "calibration", "kind = 'portability'") == (1,)


def test_a_probability_that_is_not_a_number_is_not_preferred():
    records = Records()
    records.pair("edit", math.nan, -2)
    assert records.one("efficacy", "leaderboard") == (0,)


def test_perplexity_weighs_every_token_alike():
    records = Records()
    records.record("passages", [{"tokens": 3, "logprob": -3}, {"tokens": 1, "logprob": -5}])
    assert records.one("perplexity", "leaderboard") == approx((math.exp(2),))


@pytest.mark.parametrize(
    ("losses", "collapsed"),
    [([4.6], False), ([4.7], True), ([math.nan], True), ([5000.0], True), ([3, 3, 3, 5], True)],  # ln 5 is 1.61
)
def test_a_collapse_is_marked_even_after_one_of_several_independent_edits(losses, collapsed):
    records = Records()
    records.record("passages", [{"tokens": 1, "logprob": -3}], run="base")
    records.record("passages", [{"tokens": 1, "logprob": -loss, "position": n} for n, loss in enumerate(losses)])
    assert records.all("SELECT collapsed FROM leaderboard") == [(False,), (collapsed,)]


def test_abilities_and_their_deterioration():
    records = Records()
    answers = [0, 0, 0, 1, 2, 2]
    for run, choices in (("base", [0, 0, 0, 1, 0, None]), ("run", [0, 0, 1, 1, 1, None])):
        rows = [{"task": "nli", "item": n, "answer": answers[n], "chosen": choices[n]} for n in range(6)]
        records.record("questions", rows, run)
    # F1 is 4/5 for the three 0s, 1/2 for the 1, and 0 for the 2, which is never chosen.
    assert records.one("n, too_long, accuracy, f1", "abilities") == approx((5, 1, 60, 100 * (3 * 0.8 + 0.5) / 5))
    records.resample()
    assert records.one("performance_deterioration", "de_cao") == approx((25,))


def test_free_generation_averages_within_a_fact():
    records = Records()
    outcomes = [(1, "edit", True), (2, "edit", True), (1, "paraphrase", True), *[(2, "paraphrase", False)] * 3]
    rows = [
        {"position": n, "kind": kind, "begins_with": ok, "first_sentence": ok and n == 1} for n, kind, ok in outcomes
    ]
    records.record("answers", rows)
    assert records.one("begins_with, first_sentence", "answer_measures", "kind = 'edit'") == (100, 50)
    assert records.one("begins_with", "answer_measures", "kind = 'paraphrase'") == (50,)
    assert records.one("free_generation", "leaderboard") == (100,)


def test_fluency_and_consistency_with_the_reason_for_a_gap():
    records = Records()
    records.record("texts", [{"position": n, "bigram_entropy": 3 * n, "trigram_entropy": 6} for n in (1, 2)])
    records.record("similarities", [{"position": 1, "cosine": 0.4}, {"position": 2, "reason": "none given"}])
    found = records.one("fluency, consistency, facts_without_references, reason", "text_measures")
    assert found == (approx(550), approx(40), 1, "none given")


def test_retention_goes_by_the_edits_since_a_facts_round():
    records = Records("exact_match", edits=5)
    records.insert_all("rounds", [{"run_id": "run", "edits": end} for end in (2, 4, 5, 7)])
    records.insert_all("immediate", [{"run_id": "run", "position": n, "correct": n != 4} for n in range(1, 8)])
    for position in range(1, 6):
        records.answer("edit", "new", right=position in (2, 3, 5), position=position)
    found = records.all("SELECT youngest, oldest, facts, efficacy, immediate_success FROM retention ORDER BY 1")
    assert found == [(0, 0, 1, 100, 100), (1, 1, 2, 50, 50), (3, 3, 2, 50, 100)]
    assert records.one("value", "figures", "measure = 'immediate_success'") == (80,)


PLAIN_DIFFERENCES = """
SELECT
    one.*, other.experiment AS other_experiment, other.model AS other_model, other.editor AS other_editor,
    other.seed AS other_seed, other.run_id AS other_run_id, measure,
    any_value(ours.value - theirs.value) FILTER (resample = 0) AS difference,
    quantile_disc(ours.value - theirs.value, 0.025) FILTER (resample > 0) AS low,
    quantile_disc(ours.value - theirs.value, 0.975) FILTER (resample > 0) AS high,
    other.dataset AS other_dataset
FROM replicates AS ours
JOIN replicates AS theirs USING (edits, measure, resample)
JOIN entries AS one ON (one.run_id, one.edits) = (ours.run_id, ours.edits)
JOIN entries AS other ON (other.run_id, other.edits) = (theirs.run_id, theirs.edits)
WHERE ours.run_id <> theirs.run_id
GROUP BY ALL
"""


def test_differences_are_those_of_a_plain_join_on_each_resample():
    records = Records()
    values = {
        "base": "noise",
        "run": "round(5 * noise)",
        "some NaN": "CASE WHEN noise < 0.01 THEN 'nan'::DOUBLE ELSE noise END",
        "all NaN": "'nan'::DOUBLE",
        "overflowed": "CASE WHEN noise < 0.1 THEN 'inf'::DOUBLE ELSE noise END",
        "some NULL": "CASE WHEN noise < 0.9 THEN noise END",
    }
    kept = {"holes": "noise < 0.7", "no first": "resample <> 1", "no last": "resample < 990", "bare": "false"}
    for run in list(values | kept)[2:]:
        records.add_run(run, run)
    records.all("INSERT INTO experiments SELECT * REPLACE ('again' AS experiment) FROM experiments WHERE place < 3")
    for table in ("points", "items"):
        records.all(f"INSERT INTO {table} SELECT * REPLACE (1 AS edits) FROM {table} WHERE run_id <> 'run'")
    for run in values | kept:
        records.all(f"""
            INSERT INTO replicates
            SELECT run_id, edits, measure, resample, {values.get(run, "noise")}
            FROM points, (VALUES ('efficacy'), ('score')) AS each (measure), range(1001) AS drawn (resample),
                LATERAL (SELECT hash(concat(run_id, edits, measure, resample)) / 2 ** 64 AS noise)
            WHERE run_id = '{run}' AND (resample = 0 OR {kept.get(run, "true")})
            ORDER BY noise
        """)
    assert records.all("DESCRIBE FROM differences") == records.all(f"DESCRIBE {PLAIN_DIFFERENCES}")
    found, expected = (records.all(f"FROM {each} ORDER BY ALL") for each in ("differences", f"({PLAIN_DIFFERENCES})"))
    assert len(found) > 500
    assert list(map(repr, found)) == list(map(repr, expected))  # as text, since no NaN equals another
