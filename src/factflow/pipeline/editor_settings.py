"""An editor's settings: its defaults, then the model's preset, then the user's."""

import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cache
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from factflow.common.definitions import definition
from factflow.common.locations import workflow_root
from factflow.editors.catalogue import EDITORS, module_of
from factflow.editors.settings import EditorSettings
from factflow.models.shape import Shape
from factflow.pipeline.validation import check_keys, problems


def settings_class(editor: str) -> type[EditorSettings]:
    """Raises ValueError."""
    try:
        return definition(module_of(editor), "Settings")
    except (ImportError, KeyError) as error:
        raise ValueError(
            f"'{editor}' needs a module {module_of(editor)} with a dataclass Settings, but {error} is missing. "
            "Mend or reinstall its package"
        ) from error


def editor_settings(editor: str, given: Mapping[str, Any]) -> EditorSettings:
    """Typed and checked, so that `1e-4`, which YAML reads as text, hashes as the number does. Raises ValueError."""
    kind = settings_class(editor)
    check_keys(
        given, [each.name for each in fields(kind)], [each.name for each in fields(kind) if each.type in (bool, "bool")]
    )
    try:
        settings = _validator(editor).validate_python(given)
    except ValidationError as error:
        raise ValueError(" ".join(problems(error))) from error
    for key, value in asdict(settings).items():
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{key}: should be a finite number, not {value}")
    return settings


def fitted_settings(editor: str, given: Mapping[str, Any], config: Mapping[str, Any], shape: Shape) -> EditorSettings:
    """For one model. Raises ValueError."""
    if shape.kind not in settings_class(editor).kinds:
        able = [name for name in EDITORS if shape.kind in settings_class(name).kinds]
        remedy = f"Choose from {', '.join(able)}" if able else "Fine-tune it first"
        raise ValueError(f"{editor} cannot edit this {shape.kind}. {remedy}")
    return editor_settings(editor, preset(editor, config) | dict(given)).fitted(shape)


def preset(editor: str, model_config: Mapping[str, Any]) -> dict[str, Any]:
    """Found by the model's shape, so that a copy of it in any folder gets the same settings."""
    found = (each["editors"].get(editor, {}) for each in _presets() if each["match"].items() <= model_config.items())
    return next(found, {})


@cache
def _presets() -> list[dict[str, Any]]:
    files = sorted((workflow_root() / "workflow" / "presets").glob("*.yaml"))
    return [yaml.safe_load(file.read_bytes()) for file in files]


@cache
def _validator(editor: str) -> TypeAdapter[EditorSettings]:
    return TypeAdapter(settings_class(editor))
