"""JSON and Parquet as a header and rows. No cell is taken for a number or a missing value."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from factflow.common.errors import FactflowError, first_line
from factflow.data import files
from factflow.data.dataset import not_used
from factflow.data.files import check_size, whole_records
from factflow.data.tables.columns import MOST_COLUMNS, Column, columns_of, is_header, no_header
from factflow.data.tables.nested import flattened

HEADER_WITHIN = 50  # rows; those above the header are a title

Row = tuple[str, list[Any] | ValueError]  # where it stands in its file, and its cells or why it has none


@dataclass(frozen=True)
class Sheet:
    """A cell is anything that `text_of` takes, or a list of such."""

    headings: list[str]
    rows: Iterable[Row]
    notices: list[str] = field(default_factory=list)  # complete once the rows have been read


def text_of(cell: Any) -> str:
    """Raises ValueError, which is also what stands in for a cell that could not be read."""
    match cell:
        case str():
            return cell
        case ValueError():
            raise cell
        case dict() | list() | bytes():
            raise ValueError("it holds something other than one text. Give just the text")
        case bool():
            return str(cell).lower()
        case float():  # as in a column of years with a gap in it
            return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def json_sheet(path: Path, content: Any) -> Sheet:
    """From a list of records, alone or as the only list in an object; or from an object of columns or one record."""
    if isinstance(content, dict) and (is_header(list(content)) or "messages" in content):
        content = _by_row(path, content) if _is_by_column(content) else [content]
    wrapper = content if isinstance(content, dict) else {"": content}
    lists = [key for key, value in wrapper.items() if isinstance(value, list)]
    if len(lists) != 1:
        raise FactflowError(f'{path} is not a list of records. Write it as [{{"prompt": ..., "target": ...}}, ...].')
    records = wrapper[lists[0]]
    check_size(path, len(records), files.MAX_FACTS, "records")
    sheet = sheet_of(path, {f"record {number}": record for number, record in enumerate(records, start=1)})
    return replace(sheet, notices=not_used("keys", (key for key in wrapper if key not in lists)))


def _is_by_column(content: dict[str, Any]) -> bool:
    named = zip(columns_of(list(content)), content.values(), strict=True)
    return any(column == Column("prompt") and isinstance(cells, list | dict) for column, cells in named)


def _by_row(path: Path, content: dict[str, Any]) -> list[dict[str, Any]]:
    columns = {
        key: cells if isinstance(cells, dict) else dict(enumerate(cells if isinstance(cells, list) else [cells]))
        for key, cells in content.items()
    }
    places = dict.fromkeys(place for cells in columns.values() for place in cells)
    check_size(path, len(places) * len(columns), files.MAX_VALUES, "values")
    return [{key: cells.get(place) for key, cells in columns.items()} for place in places]


def read_parquet(path: Path) -> Sheet:
    from pyarrow import ArrowException, parquet  # slow to import, and rarely needed

    try:
        about = parquet.read_metadata(path)
        groups = list(map(about.row_group, range(about.num_row_groups)))
        check_size(path, about.num_rows, files.MAX_FACTS, "rows")
        check_size(path, sum(group.total_byte_size for group in groups), files.MAX_BYTES, "bytes")
        values = (group.column(place).num_values for group in groups for place in range(group.num_columns))
        check_size(path, sum(values), files.MAX_VALUES, "values")
        table = pl.read_parquet(path, glob=False)
    except (OSError, ArrowException, pl.exceptions.PolarsError) as error:
        raise FactflowError(f"cannot read {path} as Parquet: {first_line(error)}. Save it again.") from error
    check_size(path, int(table.estimated_size()), files.MAX_BYTES, "bytes")  # the file holds a repeated text once
    table = table.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))  # or 0.1 would gain digits
    return sheet_of(path, {f"row {number}": row for number, row in enumerate(table.iter_rows(named=True), start=1)})


def sheet_of(path: Path, records: dict[str, Any]) -> Sheet:
    """From records by where they stand."""
    records = {origin: flattened(record) if isinstance(record, dict) else record for origin, record in records.items()}
    keys = list(dict.fromkeys(key for record in records.values() if isinstance(record, dict) for key in record))
    check_size(path, len(keys), MOST_COLUMNS, "different keys")
    if not is_header(headings := list(map(str, keys))):
        whole_records(path, records)
        raise no_header(path, "", ", ".join(islice(headings, 20)))

    def cells(record: Any) -> list[Any] | ValueError:
        if isinstance(record, dict):
            return list(map(record.get, keys))
        return record if isinstance(record, ValueError) else ValueError("it is not a record. Mend or remove it")

    return Sheet(headings, ((origin, cells(record)) for origin, record in records.items()))
