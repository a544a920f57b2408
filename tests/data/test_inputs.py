"""What evaluations read besides the facts: questions and reference texts."""

import json
import math

import numpy as np
import polars as pl
import pytest
import records

from factflow.common.errors import FactflowError
from factflow.data.questions import GLUE, TASKS, prepare_questions, read_questions
from factflow.data.references import FILES, References, prepare_references

PAIR = {"sentence1": "Lusk sells {fish}.", "sentence2": "Lusk trades."}


@pytest.fixture
def ask(tmp_path):
    def ask(task, source, items=200):
        if isinstance(source, list):
            (tmp_path / "task.jsonl").write_text("\n\n".join(map(json.dumps, source)))
            source = tmp_path / "task.jsonl"
        prepare_questions(task, source, items, tmp_path / "questions.parquet")
        return read_questions(tmp_path / "questions.parquet")

    return ask


@pytest.mark.parametrize(
    ("task", "record", "right"),
    [
        ("rte", PAIR | {"label": 0}, "yes"),  # 0 is entailment
        ("rte", PAIR | {"label": "Not_Entailment"}, "no"),
        ("mrpc", PAIR | {"label": 0}, "no"),
        ("sst2", {"sentence": "A joy.", "label": 1.0}, "positive"),
        ("cola", {"sentence": "Fish the.", "label": "0"}, "no"),
        ("nli", {"premise": "It rains.", "hypothesis": "It is dry.", "label": 2}, "false"),
        ("mmlu", {"question": "1 + 1?", "choices": [1, "0", "2", "3"], "answer": 2}, "C"),
    ],
)
def test_a_label_means_what_its_task_says(ask, task, record, right):
    [question] = ask(task, [record])
    assert question.choices[question.answer] == right
    assert next(iter(record.values())) in question.prompt


def test_a_sample_is_seeded_and_grows_by_appending(ask):
    rows = [{"sentence": f"Film {number}.", "label": number // 50} for number in range(100)]
    few = ask("sst2", rows, items=20)
    assert {question.answer for question in few} == {0, 1}
    assert ask("sst2", rows, items=30)[:20] == few


@pytest.mark.parametrize(
    ("task", "rows", "message"),
    [
        ("rte", [PAIR | {"label": 0}, PAIR | {"label": -1}], "record 1: the label '-1' is none of entailment, 0"),
        ("nli", [PAIR | {"label": 0}], "(?s)read as nli.*record 0, premise"),
        ("mmlu", [{"question": "?", "choices": ["a"], "answer": 0}], "record 0, choices"),
        ("sst2", [], "holds no questions"),
    ],
)
def test_a_bad_file_of_questions_is_refused_with_its_cause(ask, task, rows, message):
    with pytest.raises(FactflowError, match=message):
        ask(task, rows)


def test_a_task_by_name_is_its_split_on_the_hub(ask, tmp_path, monkeypatch):
    # The datasets library prefers a local folder to the hub's repository of the same name.
    repository = tmp_path / GLUE
    repository.mkdir(parents=True)
    files = "- config_name: mnli\n  data_files:\n  - split: validation_matched\n    path: matched.parquet"
    (repository / "README.md").write_text(f"---\nconfigs:\n{files}\n---\n")
    pl.DataFrame({"premise": ["a"], "hypothesis": ["b"], "label": [1]}).write_parquet(repository / "matched.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    assert ask("nli", None) == ask("nli", repository / "matched.parquet")
    with pytest.raises(FactflowError, match=r"cannot fetch rte .* path: FILE"):
        ask("rte", None)


@pytest.mark.parametrize(
    ("task", "file", "count"),
    [
        ("sst2", "glue/sst2_validation.jsonl", 856),
        ("cola", "glue/cola_validation.jsonl", 644),
        ("mrpc", "glue/mrpc_validation.jsonl", 258),
        ("rte", "glue/rte_validation.jsonl", 262),
        ("rte", "glue/nli_rte_train.jsonl", 2489),
        ("nli", "glue/mnli_validation_matched.jsonl.gz", 9815),
        ("mmlu", "mmlu/mmlu_test_subset.jsonl", 1516),
    ],
)
def test_the_public_tasks_load_whole(shared, ask, task, file, count):
    questions = ask(task, shared / "data" / file, items=10_000)
    assert (len(questions), len({question.answer for question in questions})) == (count, len(TASKS[task].labels))


def references(folder):
    prepare_references(*(folder / name for name in FILES), folder / "prepared.parquet")
    return References(folder / "prepared.parquet")


def test_consistency_worked_on_paper(tmp_path):
    similarity = references(records.write_references(tmp_path))
    # Over port, ansel, harbour and tin, the references are (2 × 1, 2, 3, 0) and the text is (1, 0, 3, 4).
    assert similarity("P1 Q1", "A PORT, a harbour and tin") == pytest.approx(11 / math.sqrt(17 * 26))
    assert similarity("P1 Q1", "no known word") == 0
    assert similarity("P1 Q2", "port") is None


@pytest.mark.parametrize("array", [np.ones(2), np.array([{"pickled": 1}] * 9)])
def test_weights_that_do_not_fit_the_vocabulary_are_refused(tmp_path, array):
    np.save(records.write_references(tmp_path) / "idf.npy", array)
    with pytest.raises(FactflowError, match="a pair that belongs together"):
        references(tmp_path)
