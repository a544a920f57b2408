"""The papers' experiments: planned on the shapes of their models, then run on tiny ones and printed."""

import json
import re
import shutil
from contextlib import chdir, contextmanager
from copy import deepcopy
from dataclasses import fields
from functools import cache
from itertools import cycle, pairwise

import pytest
import records
import tiny
import torch
from project import CHECKOUT, EXPERIMENT, Project
from transformers import AutoConfig, AutoModelForMaskedLM

from factflow.common.errors import FactflowError
from factflow.editors import dipedit
from factflow.models import loading
from factflow.pipeline import editor_settings
from factflow.pipeline.code import Code
from factflow.pipeline.config import read_config, read_yaml
from factflow.pipeline.planning.plan import make_plan

SHIPPED = CHECKOUT / "workflow" / "experiments"
CONFIGS = {f"{file.parent.name}/{file.stem}": read_yaml(file) for file in sorted(SHIPPED.glob("*/*.yaml"))}
every_config = pytest.mark.parametrize("name", CONFIGS)

SIZES = ("num_hidden_layers", "hidden_size", "vocab_size", "intermediate_size")
SHAPES = {  # by a part of the model's id: its type and its SIZES
    "gpt2-xl": ("gpt2", 48, 1600, 50257),
    "gpt2": ("gpt2", 12, 768, 50257),
    "gpt-j-6b": ("gptj", 28, 4096, 50400),
    "phi-1_5": ("phi", 24, 2048, 51200, 8192),
    "Qwen2.5-7B": ("qwen2", 28, 3584, 152064, 18944),
    "Llama-2-7b": ("llama", 32, 4096, 32000, 11008),
    "Llama-3-8B": ("llama", 32, 4096, 128256, 14336),
    "Llama-3.2-3B": ("llama", 28, 3072, 128256, 8192),
    "Llama-3.2-1B": ("llama", 16, 2048, 128256, 8192),
    "Mistral-7B": ("mistral", 32, 4096, 32000, 14336),
    "distilbert": ("distilbert", 6, 768, 28996),
    "MiniLM": ("bert", 6, 384, 30522, 1536),
    "bert-base": ("bert", 12, 768, 30522, 3072),
    "bart-base": ("bart", 6, 768, 50265),
}
RELATIONS = ["P103", "P140", "P364", "P17", "P1412", "P495"]
QUESTION = dict.fromkeys(["sentence", "sentence1", "sentence2", "premise", "hypothesis", "question"], "Lusk sells fish")
QUESTION |= {"choices": ["tin", "salt", "fish", "wool"], "label": 0, "answer": 0}


def write_data(folder, count):
    """Made-up records under the names that the configs read. Those at an address are in `downloads`."""

    def write(name, rows):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(map(json.dumps, rows)) if name.endswith("l") else json.dumps(rows))

    def knowedit(name):
        return json.loads(json.dumps(records.knowedit()).replace("Lusk", name))

    def kilt(name, answer):
        return {"input": f"{name} sells", "output": [{"answer": answer}], "rephrases": [f"{name} sells tin"]}

    names = [f"Isle {number}" for number in range(count)]
    tested, others = names[:2], names[2:12]
    facts = [records.counterfact(case, RELATIONS[case % 6], name) for case, name in enumerate(names)]
    write("downloads/multi_counterfact.json", facts)
    write("downloads/zsre_mend_eval.json", list(map(records.zsre, names)))
    write("downloads/zsre_mend_train.json", [records.zsre(name) | {"loc": f"who rules {name}"} for name in others])
    [snippets] = json.loads((records.write_references(folder / "downloads") / "attribute_snippets.json").read_text())
    write("downloads/attribute_snippets.json", [snippets | {"relation_id": relation} for relation in RELATIONS])
    for file in ("wiki_counterfact/test_cf", "ZsRE/ZsRE-test-all"):
        write(f"data/knowedit/{file}.json", list(map(knowedit, tested)))
    write("data/knowedit/wiki_counterfact/train_cf.json", list(map(knowedit, others)))
    for file, answers in {"fever-{}-kilt": tiny.LABELS, "structured_zeroshot-{}-new_annotated_final": ["salt"]}.items():
        for split, subjects in {"dev": tested, "train": others}.items():
            write(f"data/kilt/{file.format(split)}.jsonl", list(map(kilt, subjects, cycle(answers))))


