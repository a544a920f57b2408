"""Run an evaluation, and store its records as a folder of Parquet tables."""

from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from factflow.models.model import LanguageModel
from factflow.progress import Progress
from factflow.store import HEADER_FILE, HEADER_KEY

Tables = dict[str, list[dict[str, Any]]]


def reads_facts(evaluation: str) -> bool:
    return "facts" in import_module(evaluation).READS


def measure(evaluation: str, model: LanguageModel, progress: Progress, **inputs: Any) -> Tables:
    module = import_module(evaluation)
    return module.evaluate(model, progress, **{name: inputs[name] for name in module.READS})


def write_records(folder: Path, tables: Tables, metadata: dict[str, str]) -> None:
    folder.mkdir()
    (folder / HEADER_FILE).write_text(metadata[HEADER_KEY])
    for name, rows in tables.items():
        pl.DataFrame(rows, infer_schema_length=None).write_parquet(folder / f"{name}.parquet", metadata=metadata)
