"""Ask the database."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from factflow.errors import FactflowError, first_line
from factflow.store import DATABASE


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
