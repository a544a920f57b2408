"""The results folder: addresses, headers, atomic writes and checksums."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from safetensors import SafetensorError, safe_open

from factflow.common.errors import FactflowError, first_line

FORMAT = 1  # of artifacts, manifests and the database
HEADER_KEY = "factflow"  # in the metadata of a safetensors or Parquet file
HEADER_FILE = "header.json"  # in a folder of records
DATABASE = "results.duckdb"
REPORT = "report.html"
UNFINISHED = "unfinished"  # the state of trainings that have not ended
CHECKSUMS = "checksums"  # mirrors the artifacts' paths
OUTDATED = "logs/outdated"  # likewise, with an empty file for each that a forced run has yet to replace
DRAFT = f".*.{'[0-9a-f]' * 8}.tmp"


def address(*ingredients: Any) -> str:
    """The name of whatever is made from these."""
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode()).hexdigest()[:16]


def metadata(**header: Any) -> dict[str, str]:
    """For a safetensors or Parquet file."""
    return {HEADER_KEY: json.dumps({"format": FORMAT} | header)}


def draft_of(path: Path) -> Path:
    """A unique name beside it, which fits the pattern `DRAFT`."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a unique name to write a file or a folder under. It becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    try:
        draft.touch()
        usual = draft.stat().st_mode  # what the umask and the folder give a new file
        draft.unlink()
        yield draft
        for file in (file for file in [draft, *draft.rglob("*")] if file.is_file()):
            if file.stat().st_mode != usual:  # safetensors writes for the owner alone
                file.chmod(usual)
            with file.open("rb") as written:
                os.fsync(written.fileno())  # or a power cut could leave the name without its content
        draft.replace(path)
    finally:
        delete(draft)


@contextmanager
def publishing(results: Path, artifact: str) -> Iterator[Path]:
    """`atomically`, with the checksum stored first. Earlier ones stay, as two jobs may race to write one artifact."""
    path = results / artifact
    earlier = draft_of(path)
    with atomically(path) as draft:
        yield draft
        with atomically(results / CHECKSUMS / artifact) as note:
            note.write_text("\n".join({*_checksums(results, artifact), checksum(draft)}))
        if path.is_dir():  # no rename replaces a folder, so for a moment there is none
            path.rename(earlier)
    delete(earlier)
    delete(results / OUTDATED / artifact)


def mark_outdated(results: Path, artifacts: Iterable[str]) -> None:
    """Those that are stored. If their run stops halfway, the next goes on, and serves none beside a newer input."""
    for marker in (results / OUTDATED / artifact for artifact in artifacts if (results / artifact).exists()):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def checked(results: Path, artifact: str) -> Path:
    """Its path, if it is as it was written. One with no stored checksum is left to its reader."""
    path = results / artifact
    check_readable(path.parent, path, results / CHECKSUMS / artifact)
    if not path.exists():
        raise FactflowError(f"{path} is missing. Run its config again.")
    if (known := _checksums(results, artifact)) and checksum(path) not in known:
        raise damaged(path, "it has changed since it was written")
    return path


def check_readable(*paths: Path) -> None:
    """Those that exist. A file that is closed to this user must not pass for a damaged or missing one."""
    for path in paths:
        if os.path.lexists(path) and not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
            raise FactflowError(f"you may not read {path}. Ask its owner for access, as with `chmod -R g+rX`.")


def checksum(path: Path) -> str:
    check_readable(path)
    if path.is_dir():
        return address({file.name: checksum(file) for file in path.glob("[!.]*")})  # Snakemake adds a hidden file
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksums(results: Path, artifact: str) -> list[str]:
    note = results / CHECKSUMS / artifact
    return note.read_text(errors="replace").split() if note.exists() else []


def damaged(path: Path, cause: str) -> FactflowError:
    return FactflowError(f"{path} is damaged: {cause}. Delete it and run again.")


def delete(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def discard(results: Path, artifact: str) -> None:
    delete(results / artifact)
    delete(results / CHECKSUMS / artifact)


def write_json(path: Path, value: Any) -> None:
    with atomically(path) as draft:
        draft.write_text(json.dumps(value, indent=1))


def read_header(path: Path) -> dict[str, Any]:
    """What an artifact says of itself. A manifest is all header."""
    check_readable(path, path / HEADER_FILE)
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()[HEADER_KEY])
        elif path.suffix == ".parquet":
            with path.open("rb") as table:  # polars would take brackets in a path for a pattern
                header = json.loads(pl.read_parquet_metadata(table)[HEADER_KEY])
        else:
            header = json.loads((path / HEADER_FILE if path.is_dir() else path).read_text())
        later = header["format"] > FORMAT
    except (OSError, ValueError, LookupError, TypeError, SafetensorError, pl.exceptions.PolarsError) as error:
        raise damaged(path, first_line(error)) from error
    if later:
        raise FactflowError(f"{path} has format {header['format']}, from a later release. Upgrade factflow.")
    return header