@contextmanager
def offline(folder, count, model_folder):
    """With stand-ins for every download. Modules are read once, and not for each job."""
    write_data(folder, count)
    code = Code()
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        patch.setattr("factflow.pipeline.planning.sources._fetch", model_folder)
        patch.setattr(
            "factflow.pipeline.planning.sources.download", lambda url: folder / "downloads" / url.rpartition("/")[2]
        )
        patch.setattr("factflow.data.questions._from_hub", lambda task: [QUESTION])
        patch.setattr("factflow.pipeline.planning.plan.Code", lambda: code)
        yield patch


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")

    def shape_alone(name, _):
        kind, *sizes = next(shape for part, shape in SHAPES.items() if part in name)
        config = AutoConfig.for_model(kind, num_attention_heads=8, **dict(zip(SIZES, sizes, strict=False)))
        config.architectures = ["BertForMaskedLM"] if "bert" in kind else None
        config.decoder_layers = 6 if kind == "bart" else 0
        config.save_pretrained(folder / "hub" / name)
        (folder / "hub" / name / "model.safetensors").write_text(name)
        return folder / "hub" / name

    with offline(folder, 10_010, shape_alone):
        return {name: make_plan(read_config(config)) for name, config in CONFIGS.items()}


def settings_of(plan, model, editor):
    entries = (entry for entries in plan.experiments.values() for entry in entries)
    run_id = next(entry.run_id for entry in entries if model in entry.model and entry.editor == editor)
    return next(run.recipe.settings for run in plan.runs if run.run_id == run_id)


@every_config
def test_the_plan_has_published_settings_and_derives_none(plans, name):
    recipes = [run.recipe for run in plans[name].runs if run.recipe]
    assert recipes
    for recipe in recipes:
        left_open = {key for key, value in recipe.settings.items() if value is None}
        assert not left_open & {"learning_rate", "threshold", "ridge", "covariance_weight"}, recipe


@pytest.mark.parametrize(
    ("name", "model", "editor", "expected"),
    [
        ("dipedit/main", "gpt2-xl", "dipedit", {"layers": (13, 14, 15, 16, 17), "steps": 20, "retention": 0.5}),
        ("dipedit/main", "gpt-j", "dipedit", {"layers": (3, 4, 5, 6, 7, 8), "steps": 40, "floor": 0.7}),
        ("dipedit/main", "Llama", "dipedit", {"layers": (4, 5, 6, 7, 8), "retention": 0.2, "floor": 0.4}),
        ("calibration/main", "Llama-3.2", "mend", {"layers": (25, 26, 27), "learning_rate": 1e-6}),
        ("calibration/main", "Mistral", "rome", {"layers": (5,), "covariance": False}),
    ],
)
def test_the_plan_has_what_the_paper_states(plans, name, model, editor, expected):
    assert settings_of(plans[name], model, editor).items() >= expected.items()


def test_the_ablation_with_contexts_alone_projects_nothing(plans):
    memory = dipedit.ProjectionMemory(
        16, dipedit.Settings(**settings_of(plans["dipedit/ablation"], "gpt2-xl", "multi")), "cpu"
    )
    for states in torch.randn(200, 6, 16, generator=torch.Generator().manual_seed(0)):
        memory.absorb(states)
    assert memory.shares().tolist() == [0]


BRIEFLY = {"steps": 2, "prefixes": 1, "training_steps": 1, "edits_per_step": 2, "validations": 1}
BRIEFLY |= {"validation_facts": 2, "rank": 2, "others": 2, "demonstrations": 2, "threshold": 0.3}
LOCATING = {"learning_rate": 0.5, "weight_decay": 0.5, "clamp": 4, "ridge": 1, "covariance_weight": 10}


def fewer(edits):
    """In rounds of two: one round for less than a round, and otherwise enough for a memory to have its effect."""
    return 2 if edits < 100 else 4 if edits < 5000 else 6 if edits == 5000 else 8


def shrunk(experiment):
    experiment = experiment | {"batch_size": 2, "statistics": EXPERIMENT["statistics"]}
    experiment["editors"] = list(map(shrunk_editor, experiment["editors"]))
    if "edits" in experiment:
        experiment["edits"] = fewer(experiment["edits"])
        experiment["evaluate_at"] = sorted({fewer(point) for point in experiment.get("evaluate_at", [])}) or None
    if "fine_tune" in experiment:
        experiment["fine_tune"] = experiment["fine_tune"] | {
            "training_steps": 25,
            "learning_rate": 0.01,
            "validations": 1,
        }
    return experiment


