"""Ask the database, and lay the answer out for a terminal."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb
from tabulate import tabulate

from factflow.errors import FactflowError, first_line
from factflow.store import DATABASE

LEADERBOARD = """
    SELECT experiment, model, dataset, editor, seed, edits,
           efficacy, generalization, specificity, score, exact_match, perplexity
    FROM leaderboard WHERE list_contains(?, experiment)
"""


def query(results: Path, sql: str, parameters: Sequence[Any] = ()) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Column names and rows. The database is opened read-only."""
    path = results / DATABASE
    if not path.exists():
        raise FactflowError(f"{path} does not exist. Run `factflow run` first, or name the folder with --results.")
    try:
        database = duckdb.connect(path, read_only=True)
    except duckdb.Error as error:
        raise FactflowError(f"cannot open {path}: {first_line(error)}.") from error
    with database:
        try:
            answer = database.execute(sql, parameters)
            if answer is None:
                raise FactflowError("the query is empty. Try 'SELECT * FROM leaderboard'.")
            return [column[0] for column in answer.description], answer.fetchall()
        except duckdb.Error as error:
            raise FactflowError(
                f"{error}\n'SHOW TABLES' lists the tables, and 'DESCRIBE name' their columns."
            ) from error


def table(columns: Sequence[str], rows: Sequence[Sequence[Any]], float_format: str = ".6g") -> str:
    numeric = [any(isinstance(value, int | float | Decimal) for value in column) for column in zip(*rows, strict=True)]
    cells = [[_cell(value, float_format) for value in row] for row in rows]
    return tabulate(cells, columns, disable_numparse=True, colalign=["right" if each else "left" for each in numeric])


def leaderboard(results: Path, experiments: Sequence[str]) -> str:
    """A table for each experiment, model and data set."""
    columns, rows = query(results, LEADERBOARD, [list(experiments)])
    return "\n\n".join(
        f"{_cell('{}: {} on {}'.format(*names))}\n{table(columns[3:], [row[3:] for row in group], '.1f')}"
        for names, group in groupby(rows, key=lambda row: row[:3])
    )


def _cell(value: Any, float_format: str = "") -> str:
    text = format(value, float_format) if isinstance(value, float) else "" if value is None else str(value)
    return "".join(
        each if each.isprintable() else repr(each)[1:-1] for each in text
    )  # no control codes for the terminal
