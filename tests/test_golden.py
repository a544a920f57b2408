"""No editor or evaluation changes its numbers unnoticed, and both runners give the same."""

import json

import golden
import pytest

from factflow.evaluation.catalogue import EVALUATIONS
from factflow.models.decoder import Decoder
from factflow.models.runners.packed import PackedRunner
from factflow.models.runners.padded import PaddedRunner

VALUES = json.loads(golden.FILE.read_text())
CLOSE = {"abs": 5e-3, "rel": 2e-3}  # room for another processor's rounding


def roughly(value):
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, **CLOSE) if isinstance(value, float) else value


@pytest.fixture(params=[PackedRunner, PaddedRunner])
def with_runner(request):
    def with_runner(model):
        if isinstance(model, Decoder):
            model.runner = request.param(model)
        return model

    return with_runner


@pytest.mark.parametrize(("name", "workload"), golden.EDITS)
def test_an_editor_gives_its_recorded_values(load, with_runner, name, workload):
    found = golden.edited(lambda architecture: with_runner(load(architecture)), name, workload)
    assert found == pytest.approx(VALUES[f"{name}, {workload}"], **CLOSE)


@pytest.mark.parametrize("prompt_format", ["plain", "chat"])
@pytest.mark.parametrize("name", EVALUATIONS)
def test_an_evaluation_gives_its_recorded_values(tmp_path, with_runner, device, name, prompt_format):
    expected = {
        table: [{key: roughly(value) for key, value in row.items()} for row in rows]
        for table, rows in VALUES[f"{name}, {prompt_format}"].items()
    }
    assert golden.measured(tmp_path, name, prompt_format, with_runner, device) == expected
