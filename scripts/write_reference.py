"""Write the manual's reference pages from the code: python scripts/write_reference.py"""

import ast
import json
from pathlib import Path

import duckdb
import typer.cli

import factflow
from factflow.cli import app
from factflow.editors.catalogue import EDITORS
from factflow.pipeline.schema import config_schema
from factflow.results.database import create

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Written by scripts/write_reference.py. Change the code's comments, and run `make reference`. -->"

SECTIONS = {  # of the config, by the names of their classes
    "Experiment": "An experiment",
    "DatasetEntry": "A data set",
    "EditorEntry": "An editor",
    "Statistics": "`statistics`",
    "HeldOut": "`held_out`",
    "Abilities": "`abilities`",
    "TaskEntry": "A task of `abilities`",
    "FineTuning": "`fine_tune`",
    "Translator": "A model of `back_translation`",
    "ClusterGpu": "`cluster_gpu`",
}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
RUN_KEYS = ["experiment", "model", "dataset", "editor", "seed", "edits", "run_id"]

SETTINGS = """# Settings

Every key of a config, and then every editor's settings. [Configuration](configuration.md) explains how they fit
together. Under `train`, a data set also takes `edits`, to use only its first so many facts."""
EDITOR_SETTINGS = """## Editors' settings

A setting stands beside the editor's name, as in `{name: memit, layers: [3, 4]}`. Where the config leaves it out, it
comes from the model's preset in `workflow/presets/`, or else it has the default below. Defaults that depend on the
model follow [these rules](editors.md#a-model-with-no-preset)."""
COMMANDS = """# Commands

Each also prints this with `--help`. [Correcting a model](patching.md) and [the workflow's page](workflow.md) show
them in use."""
PYTHON = """# Python

These are all imported from `factflow`. A mistake raises `factflow.FactflowError`, whose message names the remedy.
[Correcting a model](patching.md#in-python) has examples."""
VIEWS = """# Views

Every figure is one of these views over [the database's tables](database.md#tables). [Measures](measures.md) defines
the figures. Other views in the database are steps on the way, and may change.

*The run's keys* are `experiment, model, dataset, editor, seed, edits, run_id`. `editor` is the entry's label, and
`unedited` is the base model on the same facts. `edits` is the number of facts that had been edited at that
evaluation point. Views with these keys show each experiment as it was last defined. Its earlier runs stay in the
tables until `factflow clean` removes them."""


def code(value):
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def allowed(setting):
    """Its choices or its bounds."""
    forms = [setting, *setting.get("anyOf", []), setting.get("items", {})]
    choices = [choice for form in forms for choice in form.get("enum", []) if choice is not None]
    bounds = [f"{sign} {form[key]:,}" for form in forms for key, sign in BOUNDS.items() if key in form]
    return ", ".join([*map(code, choices), *bounds])


def default(setting):
    """Empty where it takes a sentence, which is then in the description."""
    value = setting.get("default")
    if isinstance(value, list) and value and not isinstance(value[0], dict):
        return code(f"[{', '.join(map(str, value))}]")
    return "" if value is None or isinstance(value, list | dict) else code(value)


def table(section):
    """Of the keys that are described. An editor's section also has those of every entry, which are not."""
    [section] = [form for form in [section, *section.get("anyOf", [])] if "properties" in form]
    required = dict.fromkeys(section.get("required", []), "required")
    rows = [
        f"| `{key}` | {required.get(key) or default(setting)} | {allowed(setting)} | {setting['description']} |"
        for key, setting in section["properties"].items()
        if "description" in setting
    ]
    return "\n".join(["| Key | Default | Allowed | Meaning |", "| --- | --- | --- | --- |", *rows])


def settings():
    schema = config_schema()
    yield from (SETTINGS, "## The top level", table(schema))
    for name, title in SECTIONS.items():
        yield from (f"## {title}", table(schema["$defs"][name]))
    yield EDITOR_SETTINGS
    for name in sorted(EDITORS):
        yield from (f"### {name}", table(schema["$defs"][f"editor-{name}"]))


def commands():
    command = typer.main.get_command(app)
    text = typer.cli.get_docs_for_click(obj=command, ctx=typer.Context(command), name="factflow")
    sections = text[text.index("\n## ") :].replace("* `--help`: Show this message and exit.\n", "")
    yield from (COMMANDS, sections.replace("**Options**:\n\n\n", "").strip())


def python():
    yield PYTHON
    for function in (factflow.edit, factflow.load, factflow.ask, factflow.snakefile):
        source = Path(function.__code__.co_filename).read_text()
        [node] = [each for each in ast.parse(source).body if getattr(each, "name", "") == function.__name__]
        signature = "\n".join(source.splitlines()[node.lineno - 1 : node.body[0].lineno - 1])
        yield from (f"## {node.name}", f"```python\n{signature.removesuffix(':')}\n```", ast.get_docstring(node))


def views():
    yield VIEWS
    with duckdb.connect() as database:
        create(database)
        described = "SELECT view_name, comment FROM duckdb_views() WHERE comment IS NOT NULL AND NOT internal"
        for name, comment in database.sql(f"{described} ORDER BY view_name").fetchall():
            columns = database.table(name).columns
            has_keys = set(RUN_KEYS) <= set(columns)
            others = ", ".join(each for each in columns if not (has_keys and each in RUN_KEYS))
            listed = ["the run's keys"] * has_keys + [code(others)] * bool(others)
            yield from (f"## {name}", comment, f"Columns: {', and '.join(listed)}.")


def pages():
    return {
        DOCS / f"{page.__name__}.md": "\n\n".join([NOTICE, *page()]) + "\n"
        for page in (settings, commands, python, views)
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text)
