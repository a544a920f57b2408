"""Text or JSON from a file, gzipped or not."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from factflow.errors import FactflowError, first_line

MAX_CHARACTERS = 500_000_000  # of a file of facts; CounterFact has 45 million


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise FactflowError(
            f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet) or, if gzipped, name it .gz."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise FactflowError(f"cannot read {path}: {first_line(error)}. Replace the file with a whole copy.") from error


def read_text(path: Path, limit: int | None = None) -> str:
    limit = limit or MAX_CHARACTERS
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise FactflowError(f"{path} has more than {limit:,} characters. Split it.")
    return text


def read_json(path: Path, limit: int | None = None, **options: Any) -> Any:
    try:
        return json.loads(read_text(path, limit), **options)
    except (ValueError, RecursionError) as error:
        raise FactflowError(f"{path} is not valid JSON: {first_line(error)}. Mend or replace the file.") from error


def json_lines(path: Path) -> list[Any]:
    records = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise FactflowError(f"{path}, line {number} is not valid JSON. Put one record on each line.") from error
    return records


def format_of(path: Path) -> str:
    """The ending that says how to read the file, such as .csv for facts.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
