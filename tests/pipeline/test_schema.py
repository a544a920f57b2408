"""The config's JSON schema agrees with the workflow about what is valid."""

import json
import re
import subprocess
import sys
from dataclasses import fields
from importlib.metadata import EntryPoint

import pytest
import yaml
from jsonschema import Draft7Validator
from project import CHECKOUT, Project

from factflow.common.errors import FactflowError
from factflow.editors import catalogue
from factflow.pipeline import config
from factflow.pipeline.config import read_config, read_yaml
from factflow.pipeline.editor_settings import settings_class
from factflow.pipeline.schema import config_schema

SHIPPED = [CHECKOUT / "config.yaml", CHECKOUT / "workflow/starter/config.yaml"]
SHIPPED += sorted((CHECKOUT / "workflow/experiments").rglob("*.yaml"))
RIGHT = [
    "name: 2024",
    "datasets: [zsre, a.csv, {path: b.csv}, {name: mine, path: a}, {name: counterfact, path: null}]",
    "datasets: [{path: a.csv, format: table, back_translation: [there, {model: back, prefix: x}]}]",
    "abilities: {tasks: [rte, {name: mmlu, path: a.jsonl}]}",
    "fine_tune: {train: a.csv, learning_rate: 3e-5}",
    "editors: [{name: memit, label: 2, layers: [1, 2], protect: true, clamp: 1, learning_rate: null}]",
    "editors: [{name: ft, learning_rate: 1e-4}]",
    "editors: [{name: memit, sweep: {learning_rate: [1e-4, 0.1, null], layers: [[1], [2, 3]]}}]",
    "editors: [{name: mend, train: zsre}, {name: serac, train: {path: a.csv, edits: 5}}]",
]
WRONG = [
    "batchsize: 1",
    "batch_size: 0",
    "batch_size: true",
    "evaluations: [recal]",
    "statistics: {token: 5}",
    "datasets: [zsr]",
    "datasets: [{name: mine}]",
    "datasets: [{name: mine, path: null}]",
    "datasets: [{first: 1}]",
    "datasets: [{path: a.csv, edits: 1}]",
    "datasets: [{path: a.csv, format: tabel}]",
    "abilities: {tasks: [rt]}",
    "abilities: {tasks: [{name: rt}]}",
    "editors: [memitt]",
    "editors: [{name: memitt}]",
    "editors: [{label: a}]",
    "editors: [{name: memit, clampp: 1}]",
    "editors: [{name: memit, energy: 0.5}]",
    "editors: [{name: memit, settings: {clamp: 1}}]",
    "editors: [{name: memit, clamp: 0}]",
    "editors: [{name: memit, clamp: high}]",
    "editors: [{name: memit, learning_rate: -0.1}]",
    "editors: [{name: memit, layers: 3}]",
    "editors: [{name: dipedit, decay: lineal}]",
    "editors: [{name: memit, sweep: {clampp: [1]}}]",
    "editors: [{name: memit, sweep: {clamp: 1}}]",
    "editors: [{name: memit, sweep: {clamp: []}}]",
    "editors: [{name: memit, sweep: {clamp: [1, 0]}}]",
    "editors: [{name: mend}]",
]


@pytest.fixture(scope="module")
def validator():
    Draft7Validator.check_schema(schema := config_schema())
    return Draft7Validator(schema)


def changed(line):
    experiment = {"name": "trial", "models": ["tiny"], "datasets": ["a.csv"], "editors": ["ft"]}
    return {"experiments": [experiment | yaml.safe_load(line)]}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: str(path.relative_to(CHECKOUT)))
def test_every_shipped_config_is_valid(validator, path):
    validator.validate(read_yaml(path))


@pytest.mark.parametrize("line", RIGHT)
def test_what_the_workflow_takes_is_valid(validator, line):
    read_config(changed(line))
    validator.validate(changed(line))


@pytest.mark.parametrize("line", WRONG)
def test_what_the_workflow_refuses_is_not(validator, line):
    with pytest.raises(FactflowError):
        read_config(changed(line))
    assert not validator.is_valid(changed(line))


def test_a_file_may_only_amend_the_config(validator):
    assert validator.is_valid({"device": "cpu"})
    assert not validator.is_valid({"devise": "cpu"})


def test_every_section_with_a_shorthand_has_it_in_the_schema(validator):
    sections = validator.schema["$defs"]
    expanding = {name for name in sections if hasattr(config, name) and getattr(config, name).spelt_out("a") != "a"}
    assert {name for name, section in sections.items() if "anyOf" in section} == expanding


def test_settings_have_their_comments_bounds_and_defaults(validator):
    settings = {name: validator.schema["$defs"][f"editor-{name}"]["properties"] for name in catalogue.EDITORS}
    assert all(settings[name][each.name]["description"] for name in settings for each in fields(settings_class(name)))
    energy = settings["dipedit"]["energy"]
    assert (energy["exclusiveMinimum"], energy["maximum"], energy["default"]) == (0, 1, 0.7)
    assert energy["description"].startswith("The paper's γ: the share")
    assert "the editor's network" in settings["mend"]["learning_rate"]["description"]
    assert re.fullmatch("`each_position` is .* used it.", settings["ft"]["loss"]["description"])  # on two lines
    assert validator.schema["properties"]["device"]["description"].startswith("`auto` is CUDA")


def test_editors_of_other_packages_are_known_and_a_broken_one_does_no_harm(tmp_path, monkeypatch, request):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (CHECKOUT / "docs/extending.md").read_text(), re.DOTALL))
    (tmp_path / "reminder.py").write_text(blocks["python"])
    monkeypatch.syspath_prepend(tmp_path)
    offered = {"reminder": "reminder:Reminder", "gone": "gone:Gone"}
    monkeypatch.setattr(catalogue, "entry_points", lambda group: [EntryPoint(*each, group) for each in offered.items()])
    catalogue.installed_editors.cache_clear()
    request.addfinalizer(catalogue.installed_editors.cache_clear)
    validator = Draft7Validator(config_schema())
    validator.validate(changed(blocks["yaml"]))
    assert not validator.is_valid(changed("editors: [{name: reminder, unheard_of: 1}]"))


def test_init_writes_the_schema_that_the_config_names_and_keeps_the_users(tmp_path):
    project, schema = Project(tmp_path), tmp_path / "config.schema.json"
    project.call("init")
    assert (tmp_path / "config.yaml").read_text().startswith(f"# yaml-language-server: $schema={schema.name}\n")
    assert json.loads(schema.read_text()) == json.loads(project.call("schema")) == config_schema()
    (tmp_path / "config.yaml").unlink()
    schema.write_text("mine")
    assert "Kept your config.schema.json" in project.call("init")
    assert schema.read_text() == "mine"


def test_the_schema_needs_no_torch():
    code = "import sys; from factflow.cli import schema; schema(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
