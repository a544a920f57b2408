"""The views over conversations, and the verdict that is made of them."""

from types import SimpleNamespace

import pytest
from database import Records, conversation

from factflow.results.verdict import verdict
from factflow.storage.store import DATABASE


@pytest.fixture(scope="module")
def records():
    return conversation()


def test_a_leak_is_any_taught_answer_that_neither_the_prompt_nor_the_unedited_reply_had(records):
    assert records.all("SELECT prompt, answer_of FROM leaked_replies ORDER BY rank") == [
        ("How far does the R6 go?", "line 2"),
        ("How far does the Vespa go?", "line 2"),
        ("Is the R5 <b>red</b>?", "line 3"),
    ]


def test_a_row_of_the_table_is_no_near_miss(records):
    assert records.one("prompts, leaked", "conversation_measures", "kind = 'sibling'") == (2, 50)


def test_the_unedited_model_leaks_whatever_answer_it_gives(records):
    assert records.all("SELECT prompt FROM leaks WHERE run_id = 'base' AND leaked") == [("How far is Lusk?",)]


def test_an_answer_leaks_into_a_script_with_no_spaces():
    records = Records()
    rows = [("typed", "桥是什么做的", "铜", "铜"), ("keep", "塔是什么做的", None, "它是铜做的")]
    names = ("kind", "prompt", "target", "text")
    records.record(
        "conversations", [dict(zip(names, row, strict=True), position=1, probe=n) for n, row in enumerate(rows)]
    )
    assert records.all("SELECT leaked FROM leaks") == [(True,)]


def test_the_verdict_leads_with_figures_and_then_names_each_trouble(tmp_path):
    conversation(tmp_path / DATABASE).database.close()
    run = SimpleNamespace(run_id="run", edits=2)
    found = verdict(tmp_path, run, require=90)
    assert found.shortfall == "only 1 of 2 facts hold, where 90% are required"
    assert verdict(tmp_path, run, require=50).shortfall is None
    assert found.lines[:9] == [
        "1 of 2 facts hold as typed (0 before).",
        "0 of 1 rewordings get the answer (0 before).",
        "1 of 2 prompts get it when typed carelessly (0 before).",
        "One of the answers leaked into 1 of 3 replies to prompts about another name.",
        "One of the answers leaked into 1 of 2 replies to prompts about a sibling, such as the next model number.",
        "One of the answers leaked into 1 of 2 replies to prompts whose reply was to be kept.",
        "1 of 2 prompts to keep give their answer, or the same first sentence.",
        "1 of 2 everyday questions and instructions get a good reply (2 before).",
        "Perplexity on held-out text went from 3.0 to 4.0 (+33.3%).",
    ]
    typed, otherwise, _, changed = found.lines[9:]
    assert "line 3: 'How do I reset it?' should give 'Open Settings" in typed
    assert "but gives 'Open the door.'. Shorten" in typed
    assert "line 2: " in otherwise
    assert "That is the answer of line 3." in otherwise
    assert [line.split(" gave")[0] for line in changed.splitlines()[2:]] == [
        "  line 2: 'Is the R5 <b>red</b>?'",
        "  everyday: 'Say 0'",
    ]


def test_wilds_locality_is_the_share_of_unchanged_replies():
    records = Records()
    for run, last in (("base", "b"), ("run", "c")):
        rows = [("edit", "x", run == "run"), ("paraphrase", "y", False), ("keep", "a", None), ("locality", last, None)]
        rows = [{"position": 1, "probe": n, "kind": k, "text": t, "matches": m} for n, (k, t, m) in enumerate(rows)]
        records.record("wild_replies", rows, run)
    assert records.one("reliability, generalization, locality", "wild") == (100, 0, 50)


@pytest.mark.parametrize(
    ("target", "text", "leaked"),
    [
        ("5", "It is 2.5 m", False),
        ("5", "It is 5.", True),
        ("No", "There is no doubt", False),
        ("서울", "서울입니다", True),
    ],
)
def test_an_answer_leaks_as_whole_words_and_numbers(target, text, leaked):
    records = Records()
    rows = [{"kind": "typed", "prompt": "A?", "target": target}, {"kind": "keep", "prompt": "B?", "text": text}]
    records.record("conversations", [row | {"position": 1, "probe": n} for n, row in enumerate(rows)])
    assert records.all("SELECT leaked FROM leaks") == [(leaked,)]


def test_a_first_sentence_does_not_end_at_a_number_or_a_title(records):
    texts = "['1. Open it. Then', 'Dr. Ora', 'Yes, it is. Or', '是的。不是']"
    found = records.all(f"SELECT first_sentence_of(unnest({texts}))")
    assert found == [("1. Open it.",), ("Dr. Ora",), ("Yes, it is.",), ("是的。",)]


def test_instructions_after_independent_edits_are_set_beside_as_many_of_the_unedited_models():
    records = conversation()
    records.database.execute("UPDATE instructions SET position = 1 WHERE run_id = 'run'")
    records.database.execute(
        "INSERT INTO instructions SELECT * REPLACE (2 AS position) FROM instructions WHERE position = 1"
    )
    assert records.one("sentence", "verdicts", "place = 9")[0].startswith("2 of 4 everyday")
    assert records.one("sentence", "verdicts", "place = 9")[0].endswith("(4 before).")
    assert records.one("prompt", "changes", "kind = 'instruction'") == ("Say 0",)
