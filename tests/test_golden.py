"""No editor or evaluation changes its numbers unnoticed."""

import json

import golden
import pytest

from factflow.evaluation.catalogue import EVALUATIONS

VALUES = json.loads(golden.FILE.read_text())
CLOSE = {"abs": 5e-3, "rel": 2e-3}  # room for another processor's rounding


def roughly(value):
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, **CLOSE) if isinstance(value, float) else value


@pytest.mark.parametrize(("name", "workload"), golden.EDITS)
def test_an_editor_gives_its_recorded_values(load, name, workload):
    assert golden.edited(load, name, workload) == pytest.approx(VALUES[f"{name}, {workload}"], **CLOSE)


@pytest.mark.parametrize("prompt_format", ["plain", "chat"])
@pytest.mark.parametrize("name", EVALUATIONS)
def test_an_evaluation_gives_its_recorded_values(tmp_path, name, prompt_format):
    expected = {
        table: [{key: roughly(value) for key, value in row.items()} for row in rows]
        for table, rows in VALUES[f"{name}, {prompt_format}"].items()
    }
    assert golden.measured(tmp_path, name, prompt_format) == expected
