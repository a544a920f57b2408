"""Calibration, its repair and the bootstrap: against cases worked on paper, and a plain calculation in NumPy."""

import math

import numpy as np
from database import Records, answer
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from factflow.evaluation.temperature import TEMPERATURES
from factflow.results.bootstrap import RESAMPLES, draws


def predict(records, confidences, outcomes, kind="edit", role="new", run="run"):
    probe = ["edit", "paraphrase", "neighbor"].index(kind)
    rows = [
        answer(kind, role, math.log(confidence), right=outcome, position=position, probe=probe)
        for position, (confidence, outcome) in enumerate(zip(confidences, outcomes, strict=True), start=1)
    ]
    records.record("probes", rows, run)


def plain_errors(confidences, outcomes):
    """Accuracy, ECE, ACE and MCS, by the paper's equations."""
    confidences, outcomes = np.array(confidences), np.array(outcomes, float)
    bins = np.minimum(confidences * 10, 9).astype(int)
    by_width = [np.flatnonzero(bins == each) for each in set(bins)]
    by_count = [each for each in np.array_split(confidences.argsort(kind="stable"), 10) if len(each)]

    def gap(members):
        return confidences[members].mean() - outcomes[members].mean()

    return (
        outcomes.mean(),
        sum(len(each) / len(bins) * abs(gap(each)) for each in by_width),
        np.mean([abs(gap(each)) for each in by_count]),
        sum(len(each) / len(bins) * gap(each) for each in by_width),
    )


def test_a_case_worked_on_paper():
    records = Records(edits=4)
    predict(records, [1.0, 0.92, 0.25, 0.25], [1, 0, 1, 0])
    # The last bin holds 1.0 and 0.92, a gap of +0.46, and the third a gap of -0.25. By count, each has its own bin.
    expected = (4, 0.5, (0.46 + 0.25) / 2, (0 + 0.92 + 0.75 + 0.25) / 4, (0.46 - 0.25) / 2)
    assert records.one("n, accuracy, ece, ace, mcs", "calibration") == approx(expected)
    bins = records.all("SELECT bin, n, confidence, accuracy FROM reliability ORDER BY bin")
    assert bins == [approx((3, 2, 0.25, 0.5)), approx((10, 2, 0.96, 0.5))]


@settings(max_examples=12)
@given(st.integers(1, 60), st.integers(0, 1000))
def test_the_views_equal_the_papers_equations(count, seed):
    generator, records = np.random.default_rng(seed), Records(edits=count)
    confidences, outcomes = generator.beta(0.6, 0.6, count), generator.random(count) < 0.6
    predict(records, confidences, outcomes)
    assert records.one("accuracy, ece, ace, mcs", "calibration") == approx(plain_errors(confidences, outcomes))


def test_the_unedited_model_is_scored_on_the_old_answer():
    records = Records(edits=1)
    for run in ("base", "run"):
        for kind in ("edit", "neighbor"):
            predict(records, [0.2], [0], kind, "old", run)
            predict(records, [0.7], [1], kind, "new", run)
        predict(records, [0.7], [1], "paraphrase", "new", run)  # it has no old one
    found = records.all("SELECT editor, kind, role, round(confidence, 3) FROM calibration ORDER BY 1, 2")
    assert [row[1:] for row in found if row[0] == "edited"] == [
        ("edit", "new", 0.7),
        ("neighbor", "old", 0.2),
        ("paraphrase", "new", 0.7),
    ]
    assert [row[2:] for row in found if row[0] == "unedited"] == [("old", 0.2), ("old", 0.2), ("new", 0.7)]


def test_a_temperature_is_fitted_on_half_of_the_facts_and_tested_on_the_rest():
    # Two tokens, at odds of 2 to 1. Four answers in five are the top one, so the odds should be 4 to 1: T = 1/2.
    def row(position, kind, role, right):
        tops = [1 / (1 + 2 ** (-1 / temperature)) for temperature in TEMPERATURES]
        logprobs = [math.log(top if right else 1 - top) for top in tops]
        keys = {"position": position, "probe": int(kind != "edit"), "kind": kind, "role": role}
        return keys | {"correct": right, "temperatures": TEMPERATURES, "logprobs": logprobs}

    records = Records(edits=10)
    rows = [row(position, "edit", "new", position != 1) for position in range(1, 11)]
    rows += [row(position, "edit", "old", False) for position in range(1, 11)]
    rows += [row(position, "neighbor", "old", False) for position in range(1, 11)]
    records.record("tempered", rows)
    columns = "temperature, n, accuracy, mcs, scaled_mcs, nll, scaled_nll"
    expected = (0.5, 5, 1, -1 / 3, -1 / 5, math.log(3 / 2), math.log(5 / 4))
    assert records.one(columns, "temperature_scaling", "kind = 'edit'") == approx(expected)
    expected = (0.5, 5, 0, 1 / 3, 1 / 5, math.log(3), math.log(5))
    assert records.one(columns, "temperature_scaling", "kind = 'neighbor'") == approx(expected)


