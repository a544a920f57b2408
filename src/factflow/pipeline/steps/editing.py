"""What the steps that use an editor have in common."""

import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from safetensors.torch import load_file

from factflow.common.errors import FactflowError
from factflow.data.cases import Case
from factflow.data.prepared import read_facts
from factflow.editors.base import AnyModelEditor, Outcome, Saved, Supply, no_supply
from factflow.editors.settings import EditorSettings, Need, SentenceEncoder, SmallModel, TrainingFacts
from factflow.models.base import Model, Score
from factflow.models.device import device_name, peak_memory_mb
from factflow.models.encoder import Encoder
from factflow.models.loading import load_model
from factflow.pipeline.steps.context import JobContext
from factflow.storage.provenance import Checkpoint, Recipe
from factflow.storage.store import checked, read_header


def editor_of(
    path: str, settings: dict[str, Any], model: Model, seed: int, supply: Supply = no_supply
) -> AnyModelEditor[Any]:
    """`path` is module:class."""
    module, _, name = path.partition(":")
    return getattr(import_module(module), name)(model, typed_settings(path, settings), seed, supply)


def typed_settings(path: str, settings: dict[str, Any]) -> EditorSettings:
    module = import_module(path.partition(":")[0])
    return TypeAdapter(module.Settings).validate_python(settings)


def supply_of(results: Path, needs: list[Need], artifacts: list[str], model: Model) -> Supply:
    files = dict(zip(needs, artifacts, strict=True))

    def supply(need: Need) -> Any:
        path = checked(results, files[need])
        match need:
            case TrainingFacts():
                return list(read_facts(path).values())
            case SentenceEncoder():
                return Encoder(path, model.device)
            case SmallModel():
                return load_model(path, model.device.type, "float32")
        return load_file(path)

    return supply


def new_editor(results: Path, recipe: Recipe, model: Model) -> AnyModelEditor[Any]:
    supply = supply_of(results, typed_settings(recipe.editor, recipe.settings).needs(), recipe.statistics, model)
    return editor_of(recipe.editor, recipe.settings, model, recipe.seed, supply)


def prepared_editor(job: JobContext, recipe: Recipe) -> AnyModelEditor[Any]:
    model = load_model(job.model_folder, job.device, recipe.precision, *job.model.asking)
    editor = new_editor(job.results, recipe, model)
    editor.prepare()
    return editor


def replay(results: Path, editor: AnyModelEditor[Any], segments: list[str], base: Checkpoint) -> None:
    for path in (checked(results, segment) for segment in segments):
        header = read_header(path)
        if header["base_model"] != base.hash:
            raise FactflowError(f"{path} was made on another base model than {base.name}. Use it with its own.")
        editor.restore(Saved(load_file(path), header["notes"]))


def run_round(model: Model, name: str, cases: dict[int, Case], edit: Callable[[], Outcome]) -> dict[str, Any]:
    """A row of `rounds`, and under `immediate` how each of its facts stands right after it. Keyed by position."""
    started = time.perf_counter()
    try:
        outcome = edit()
    except FactflowError as error:
        raise FactflowError(f"{name}: {error}") from error
    cost = {"seconds": time.perf_counter() - started, "peak_memory_mb": peak_memory_mb(model.device)}
    scores = iter(model.score([model.tokens.of(request) for case in cases.values() for request in case.requests]))
    immediate = [
        {"position": position} | Score.joined([next(scores) for _ in case.requests]).record()
        for position, case in cases.items()
    ]
    return {"edits": max(cases), "facts": len(cases), "immediate": immediate} | cost | vars(outcome)


def environment(model: Model) -> dict[str, Any]:
    return {"device": device_name(model.device), "used_bfloat16": model.mixed}
