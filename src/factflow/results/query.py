"""Ask the database."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from factflow.common.errors import FactflowError, first_line
from factflow.storage.store import DATABASE, check_readable, damaged


def query(results: Path, sql: str, parameters: Sequence[Any] = ()) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Column names and rows. The database is opened read-only."""
    path = results / DATABASE
    check_readable(results, path)
    if not path.exists():
        raise FactflowError(f"{path} does not exist. Run `factflow run` first, or name the folder with --results.")
    with _opened(path) as database:
        try:
            answer = database.execute(sql, parameters)
            if answer is None:
                raise FactflowError("the query is empty. Try 'SELECT * FROM leaderboard'.")
            return [column[0] for column in answer.description], answer.fetchall()
        except duckdb.Error as error:
            raise FactflowError(
                f"{error}\n'SHOW TABLES' lists the tables, and 'DESCRIBE name' their columns."
            ) from error


@contextmanager
def _opened(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    with ExitStack() as stack:
        try:
            database = duckdb.connect(path, read_only=True)
        except duckdb.Error:  # whoever has it open for writing locks readers out, and may have left a log beside it
            copy = shutil.copy(path, stack.enter_context(TemporaryDirectory()))
            try:
                database = duckdb.connect(copy, read_only=True)
            except duckdb.Error as error:
                raise damaged(path, first_line(error).replace(str(copy), path.name)) from error
        yield stack.enter_context(database)
