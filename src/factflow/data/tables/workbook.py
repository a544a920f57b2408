"""An xlsx workbook as a header and rows: what its reader sees, each cell as it is shown."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

from factflow.common.errors import FactflowError, first_line, quoted
from factflow.data import files
from factflow.data.dataset import some
from factflow.data.files import check_size
from factflow.data.tables.cells import Display
from factflow.data.tables.columns import columns_of, is_header, no_header
from factflow.data.tables.sheets import HEADER_WITHIN, Row, Sheet

MOST_COLUMNS = 256  # that are read. A sheet may claim thousands, all empty


@dataclass
class Looks:
    """What openpyxl does not tell of a sheet that it streams. Rows and columns count from 1."""

    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    merged: dict[tuple[int, int], int] = field(default_factory=dict)  # a merged cell's row and column -> its last row
    no_result: set[str] = field(default_factory=set)  # the formulas that were never worked out, such as B2
    width: int = 1


def read_workbook(path: Path) -> Sheet:
    from openpyxl import load_workbook  # slow to import, and rarely needed

    try:
        with ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()), files.MAX_BYTES, "bytes unpacked")
            # Programs that cannot work out formulas ask for that to be done on opening, and some store 0 until then.
            uncalculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # about styles that it drops
            return _read(path, load_workbook(file, read_only=True, data_only=True), uncalculated)
    except FactflowError:
        raise
    except Exception as error:  # zip, XML and openpyxl's own share no base class
        raise FactflowError(
            f"cannot read {path} as a workbook: {first_line(error)}. Save it as .xlsx with no password, or as CSV."
        ) from error


def _read(path: Path, book: Any, uncalculated: bool) -> Sheet:
    from openpyxl.utils import get_column_letter

    sheet, header_row, headings = _find_header(path, book)
    looks, display = _looks(sheet, uncalculated), Display()
    check_size(path, looks.width, MOST_COLUMNS, "columns")
    headings = headings[: looks.width]
    hidden = [place for place, heading in enumerate(headings) if heading and place + 1 in looks.hidden_columns]
    left_out = [f"column {get_column_letter(place + 1)}" for place in hidden]
    headings = ["" if place in hidden else heading for place, heading in enumerate(headings)]
    if not is_header(headings):
        raise FactflowError(f"{path} has its prompts or targets in a hidden column. Unhide {some(left_out)}.")
    used = columns_of(headings)

    rows: list[Row] = []
    above: dict[int, tuple[int, Any]] = {}  # by column, the last row of its latest merged cell, and that cell's text
    for number, cells in islice(enumerate(_rows(sheet, looks.width), start=1), header_row, None):
        texts: list[Any] = [None] * looks.width
        for place, cell in enumerate(cells):
            if getattr(cell, "coordinate", None) in looks.no_result:
                texts[place] = ValueError("its formula has no stored result. Save the file from a spreadsheet")
            elif cell.value is not None and place + 1 not in looks.hidden_columns:
                texts[place] = _text(cell, display) if used[place] else str(cell.value)
            if last := looks.merged.get((number, place + 1)):
                above[place] = last, texts[place]
        if not any(texts):
            continue
        for place, (last, text) in above.items():
            texts[place] = text if number <= last else texts[place]
        if number in looks.hidden_rows:
            left_out.append(f"row {number}")
        else:
            rows.append((f"row {number}", texts))

    notices = [f"What is hidden or filtered out is not used: {some(left_out)}."] * bool(left_out)
    if others := [quoted(other.title) for other in book.worksheets if other is not sheet]:
        notices.append(f"The facts are those of the sheet {quoted(sheet.title)}, and not of {some(others)}.")
    if display.regional:
        notices.append(
            "Dates and times that follow the computer's region are spelt as in the United States, such as "
            f"{quoted(display.regional)}. For another spelling, give the cells a format of their own, or type text."
        )
    return Sheet(headings, rows, notices)


def _find_header(path: Path, book: Any) -> tuple[Any, int, list[str]]:
    """The sheet that has it, its row and its headings."""
    found, first = [], ""
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        for number, row in enumerate(islice(_rows(sheet, MOST_COLUMNS), HEADER_WITHIN), start=1):
            headings = [str(cell.value or "") for cell in row]
            first = first or ", ".join(filter(None, headings))
            if is_header(headings):
                found.append((sheet, number, headings))
                break
    if not found:
        raise no_header(path, f" in the first {HEADER_WITHIN} rows of any sheet", first)
    if len(found) > 1:
        titles = ", ".join(sheet.title for sheet, *_ in found)
        raise FactflowError(f"{path} has facts on several sheets: {titles}. Join them, or hide all but one.")
    return found[0]


def _rows(sheet: Any, width: int) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
    return sheet.iter_rows(max_col=width)


def _looks(sheet: Any, uncalculated: bool) -> Looks:
    from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries

    looks, row = Looks(), 0
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag, hidden = element.tag.rpartition("}")[2], element.get("hidden") in ("1", "true")
            if tag == "row":
                row, column = int(element.get("r", row + 1)), 0
                looks.hidden_rows.update([row] * hidden)
                for cell in element:
                    column = coordinate_to_tuple(name)[1] if (name := cell.get("r")) else column + 1
                    parts = {part.tag.rpartition("}")[2]: part.text for part in cell}
                    looks.width = max(looks.width, column * bool(parts))
                    result = parts.get("v") or ("" if cell.get("t") == "str" and "v" in parts else None)
                    if "f" in parts and (result is None or (uncalculated and result == "0")):
                        looks.no_result.add(f"{get_column_letter(column)}{row}")
                element.clear()
            elif tag == "col" and hidden:
                looks.hidden_columns.update(range(int(element.attrib["min"]), int(element.attrib["max"]) + 1))
            elif tag == "mergeCell":
                left, top, _, bottom = (each or 0 for each in range_boundaries(element.attrib["ref"]))
                looks.merged[top, left] = bottom
    return looks


def _text(cell: Any, display: Display) -> str | ValueError:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return ValueError(f"it shows the error {cell.value}. Mend its formula, or type the text")
    if isinstance(cell.value, str):
        return unescape(cell.value)  # as of _x000D_
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    try:
        return display(cell.value, cell.number_format)
    except ValueError as error:
        return error
