"""What the steps that use an editor have in common."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter
from safetensors.torch import load_file

from factflow.editors.base import Editor, Outcome, Saved
from factflow.errors import FactflowError
from factflow.job import Recipe
from factflow.models.device import device_name, peak_memory_mb
from factflow.models.loading import load_model
from factflow.models.model import LanguageModel
from factflow.steps.task import Task
from factflow.store import read_header


def new_editor(recipe: Recipe, model: LanguageModel) -> Editor[Any]:
    module_name, _, class_name = recipe.editor.partition(":")
    module = import_module(module_name)
    return getattr(module, class_name)(
        model, TypeAdapter(module.Settings).validate_python(recipe.settings), recipe.seed
    )


def prepared_editor(task: Task, recipe: Recipe) -> Editor[Any]:
    editor = new_editor(recipe, load_model(task.model.folder, task.device, recipe.precision, task.model.prompt_format))
    files = dict(zip(editor.settings.statistics(), recipe.statistics, strict=True))
    editor.prepare(lambda wanted: load_file(task.results / files[wanted]))
    return editor


def replay(task: Task, editor: Editor[Any], segments: list[str]) -> None:
    for path in (task.results / segment for segment in segments):
        notes = read_header(path)["notes"]
        editor.restore(Saved(load_file(path), notes))


def timed_round(model: LanguageModel, name: str, edit: Callable[[], Outcome]) -> dict[str, Any]:
    """Most of a row of `rounds`."""
    started = time.perf_counter()
    try:
        outcome = edit()
    except FactflowError as error:
        raise FactflowError(f"{name}: {error}") from error
    return {"seconds": time.perf_counter() - started, "peak_memory_mb": peak_memory_mb(model.device)} | vars(outcome)


def environment(model: LanguageModel) -> dict[str, Any]:
    return {"device": device_name(model.device), "used_bfloat16": model.mixed}
