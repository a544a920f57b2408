"""No editor or evaluation changes its numbers unnoticed, and both runners give the same."""

import json
import shutil
from pathlib import Path

import golden
import pytest

from factflow.evaluation.catalogue import EVALUATIONS
from factflow.models.decoder import Decoder
from factflow.models.runners.packed import PackedRunner
from factflow.models.runners.padded import PaddedRunner
from factflow.pipeline import code

VALUES = json.loads(golden.FILE.read_text())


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
    assert found == golden.roughly(VALUES[f"{name}, {workload}"])


@pytest.mark.parametrize("prompt_format", ["plain", "chat"])
@pytest.mark.parametrize("name", EVALUATIONS)
def test_an_evaluation_gives_its_recorded_values(tmp_path, with_runner, device, name, prompt_format):
    expected = golden.roughly(VALUES[f"{name}, {prompt_format}"])
    assert golden.measured(tmp_path, name, prompt_format, with_runner, device) == expected


def test_the_shared_code_is_that_with_which_the_values_were_checked():
    assert golden.shared_code() == json.loads(golden.PINNED.read_text()), (
        "Code that all steps share has changed. If that can move any result, on any model or data, raise VERSION in "
        "pipeline/code.py. Either way, run: python tests/support/golden.py"
    )


def test_values_that_shared_code_has_moved_are_recorded_only_under_a_new_version(tmp_path, monkeypatch):
    for name in ("FILE", "PINNED"):
        monkeypatch.setattr(golden, name, Path(shutil.copy(getattr(golden, name), tmp_path)))
    golden.PINNED.write_text(json.dumps({"version": code.VERSION, "code": "earlier"}))
    moved = VALUES | {"memit, table": [value + 1 for value in VALUES["memit, table"]]}
    monkeypatch.setattr(golden, "computed", lambda names: moved if "memit" in names else {})
    with pytest.raises(SystemExit, match=r"have moved: memit, table\. Raise VERSION"):
        golden.record(["memit"])
    assert json.loads(golden.FILE.read_text()) == VALUES

    before = code.Code().hashes("factflow.pipeline.steps.covariance")
    monkeypatch.setattr(code, "VERSION", code.VERSION + 1)
    golden.record([])
    assert json.loads(golden.FILE.read_text()) == moved
    assert code.Code().hashes(*before) != before
