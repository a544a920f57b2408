"""Config and planning, without running a job."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import tiny
from editors import TRAINED
from project import ALPHAEDIT, CHECKOUT, EXPERIMENT, MEMIT, Project

from factflow.common.definitions import definition
from factflow.common.errors import FactflowError
from factflow.editors.catalogue import EDITORS
from factflow.editors.settings import early_layers
from factflow.evaluation.catalogue import EVALUATIONS
from factflow.models.shape import Shape
from factflow.pipeline.code import Code
from factflow.pipeline.config import read_config, read_yaml
from factflow.pipeline.editor_settings import editor_settings, preset
from factflow.pipeline.planning.plan import make_plan


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.new(tmp_path)


def plan(**changes):
    return make_plan(read_config({"experiments": [EXPERIMENT | changes]}))


def spans(plan, step="edit"):
    return [(job.arguments["start"], job.arguments["end"]) for job in plan.jobs if job.step == step]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batchsize": 3}, "experiments[0]: unknown key 'batchsize'. Did you mean 'batch_size'? Allowed: name, models"),
        ({"batch_size": 0}, "experiments[0].batch_size: should be greater than 0, not 0"),
        ({"edits": True}, "'edits' does not take true or false"),
        ({"models": "base"}, "models: should be a list"),
        ({"protocol": "sequental"}, "Did you mean 'sequential'? Allowed: sequential, independent"),
        ({"evaluations": ["recal"]}, "evaluations[0]: unknown evaluation 'recal'. Did you mean 'recall'?"),
        ({"abilities": {"tasks": ["sst-2"]}}, "abilities.tasks[0].name: unknown task 'sst-2'. Did you mean 'sst2'?"),
        ({"datasets": ["CounterFact"]}, "Did you mean 'counterfact'?"),
        ({"editors": ["alphaedt"]}, "unknown editor 'alphaedt'. Did you mean 'alphaedit'?"),
        ({"editors": [MEMIT | {"ridge": 1}]}, "editors[0]: unknown key 'ridge'"),
        ({"editors": [{"name": "dipedit", "decay": "liner"}]}, "decay: 'liner' is not allowed. Did you mean 'linear'?"),
        ({"editors": [{"name": "dipedit", "sweep": {"floor": [0.3, 7]}}]}, "floor: should be less than or equal to 1"),
        ({"editors": [MEMIT | {"clamp": float("inf")}]}, "clamp: should be a finite number"),
        ({"editors": [MEMIT | {"contexts": ["So {}"]}]}, "must start with the bare template"),
        ({"editors": [MEMIT | {"contexts": ["{}", "So"]}]}, "'So' does not"),
        ({"editors": [{"name": "rome", "layers": [1, 2]}]}, "layers must list just one layer"),
        ({"editors": [{"name": "rect", "protect": True}]}, "protect does not apply to rect"),
        ({"editors": [{"name": "wise", "store_every": 300}]}, "merge_every must be a multiple of store_every (300)"),
        ({"editors": ["memit", "memit"]}, "the editor 'memit' appears 2 times. Give each entry a label"),
        ({"edits": 7, "evaluate_at": [4]}, "evaluate_at has 4, which is inside a round"),
        ({"statistics": {"corpus": "self", "token": 5}}, "statistics: unknown key 'token'. Did you mean 'tokens'?"),
    ],
)
def test_a_wrong_config_names_the_key_and_the_remedy(changes, message):
    with pytest.raises(FactflowError, match=re.escape(message)):
        read_config({"experiments": [EXPERIMENT | changes]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edits": 8}, "edits is 8, but there are 7 facts"),
        ({"evaluate_at": [4]}, "inside a round"),
        ({"evaluate_at": [9]}, "only 7 facts are edited"),
        ({"editors": [MEMIT | {"layers": [4]}]}, "the model's layers are 0 to 3"),
        ({"editors": [{"name": "ultraedit", "up_layers": [-1]}]}, "up_layers has -1"),
        ({"editors": [{"name": "melo", "layers": [0]}]}, "key_layer must lie before layers"),
        ({"editors": [{"name": "ft", "train": "facts.csv"}]}, "learns from no training facts. Remove train"),
        ({"statistics": {"corpus": "self", "window": 512}}, "reads 256 tokens at most"),
        ({"statistics": {"corpus": "gone.txt"}}, "the corpus gone.txt is not a file"),
        (
            {"evaluations": ["text"], "datasets": [{"path": "facts.csv", "references": "."}]},
            "snippets.json is not a file",
        ),
        ({"models": ["./gone"]}, "the model folder ./gone does not exist"),
        ({"prompt_format": "chat"}, "has no chat template"),
        ({"models": ["."]}, "no readable config.json"),
    ],
)
def test_a_config_that_does_not_fit_its_files_is_refused(project, changes, message):
    with pytest.raises(FactflowError, match=re.escape(message)):
        plan(**changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_local_experts": 8, "is_encoder_decoder": True}, "mixture of experts"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"architectures": ["BertForTokenClassification"]}, "no decoder"),
    ],
)
def test_an_unsupported_model_is_refused_before_any_job(project, change, message):
    file = project.folder / "base/config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(FactflowError, match=f"the model 'base' is not supported: .*{message}"):
        plan()


def test_a_results_folder_keeps_to_its_revision_when_the_hubs_cache_is_emptied(project, monkeypatch):
    newest = ["first"]

    def download(name, revision, **_):
        return shutil.copytree("base", project.folder / "hub" / (revision or newest[0]))

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    plan(models=["someone/model"])
    shutil.rmtree("hub")
    newest[0] = "second"
    assert {run.model.revision for run in plan(models=["someone/model"]).runs} == {"first"}


def test_pickled_weights_are_refused(project):
    (project.folder / "base/model.safetensors").rename("base/pytorch_model.bin")
    with pytest.raises(FactflowError, match=r"no \.safetensors"):
        plan()


def test_a_users_experiments_replace_those_of_config_yaml(project):
    assert [each.name for each in read_config({"experiments": [EXPERIMENT | {"name": "mine"}]}).experiments] == ["mine"]
    amended = read_config({"device": "cpu"})
    assert (amended.device, amended.experiments[0].name) == ("cpu", "tiny")


def test_the_demo_config_is_valid():
    [demo] = read_config(read_yaml(CHECKOUT / "config.yaml")).experiments
    assert [editor.name for editor in demo.editors] == ["memit", "alphaedit", "dipedit", "holdfast"]


def test_a_sweep_is_a_labelled_run_for_each_combination_and_seed(project):
    editors = [ALPHAEDIT | {"label": "a", "sweep": {"kl_factor": [0, 1], "stop_loss": [0.1]}}]
    entries = plan(editors=editors, seeds=[0, 1]).experiments["tiny"]
    labels = ["unedited", "a kl_factor=0 stop_loss=0.1", "a kl_factor=1 stop_loss=0.1"]
    assert [(entry.editor, entry.seed) for entry in entries] == [(label, seed) for label in labels for seed in (0, 1)]
    assert len({entry.run_id for entry in entries}) == 5


def test_the_spelling_of_a_setting_changes_no_address(project):
    one = plan(editors=[MEMIT | {"learning_rate": "1e-1", "layers": [1, 0], "label": "other"}])
    other = plan(editors=[MEMIT | {"learning_rate": 0.1, "kl_factor": 0.0625}])
    assert one.runs == other.runs


@pytest.mark.parametrize(("depth", "first", "last"), [(1, 0, 0), (6, 1, 2), (12, 3, 5), (30, 3, 7), (32, 4, 8)])
def test_layers_follow_the_depth(depth, first, last):
    assert early_layers(depth) == range(first, last + 1)


def test_a_preset_is_found_by_shape():
    gpt2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "_name_or_path": "llama-notes"}
    assert preset("memit", gpt2)["covariance_weight"] == 3000
    assert preset("memit", gpt2 | {"n_layer": 5}) == {}


def test_one_pass_serves_all_layers_and_editors(project):
    jobs = plan(editors=[MEMIT, ALPHAEDIT | {"layers": [1, 2]}]).jobs
    assert [job.arguments["layers"] for job in jobs if job.step == "covariance"] == [[0, 1, 2]]


def test_held_out_text_follows_the_statistics_under_any_name(project):
    (project.folder / "copy.txt").write_text(tiny.corpus())
    jobs = plan(evaluations=["perplexity"], held_out={"corpus": "copy.txt"}).jobs
    assert [(job.arguments["skip"], job.arguments["tokens"]) for job in jobs if job.step == "corpus"] == [
        (1024, 8192),
        (0, 1024),
    ]


def test_segments_end_at_points_whole_rounds_and_every_500_facts(project):
    project.write_facts([(f"Tower {number} is", "red", "Tower") for number in range(1250)])
    planned = plan(editors=[MEMIT], batch_size=100, evaluate_at=[300, 1250])
    assert spans(planned) == [(0, 300), (300, 500), (500, 1000), (1000, 1200), (1200, 1250)]


def test_planning_imports_no_torch(project):
    tiny.save_encoder(project.folder / "encoder")
    train = {"train": str(CHECKOUT / "workflow/training.json")}
    needed = dict.fromkeys(TRAINED, train) | {"ike": {"encoder": "encoder"}}
    needed["serac"] = train | {"encoder": "encoder", "small_model": "base"}
    editors = [{"name": name} | needed.get(name, {}) for name in EDITORS]
    project.configure(editors=editors, evaluations=[name for name in EVALUATIONS if name != "abilities"])
    program = "import atexit, sys, factflow.cli\natexit.register(lambda: print(*sys.modules))\nfactflow.cli.main()"
    modules = subprocess.check_output([sys.executable, "-c", program, "run", "--dry-run"], text=True).split()
    assert {"train", "edit", "factflow.pipeline.workflow"} <= set(modules)
    assert not {"torch", "transformers"} & set(modules)


def test_editors_and_evaluations_import_nothing_of_the_workflow():
    imports = "; ".join(f"import {name.partition(':')[0]}" for name in (EDITORS | EVALUATIONS).values())
    program = f"import sys; {imports}; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"snakemake", "polars", "duckdb", "factflow.pipeline", "factflow.storage"} & set(modules)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package whose `top` reaches `leaf` through `middle`, and never `other`."""
    folder = tmp_path / "sample"
    folder.mkdir()
    sources = {
        "__init__": "",
        "top": "from sample import middle\nimport missing\nSIZE = 2\nclass Settings:\n    size = SIZE\nmissing.go()\n",
        "middle": "def go():\n    from .leaf import RATE\n    raise ValueError('no')\n",
        "leaf": "RATE = 1\n",
        "other": "",
    }
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield folder
    del sys.modules["sample"]