def shrunk_editor(entry):
    entry = {"name": entry} if isinstance(entry, str) else entry
    known = {each.name for each in fields(editor_settings.settings_class(entry["name"]))}
    entry = entry | {key: value for key, value in BRIEFLY.items() if key in known}
    if "clamp" in known:  # the same for every model, so that their runs coincide
        entry |= {key: value for key, value in LOCATING.items() if key in known}
    if "layers" in known:
        entry["layers"] = [1]
    if isinstance(train := entry.get("train"), dict) and "skip" in train:
        entry["train"] = train | {"skip": 4}
    if len(entry.get("sweep", {}).get("floor", [])) > 3:  # a grid, of which no point is published
        entry["sweep"] = entry["sweep"] | {"retention": [0.5], "floor": [0.5]}
    return entry


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """One tiny model stands in for all of a kind, so that the configs share most of their jobs."""
    project = Project.new(folder := tmp_path_factory.mktemp("papers"))
    kinds = {
        "distilbert|MiniLM": tiny.save_encoder(folder / "encoder"),
        "bert-base": tiny.save_task_model(folder / "bert", "bert", builder=AutoModelForMaskedLM),
        "bart-base": tiny.save_task_model(folder / "bart", "bart"),
        "": folder / "base",
    }
    network = cache(loading.load_network)
    with offline(folder, 14, lambda name, _: next(kinds[part] for part in kinds if re.search(part, name))) as patch:
        patch.setattr("factflow.evaluation.text.LENGTH", 16)
        patch.setattr(loading, "load_tokenizer", cache(loading.load_tokenizer))
        patch.setattr(loading, "load_network", lambda source, labels=(): deepcopy(network(source, tuple(labels))))
        patch.setattr("factflow.results.bootstrap.RESAMPLES", 10)
        patch.setattr("factflow.pipeline.steps.report.write_report", lambda *_: None)
        experiments = [shrunk(each) for config in CONFIGS.values() for each in config["experiments"]]
        project.run_here(make_plan(read_config({"precision": "float32", "experiments": experiments})).jobs)

    # The user's own copy of the queries, in which the published numbers of edits are shrunk alike.
    shutil.copytree(SHIPPED, folder, dirs_exist_ok=True)
    for file in folder.glob("dipedit/*.csv"):
        file.write_text(re.sub(r"(?m)^(|.*?,)(\d+),", lambda row: f"{row[1]}{fewer(int(row[2]))},", file.read_text()))
    return project


def table(project, name):
    return json.loads(project.call("sql", "--file", f"{name}.sql", "--format", "json"))


@every_config
@pytest.mark.slow
def test_the_query_has_our_figures_under_each_published_row(finished, name):
    rows = table(finished, name)
    ours = [row for row in rows if row["figures"] == "ours"]
    assert {key for row in ours for key, value in row.items() if value is None} <= {"zsre_second_equivalence"}
    keys = rows[0].keys() & {"dataset", "measure", "model", "editor", "edits"}
    pairs = [(row, below) for row, below in pairwise(rows) if row["figures"] == "published"]
    assert len(pairs) == len(re.findall(r"(?m)^[^#]", (SHIPPED / f"{name}.csv").read_text())) - 1
    for row, below in pairs:
        assert below["figures"] == "ours"
        assert all(row[key] == below[key] for key in keys)


@pytest.mark.slow
def test_a_shipped_query_is_found_by_name_and_leaves_what_was_not_run_empty(finished, tmp_path):
    rows = json.loads(
        Project(tmp_path).call("sql", "--file", "dipedit/main.sql", "--results", finished.results, "--format", "json")
    )
    assert {row["score"] is None for row in rows if row["edits"] == 2000 and row["figures"] == "published"} == {False}
    assert {row["score"] for row in rows if row["edits"] == 2000 and row["figures"] == "ours"} == {None}


@pytest.mark.slow
def test_a_missing_query_is_named(finished):
    with pytest.raises(FactflowError, match="cannot read dipedit/mian"):
        table(finished, "dipedit/mian")
