"""The config behind `factflow edit`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from factflow.common.errors import FactflowError, first_line
from factflow.editors.catalogue import UNEDITED, installed_editors
from factflow.pipeline.code import Code
from factflow.pipeline.config import DatasetEntry, Statistics, read_config
from factflow.pipeline.editor_settings import settings_class
from factflow.pipeline.planning.plan import make_plan
from factflow.pipeline.planning.sources import Sources
from factflow.pipeline.planning.statistics import corpus_file
from factflow.pipeline.validation import check_name
from factflow.results.manifest import Manifest
from factflow.storage.store import address, atomically

EDITOR = "tutor"
ROUND = 32  # facts. Appended rows are edited from the last whole round on
HELD_OUT_TOKENS = 4096


@dataclass(frozen=True)
class Choices:
    """The command's options that decide the weights."""

    editor: str = EDITOR
    prompt_format: str | None = None  # None: chat, if the model has a chat template
    system_prompt: str | None = None
    corpus: str = "self"


def write_config(results: Path, out: Path, model: str, facts: str, choices: Choices) -> tuple[Path, Manifest]:
    """With one experiment, named after `out`. Returns its file and the run that it plans."""
    sources, dataset = Sources(results, Code()), {"name": Path(facts).name, "path": facts}
    sources.facts(DatasetEntry.model_validate(dataset))  # a mistake in them should not wait for the model to download
    corpus_file(corpus := choices.corpus)
    check_editor(editor := choices.editor)
    found = sources.model(model)
    if found.shape.kind != "decoder":
        raise FactflowError(
            f"{model} is no decoder, and this command edits only those. Run `factflow init`, and give it the editor ft."
        )
    experiment: dict[str, Any] = {
        "name": experiment_of(results, out),
        "models": [model],
        "datasets": [dataset],
        "editors": [{"name": editor, "label": editor if out.name == UNEDITED else out.name}],
        "batch_size": ROUND,
        "prompt_format": choices.prompt_format or ("chat" if found.has_chat_template else "plain"),
        **({"system_prompt": choices.system_prompt} if choices.system_prompt else {}),
        "evaluations": ["recall", "perplexity", "answers", "conversation", "instructions"],
        "statistics": Statistics.least(found.shape, corpus).model_dump(),
        "held_out": {"corpus": corpus, "tokens": HELD_OUT_TOKENS},
    }
    config = {"results": str(results), "experiments": [experiment]}
    [edited] = [run for run in make_plan(read_config(config), sources=sources).runs if run.recipe]
    path = results / "configs" / f"{address(config)}.yaml"
    with atomically(path) as draft:
        draft.write_text(yaml.safe_dump(config, sort_keys=False))
    return path, edited


def check_editor(editor: str) -> None:
    try:
        check_name("editor", editor, installed_editors())
        if not settings_class(editor).changes_weights:
            raise ValueError(f"{editor} keeps its edits beside the weights, so it gives no model. Run it from a config")
    except ValueError as error:
        raise FactflowError(f"{first_line(error)}.") from error


def experiment_of(results: Path, out: Path) -> str:
    return f"edit {os.path.relpath(out, results.resolve().parent)}"
