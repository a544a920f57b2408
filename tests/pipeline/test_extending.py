"""The worked example of docs/extending.md, installed as another package would be."""

import os
import re
import subprocess
import sys
from importlib.metadata import EntryPoint

import pytest
import yaml
from project import CHECKOUT, EXPERIMENT, Project

from benchmarks import plain
from factflow.common.errors import FactflowError
from factflow.editors import catalogue
from factflow.models.loading import load_model
from factflow.pipeline.config import read_config

BACKEND = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'


def test_the_example_runs_from_a_package_of_its_own(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (CHECKOUT / "docs/extending.md").read_text(), re.DOTALL))
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    (source / "reminder.py").write_text(blocks["python"])
    (source / "pyproject.toml").write_text(BACKEND + blocks["toml"])
    install = ["pip", "install", "--quiet", "--no-build-isolation", "--no-index", "--target", site, source]
    subprocess.run([sys.executable, "-m", *install], check=True)

    project = Project.new(tmp_path, facts=4)
    project.environment["PYTHONPATH"] = os.pathsep.join([str(site), *sys.path])
    project.configure(**yaml.safe_load(blocks["yaml"]))
    assert project.run().edited() == [("Reminder", 0, 3), ("Reminder", 3, 4)]
    base = load_model(tmp_path / "base", "cpu")
    prompt, target, logprob = project.records("reminder", 4)[0]
    example = base.tokens.example(2 * f"{prompt} {target}.\n" + prompt, target, "")
    assert logprob == pytest.approx(plain.logprob(base, example), abs=1e-3)

    (site / "reminder.py").write_text(blocks["python"].replace(".\\n", "!\\n"))
    assert "edit facts 1-3 with reminder" in project.run("--dry-run").output


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("rome", "json:Rome", "both factflow.editors.rome:Rome and json:Rome are installed as 'rome'"),
        ("mine", "gone:Mine", "'mine' needs a module gone with a dataclass Settings"),
        ("mine", "keyword:Mine", "'Settings' is missing"),
    ],
)
def test_an_entry_point_that_cannot_serve_is_named(monkeypatch, request, name, value, message):
    monkeypatch.setattr(catalogue, "entry_points", lambda group: [EntryPoint(name, value, group)])
    catalogue.installed_editors.cache_clear()
    request.addfinalizer(catalogue.installed_editors.cache_clear)
    with pytest.raises(FactflowError, match=re.escape(message)):
        read_config({"experiments": [EXPERIMENT | {"editors": [name]}]})
