"""Lay out a query's answer. Whatever the format, text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from pydantic_core import to_json
from tabulate import tabulate

from factflow.common.errors import FactflowError, visible

Rows = Sequence[Sequence[Any]]

LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {mark: "{" + mark + "}" for mark in "[*"}  # at a row's start, they would belong to the \\ before it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def table(columns: Sequence[str], rows: Rows, float_format: str = ".6g") -> str:
    return _aligned(columns, rows, "simple", float_format, str)


def markdown(columns: Sequence[str], rows: Rows) -> str:
    return _aligned(columns, rows, "pipe", ".6g", lambda text: re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text))


def latex(columns: Sequence[str], rows: Rows) -> str:
    """Needs the booktabs package."""
    header, *body = (
        " & ".join(printable(value, ".6g").translate(LATEX) for value in row) + r" \\" for row in [columns, *rows]
    )
    sides = "".join(side[0] for side in _sides(columns, rows))
    lines = [
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def comma_separated(columns: Sequence[str], rows: Rows) -> str:
    """A text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    output = io.StringIO()
    csv.writer(output).writerows(map(inert, row) for row in [columns, *rows])
    return output.getvalue().removesuffix("\n")


def json_records(columns: Sequence[str], rows: Rows) -> str:
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise FactflowError(f"two columns are named '{repeated[0]}', and JSON would keep only one. Rename one with AS.")
    numbers = ([float(value) if isinstance(value, Decimal) else value for value in row] for row in rows)
    return as_json([dict(zip(columns, row, strict=True)) for row in numbers], indent=1)


def as_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN or Infinity, so they are written as those texts."""
    return to_json(value, indent=indent, inf_nan_mode="strings", bytes_mode="hex").decode()


def printable(value: Any, float_format: str = "") -> str:
    """On one line, and with no control codes for the terminal."""
    return visible(format(value, float_format) if isinstance(value, float) else "" if value is None else str(value))


def _aligned(columns: Sequence[str], rows: Rows, style: str, float_format: str, escape: Callable[[str], str]) -> str:
    header, *body = ([escape(printable(value, float_format)) for value in row] for row in [columns, *rows])
    return tabulate(body, header, style, disable_numparse=True, colalign=_sides(columns, rows) if rows else None)


def _sides(columns: Sequence[str], rows: Rows) -> list[str]:
    numeric = (any(type(row[index]) in (int, float, Decimal) for row in rows) for index in range(len(columns)))
    return ["right" if each else "left" for each in numeric]


FORMATS: dict[str, Callable[[Sequence[str], Rows], str]] = {
    "table": table,
    "csv": comma_separated,
    "json": json_records,
    "markdown": markdown,
    "latex": latex,
}