@pytest.mark.parametrize(
    ("file", "source", "same"),
    [
        ("leaf", '"""Words."""\n\nRATE = (1)  # more\n', True),
        ("other", "RATE = 2\n", True),
        ("middle", "def go():\n    from .leaf import RATE\n    raise ValueError(f'not {RATE}')\n", True),
        ("middle", "def go():\n    from .leaf import RATE\n    raise KeyError('no')\n", False),
        ("leaf", "RATE = 1.0\n", False),
        ("leaf", "RATE = 2\n", False),
    ],
)
def test_a_code_hash_follows_imports_and_ignores_words(package, file, source, same):
    before = Code().hashes("sample.top")
    (package / f"{file}.py").write_text(source)
    assert (Code().hashes("sample.top") == before) == same


def test_a_definition_is_read_without_the_rest_of_its_module(package):
    assert definition("sample.top", "Settings").size == 2


def test_a_definition_may_use_names_from_further_down(package):
    (package / "ahead.py").write_text(
        "import absent\nclass Settings:\n    size: Size\n    def twice(self): return double(2)\n"
        "type Size = int\ndef double(x): return 2 * x\n"
    )
    settings = definition("sample.ahead", "Settings")
    assert (settings.__annotations__["size"].__value__, settings().twice()) == (int, 4)


