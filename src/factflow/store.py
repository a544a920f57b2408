"""The results folder: addresses, headers and atomic writes."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from factflow.errors import FactflowError, first_line

FORMAT = 1  # of artifacts, manifests and the database
HEADER_KEY = "factflow"  # in the metadata of a safetensors or Parquet file
HEADER_FILE = "header.json"  # in a folder of records
DATABASE = "results.duckdb"
REPORT = "report.html"


def address(*ingredients: Any) -> str:
    """The name of whatever is made from these."""
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a unique name to write a file or a folder under. It becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("rb") as written:
                os.fsync(written.fileno())  # or a power cut could leave the name without its content
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomically(path) as draft:
        draft.write_text(json.dumps(value, indent=1))


def read_header(path: Path) -> dict[str, Any]:
    """What an artifact says of itself. A manifest is all header."""
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()[HEADER_KEY])
        else:
            header = json.loads((path / HEADER_FILE if path.is_dir() else path).read_text())
    except (OSError, ValueError, SafetensorError) as error:
        raise FactflowError(f"{path} is damaged: {first_line(error)}. Delete it and run again.") from error
    if header["format"] > FORMAT:
        raise FactflowError(f"{path} has format {header['format']}, from a later release. Upgrade factflow.")
    return header
