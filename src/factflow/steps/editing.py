"""What the steps that use an editor have in common."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter
from safetensors.torch import load_file

from factflow.editors.base import Editor, Outcome, Saved
from factflow.errors import FactflowError
from factflow.facts import Request
from factflow.job import Recipe
from factflow.models.device import device_name, peak_memory_mb
from factflow.models.loading import load_model
from factflow.models.model import LanguageModel
from factflow.models.reading import score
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


def run_round(
    model: LanguageModel, name: str, requests: dict[int, Request], edit: Callable[[], Outcome]
) -> dict[str, Any]:
    """A row of `rounds`, and under `immediate` how each of its facts stands right after it. Keyed by position."""
    started = time.perf_counter()
    try:
        outcome = edit()
    except FactflowError as error:
        raise FactflowError(f"{name}: {error}") from error
    cost = {"seconds": time.perf_counter() - started, "peak_memory_mb": peak_memory_mb(model.device)}
    scores = score(model, [model.tokens.example(each.prompt, each.target, each) for each in requests.values()])
    immediate = [{"position": position} | result.record() for position, result in zip(requests, scores, strict=True)]
    return {"edits": max(requests), "facts": len(requests), "immediate": immediate} | cost | vars(outcome)


def environment(model: LanguageModel) -> dict[str, Any]:
    return {"device": device_name(model.device), "used_bfloat16": model.mixed}
