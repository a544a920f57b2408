"""A JSON schema of the config, for text editors. Rules that span several keys are left to `read_config`."""

import ast
import json
from collections.abc import Iterable
from dataclasses import is_dataclass
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from factflow.data.benchmarks.catalogue import BENCHMARKS
from factflow.data.download import FILES
from factflow.data.questions import TASKS
from factflow.data.recognition import TABLE
from factflow.editors.catalogue import installed_editors
from factflow.editors.settings import TrainedSettings
from factflow.evaluation.catalogue import EVALUATIONS
from factflow.pipeline.config import Config, Section
from factflow.pipeline.editor_settings import settings_class

SCHEMA_FILE = Path("config.schema.json")
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

Schema = dict[str, Any]


class _ForSettings(GenerateJsonSchema):
    def float_schema(self, schema: Any) -> Schema:
        """YAML 1.1 reads 1e-4 as text."""
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": NUMBER}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        """Another package's setting may have a type that JSON cannot describe."""
        return {}


class _ForSections(_ForSettings):
    def str_schema(self, schema: Any) -> Schema:
        """A section takes a number as text, as in `label: 2`."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def model_schema(self, schema: Any) -> Schema:
        found: Schema = super().model_schema(schema) | {"additionalProperties": False}
        for key, comment in _comments(schema["cls"]).items():
            found["properties"][key]["description"] = comment
        return found


def schema_text() -> str:
    return json.dumps(config_schema(), indent=2) + "\n"


def config_schema() -> Schema:
    """For the editors that are installed now."""
    schema = Config.model_json_schema(schema_generator=_ForSections)
    del schema["required"]  # a file with no experiments amends config.yaml
    sections = schema["$defs"]

    # What validators check, and what `spelt_out` expands, pydantic cannot see.
    sections["Experiment"]["properties"]["evaluations"]["items"] = _one_of(EVALUATIONS)
    sections["TaskEntry"]["properties"]["name"] |= _one_of(TASKS)
    for name in ("DatasetEntry", "TrainingEntry"):
        entry = sections[name]
        del entry["required"]
        entry["properties"]["format"] |= _one_of([*BENCHMARKS, TABLE, None])
        entry["if"] = {"required": ["path"], "properties": {"path": {"not": {"type": "null"}}}}
        entry["else"] = {"required": ["name"], "properties": {"name": _one_of(FILES)}}
    _add_editors(sections)

    dataset = {"anyOf": [_one_of(FILES), {"pattern": r"\."}]}
    shorthands: dict[str, Schema] = {
        "DatasetEntry": dataset,
        "TrainingEntry": dataset,
        "EditorEntry": _one_of(installed_editors()),
        "TaskEntry": _one_of(TASKS),
        "Translator": {"minLength": 1},
    }
    for name, short in shorthands.items():
        sections[name] = {"anyOf": [{"type": "string"} | short, sections[name]]}
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | schema


def _one_of(names: Iterable[str | None]) -> Schema:
    return {"enum": list(names)}


def _add_editors(sections: Schema) -> None:
    """An entry's settings stand beside its own keys, and its `name` says which there are."""
    entry = sections["EditorEntry"]
    del entry["properties"]["settings"], entry["additionalProperties"]
    entry["properties"]["name"] |= _one_of(installed_editors())
    entry |= {"required": ["name"], "allOf": []}
    for name in installed_editors():
        try:
            kind = settings_class(name)
        except ValueError:  # a broken package is reported when a config names its editor
            continue
        place = f"#/$defs/editor-{name}"
        sections[f"editor-{name}"] = _editor(kind, place, entry["properties"])
        named = {"required": ["name"], "properties": {"name": {"const": name}}}
        entry["allOf"].append({"if": named, "then": {"$ref": place}})


def _editor(kind: type, place: str, own_keys: Iterable[str]) -> Schema:
    schema = TypeAdapter(kind).json_schema(ref_template=place + "/$defs/{model}", schema_generator=_ForSettings)
    settings, comments = schema["properties"], _comments(kind)
    sweep = {}
    for key, setting in settings.items():
        described = {"description": comments[key]} if key in comments else {}
        setting |= described
        sweep[key] = {"type": "array", "minItems": 1, "items": {"$ref": f"{place}/properties/{key}"}} | described
    own: Schema = {key: {} for key in own_keys} | {"sweep": {"properties": sweep, "additionalProperties": False}}
    return {
        "$defs": schema.get("$defs", {}),
        "properties": settings | own,
        "required": ["train"] if issubclass(kind, TrainedSettings) else [],
        "additionalProperties": False,
    }


def _comments(kind: type) -> dict[str, str]:
    """By field, the comment above it or beside it. Read from the files, since importing an editor imports torch."""
    found = {}
    for base in reversed(kind.__mro__):
        spec = find_spec(base.__module__) if is_dataclass(base) or issubclass(base, Section) else None
        source = Path(spec.origin).read_bytes() if spec and spec.origin else b""
        lines = source.splitlines()
        for node in ast.walk(ast.parse(source)):
            for each in node.body if isinstance(node, ast.ClassDef) and node.name == base.__name__ else []:
                if isinstance(each, ast.AnnAssign) and each.end_lineno:
                    above = takewhile(lambda line: line.lstrip().startswith(b"#"), reversed(lines[: each.lineno - 1]))
                    texts = [*reversed(list(above)), lines[each.end_lineno - 1][each.end_col_offset :]]
                    if comment := b" ".join(text.partition(b"#")[2].strip() for text in texts).strip():
                        found[ast.unparse(each.target)] = comment.decode(errors="replace")
    return found
