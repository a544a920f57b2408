"""An xlsx workbook as a header and rows, each cell as it was typed."""

import re
import warnings
from datetime import date, time
from decimal import ROUND_HALF_UP, Decimal
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from factflow.data.columns import column_of, is_header, no_header
from factflow.data.files import MAX_CHARACTERS
from factflow.data.sheets import HEADER_WITHIN, Row, Sheet
from factflow.errors import FactflowError, first_line

MOST_COLUMNS = 256  # that are read. A sheet may claim thousands, all empty
# Such as 000, #,##0.00, 0% or "$"0. Other formats show a number in ways that depend on the reader's locale.
NUMBER_FORMAT = re.compile(r'"?(?P<sign>[$€£¥]?)"?(?P<groups>#,##)?(?P<whole>0+)(\.(?P<places>0+))?(?P<percent>%?)')


def read_workbook(path: Path) -> Sheet:
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_CHARACTERS:
                raise FactflowError(f"{path} unpacks to more than {MAX_CHARACTERS:,} bytes. Split it.")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # about styles that it drops
            return _read(path, file)
    except FactflowError:
        raise
    except Exception as error:  # zip, XML and openpyxl's own share no base class
        raise FactflowError(
            f"cannot read {path} as a workbook: {first_line(error)}. Save it as .xlsx with no password, or as CSV."
        ) from error


def _read(path: Path, file: Any) -> Sheet:
    from openpyxl import load_workbook  # slow to import, and rarely needed

    typed, shown = (load_workbook(file, read_only=True, data_only=results) for results in (False, True))
    found, first = {}, ""
    for sheet in (sheet for sheet in shown.worksheets if sheet.sheet_state == "visible"):
        for number, row in enumerate(islice(_rows(sheet), HEADER_WITHIN), start=1):
            headings = [str(cell.value or "") for cell in row]
            first = first or ", ".join(filter(None, headings))
            if is_header(headings):
                found[sheet.title] = number, headings
                break
    if not found:
        raise no_header(path, f" in the first {HEADER_WITHIN} rows of any sheet", first)
    if len(found) > 1:
        raise FactflowError(f"{path} has facts on several sheets: {', '.join(found)}. Join them, or hide all but one.")

    [(title, (header_row, headings))] = found.items()
    used = {place for place, heading in enumerate(headings) if column_of(heading)}
    rows: list[Row] = []
    worked_out = 0
    pairs = enumerate(zip(_rows(typed[title]), _rows(shown[title]), strict=True), start=1)
    for number, (cells, results) in islice(pairs, header_row, None):
        texts: list[Any] = [None] * len(headings)
        for place in used if any(cell.value is not None for cell in cells) else ():
            if _reads_cells(cells[place]):
                texts[place], worked_out = _result(results[place]), worked_out + 1
            else:
                texts[place] = _text(cells[place])
        rows.append((f"row {number}", texts))
    notice = f"{worked_out} cells hold formulas that read other cells, and their results are used."
    return Sheet(headings, rows, [notice] * bool(worked_out))


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
    return sheet.iter_rows(max_col=MOST_COLUMNS)


def _reads_cells(cell: Any) -> bool:
    from openpyxl.formula import Tokenizer

    if cell.data_type != "f":
        return False
    return not isinstance(cell.value, str) or any(token.subtype == "RANGE" for token in Tokenizer(cell.value).items)


def _result(cell: Any) -> str | ValueError:
    if cell.data_type == "e" or (cell.value is None and cell.data_type == "n"):
        return ValueError("its formula has no stored result. Mend it and save from a spreadsheet, or enter it as text")
    return _text(cell)


def _text(cell: Any) -> str | ValueError:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    style = cell.number_format.replace("\\", "")
    if isinstance(value, date) and style.lower() == "yyyy-mm-dd":
        return f"{value:%Y-%m-%d}"
    if isinstance(value, int | float):
        if style in ("General", "@"):
            return f"{Decimal(f'{value:.15g}'):f}"  # a spreadsheet keeps 15 digits
        if form := NUMBER_FORMAT.fullmatch(style):
            number = Decimal(f"{value:.15g}") * (100 if form["percent"] else 1)
            places = len(form["places"] or "")
            whole, point, rest = f"{abs(number).quantize(Decimal(10) ** -places, ROUND_HALF_UP):f}".partition(".")
            whole = f"{int(whole):,}" if form["groups"] else whole.zfill(len(form["whole"]))
            return "-" * (number < 0) + form["sign"] + whole + point + rest + form["percent"]
    kind = "a date or time" if isinstance(value, date | time) else "a number"
    return ValueError(
        f"it is stored as {kind} ({value}) in the format {style!r}, so the text that was typed is lost. "
        "Format the cell as text, and type it again"
    )
