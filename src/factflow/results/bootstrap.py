"""Resample the items behind every figure. The figures themselves are defined in SQL."""

import duckdb
import numpy as np
import polars as pl
from numpy.typing import NDArray

from factflow.common.locations import workflow_root

RESAMPLES = 1000
KEYS = ["run_id", "edits", "measure", "form", "part"]


def draws(items: int) -> NDArray[np.uint8]:
    """How often each resample holds each item: (1 + RESAMPLES, items). The first holds each once.

    They depend on the number of items alone, which pairs the resamples of any two runs on the same items.
    """
    generator, counts = np.random.default_rng(items), np.ones((1 + RESAMPLES, items), np.uint8)
    for row in counts[1:]:
        row[:] = np.bincount(generator.integers(items, size=items), minlength=items)
    return counts


def bootstrap(database: duckdb.DuckDBPyConnection) -> None:
    """Fill the table `replicates` from the view `terms`."""
    database.execute("CREATE TEMP TABLE all_terms AS FROM terms")
    database.execute(
        f"CREATE TEMP TABLE sums AS SELECT {', '.join(KEYS)}, 0 AS resample, value AS total, value AS weight "
        "FROM all_terms LIMIT 0"
    )
    for (items,) in database.execute("SELECT DISTINCT items FROM all_terms").fetchall():
        blocks = np.array_split(draws(items), 10)  # a product widens its block to float64
        every = pl.DataFrame(database.sql("FROM all_terms WHERE items = ?", params=[items]).to_arrow_table())
        for terms in every.partition_by("run_id", "edits"):
            keys = terms.select(KEYS).unique().with_row_index("column")
            terms = terms.join(keys, KEYS)
            matrix = np.zeros((items, len(keys), 2))
            np.add.at(matrix, (terms["item"] - 1, terms["column"]), terms.select("value", "weight").to_numpy())
            with np.errstate(invalid="ignore"):  # a wrecked model's figure is NaN, and so is its interval
                sums = np.concatenate([np.tensordot(block, matrix, 1) for block in blocks])  # (resamples, keys, 2)
            resamples, columns = np.indices(sums.shape[:2]).reshape(2, -1)
            rows = keys[columns, KEYS].with_columns(
                resample=resamples, total=sums[..., 0].ravel(), weight=sums[..., 1].ravel()
            )
            database.register("new_sums", rows)
            database.execute("INSERT INTO sums BY NAME FROM new_sums")
    database.execute((workflow_root() / "workflow" / "sql" / "replicates.sql").read_text())