def test_a_resample_draws_as_many_items_as_there_are_and_is_seeded():
    counts = draws(50)
    assert counts.shape == (1 + RESAMPLES, 50)
    assert (counts[0] == 1).all()
    assert (counts.sum(1) == 50).all()
    assert (counts[1:] == 0).mean() == approx(0.98**50, abs=0.01)
    assert (counts == draws(50)).all()


def test_each_replicate_is_the_figure_on_its_resampled_items():
    generator, records = np.random.default_rng(0), Records("exact_match", "exact_match", edits=40)
    confidences, outcomes = generator.random((3, 40)), generator.random((3, 40)) < 0.7
    for number, (kind, role) in enumerate([("edit", "new"), ("paraphrase", "new"), ("neighbor", "old")]):
        predict(records, confidences[number], outcomes[number], kind, role)
    losses, tokens, hits = generator.random(7) * 30, generator.integers(5, 15, 7), generator.random(9) < 0.5
    records.record("passages", [{"passage": n, "logprob": -losses[n], "tokens": int(tokens[n])} for n in range(7)])
    records.record("questions", [{"task": "rte", "item": n, "answer": 1, "chosen": int(hits[n])} for n in range(9)])
    records.resample()

    for resample in (0, 1, RESAMPLES):
        facts, passages, questions = (np.repeat(np.arange(n), draws(n)[resample]) for n in (40, 7, 9))
        rates = 100 * outcomes[:, facts].mean(1)
        _, ece, ace, mcs = plain_errors(confidences[1, facts], outcomes[1, facts])
        expected = {"efficacy": rates[0], "specificity": rates[2], "score": 3 / (1 / rates).sum()}
        expected |= {"paraphrase_ece": ece, "paraphrase_mcs": mcs} | ({} if resample else {"paraphrase_ace": ace})
        expected |= {"perplexity": math.exp(losses[passages].sum() / tokens[passages].sum())}
        expected |= dict.fromkeys(["rte", "abilities"], 100 * hits[questions].mean())
        found = dict(records.all(f"SELECT measure, value FROM replicates WHERE resample = {resample}"))
        assert {measure: found[measure] for measure in expected} == approx(expected)

    columns = ["efficacy", "generalization", "specificity", "score", "exact_match", "perplexity"]
    for measure, value in zip(columns, records.one(", ".join(columns), "leaderboard"), strict=True):
        low, found, high = records.one("low, value, high", "intervals", f"measure = '{measure}'")
        assert low < found == approx(value)
        assert found < high


def test_pairing_shows_a_small_gain_that_the_intervals_hide():
    records = Records("exact_match", edits=400)
    records.add_run("better", "better")
    for run, hits in (("run", 200), ("better", 212)):
        predict(records, [0.5] * 400, np.arange(400) < hits, run=run)
    records.resample()
    assert records.one("low, high", "intervals", "measure = 'efficacy'") == approx((45.1, 54.9), abs=0.6)  # ±1.96 SE
    where = "measure = 'efficacy' AND other_editor = 'edited'"
    assert records.one("difference, low, high", "differences", where, "better") == approx((3, 1.4, 4.7), abs=0.3)


def test_only_runs_on_the_same_items_are_paired():
    records = Records("exact_match")
    records.add_run("other facts", "a", facts="other")
    records.add_run("other text", "b", passages="other")
    records.add_run("other questions", "c")
    for run in ("run", "other facts", "other text", "other questions"):
        predict(records, [0.5] * 2, [True, False], run=run)
        records.record("passages", [{"passage": 0, "tokens": 1, "logprob": -1.0}], run)
        question = {"task": "rte", "item": 0, "prompt": str(run == "other questions"), "answer": 0, "chosen": 0}
        records.record("questions", [question], run)
    records.resample()
    query = "SELECT list(other_run_id ORDER BY other_run_id) FROM differences WHERE run_id = 'run' AND measure = '{}'"
    assert [records.all(query.format(measure))[0][0] for measure in ("efficacy", "perplexity", "rte", "abilities")] == [
        ["other questions", "other text"],
        ["other questions"],
        ["other text"],
        ["other text"],
    ]


def test_seeds_are_summarised():
    records = Records("exact_match", edits=10)
    records.add_run("again", "edited", seed=1)
    for run, hits in (("run", 5), ("again", 7)):
        predict(records, [0.5] * 10, np.arange(10) < hits, run=run)
    records.resample()
    [(*summary, low, high)] = records.all(
        "SELECT seeds, mean, sd, least, most, low, high FROM seed_summary WHERE measure = 'efficacy'"
    )
    assert summary == approx([2, 60, math.sqrt(200), 50, 70])
    assert 20 < low < 50 < 70 < high < 100
    assert records.all("SELECT editor FROM series ORDER BY place") == [
        ("unedited",),
        ("edited, seed 0",),
        ("edited, seed 1",),
    ]
