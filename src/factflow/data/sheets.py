"""Delimited text, JSON and Parquet as a header and rows. No cell is taken for a number or a missing value."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from factflow.data.columns import is_header, no_header
from factflow.data.files import MAX_CHARACTERS, read_text
from factflow.errors import FactflowError, first_line

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows; those above the header are a title
AS_TYPED: dict[str, Any] = {"parse_int": str, "parse_float": str}  # or 1.50 would become 1.5

Row = tuple[str, list[Any] | ValueError]  # where it stands in its file, and its cells or why it has none


@dataclass(frozen=True)
class Sheet:
    """A cell is anything that `text_of` takes, or a list of such."""

    headings: list[str]
    rows: Iterable[Row]
    notices: list[str] = field(default_factory=list)


def text_of(cell: Any) -> str:
    """Raises ValueError, which is also what stands in for a cell that could not be read."""
    match cell:
        case ValueError():
            raise cell
        case dict() | list() | bytes():
            raise ValueError("it holds something other than one text. Give just the text")
        case bool():
            return str(cell).lower()
        case float():  # as in a column of years with a gap in it
            return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def read_delimited(path: Path) -> Sheet:
    lines = io.StringIO(read_text(path)).readlines()
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            if is_header(cells):
                return Sheet(cells, _delimited_rows(lines, number, separator))
    raise no_header(path, f" in its first {HEADER_WITHIN} lines", next(filter(None, map(str.strip, lines)), ""))


def _delimited_rows(lines: list[str], header_line: int, separator: str) -> Iterator[Row]:
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        origin = f"line {header_line + reader.line_num + 1}"
        try:
            yield origin, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield origin, ValueError(f"{error}. Put quotes around the whole cell, and double those inside it")


def read_json_lines(path: Path) -> Sheet:
    records: dict[str, Any] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            records[f"line {number}"] = json.loads(line.strip() or "{}", **AS_TYPED)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", first_line(error))
            records[f"line {number}"] = ValueError(f"it is not valid JSON ({cause}). Put one whole record on each line")
    return _of_records(path, records)


def json_sheet(path: Path, content: Any) -> Sheet:
    """From a list of records, alone or as the only list in an object; or from an object of columns or one record."""
    if isinstance(content, dict) and is_header(list(content)):
        columns = {
            key: cells if isinstance(cells, dict) else dict(enumerate(cells if isinstance(cells, list) else [cells]))
            for key, cells in content.items()
        }
        places = dict.fromkeys(place for cells in columns.values() for place in cells)
        content = [{key: cells.get(place) for key, cells in columns.items()} for place in places]
    lists = [each for each in (content.values() if isinstance(content, dict) else [content]) if isinstance(each, list)]
    if len(lists) != 1:
        raise FactflowError(f'{path} is not a list of records. Write it as [{{"prompt": ..., "target": ...}}, ...].')
    return _of_records(path, {f"record {number}": record for number, record in enumerate(lists[0], start=1)})


def read_parquet(path: Path) -> Sheet:
    try:
        table = pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise FactflowError(f"cannot read {path} as Parquet: {first_line(error)}. Save it again.") from error
    if table.estimated_size() > MAX_CHARACTERS:
        raise FactflowError(f"{path} holds more than {MAX_CHARACTERS:,} bytes. Split it.")
    if not is_header(table.columns):
        raise no_header(path, "", ", ".join(table.columns))
    table = table.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))  # or 0.1 would gain digits
    return Sheet(table.columns, ((f"row {number}", list(row)) for number, row in enumerate(table.iter_rows(), start=1)))


def _of_records(path: Path, records: dict[str, Any]) -> Sheet:
    keys = list(dict.fromkeys(key for record in records.values() if isinstance(record, dict) for key in record))
    if not is_header(keys):
        faults = (f"{path}, {origin}: {each}." for origin, each in records.items() if isinstance(each, ValueError))
        raise FactflowError(fault) if (fault := next(faults, None)) else no_header(path, "", ", ".join(keys))

    def cells(record: Any) -> list[Any] | ValueError:
        if isinstance(record, dict):
            return list(map(record.get, keys))
        return record if isinstance(record, ValueError) else ValueError("it is not a record. Mend or remove it")

    return Sheet(keys, ((origin, cells(record)) for origin, record in records.items()))