def test_a_definition_with_postponed_annotations_is_imported(package):
    source = (
        "from __future__ import annotations\nclass Settings:\n    size = 3\n    def fitted(self) -> Settings: ...\n"
    )
    (package / "later.py").write_text(source)
    assert definition("sample.later", "Settings").size == 3


@pytest.mark.parametrize("editor", [name for name in EDITORS if name not in ("ike", "serac")])
def test_default_layers_fit_a_model_of_any_depth(editor):
    settings = editor_settings(editor, {})
    for depth in range(2, 50):
        layers = settings.fitted(Shape(depth, 1, 1, 1, 1)).layers
        assert 0 <= layers[0] <= layers[-1] < depth


@pytest.mark.parametrize("file", sorted((CHECKOUT / "workflow/presets").glob("*.yaml")), ids=lambda file: file.stem)
def test_each_preset_is_valid_and_reachable(file):
    content = read_yaml(file)
    shape = Shape(content["match"].get("n_layer") or content["match"]["num_hidden_layers"], 1, 1, 1, 1)
    for editor, settings in content["editors"].items():
        assert preset(editor, content["match"]) == settings
        editor_settings(editor, settings).fitted(shape)  # raises where a setting does not fit


@pytest.mark.parametrize("file", sorted((CHECKOUT / "workflow/experiments").glob("*.yaml")), ids=lambda file: file.stem)
def test_each_shipped_experiment_is_valid(file):
    assert read_config(read_yaml(file)).experiments
