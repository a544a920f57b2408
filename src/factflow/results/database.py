"""Gather every finished run of a results folder into one DuckDB file."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from factflow.common.definitions import definition
from factflow.common.errors import first_line
from factflow.common.locations import workflow_root
from factflow.data.cases import KINDS
from factflow.data.prepared import read_fact_hashes, read_origins
from factflow.evaluation.catalogue import EVALUATIONS
from factflow.results.bootstrap import bootstrap
from factflow.results.manifest import Entry, Manifest, store_run, stored_experiments, stored_runs
from factflow.results.report import write_report
from factflow.results.succession import redefine
from factflow.storage.ownership import own_files
from factflow.storage.store import DATABASE, FORMAT, address, atomically, checked, damaged, discard


def gather(results: Path, experiments: dict[str, list[Entry]], runs: list[Manifest]) -> None:
    """The work of the last two rules, for the commands and for a run that did not reach them."""
    build(results, experiments, runs)
    write_report(results, experiments)


def build(results: Path, experiments: dict[str, list[Entry]], runs: list[Manifest]) -> None:
    """Store these experiments' definitions and their finished runs, then build the database anew."""
    discard_stamps(results)
    for run in runs:
        store_run(results, run)
    redefine(results, experiments)

    # Built aside and renamed, which works even while someone has the old one open.
    with atomically(results / DATABASE) as draft:
        with duckdb.connect(draft, config={"storage_compatibility_version": "v1.0.0"}) as database:
            create(database)
            _fill(database, results)
            bootstrap(database)
        (results / f"{DATABASE}.wal").unlink(missing_ok=True)  # the old file's log would make the new one unopenable


def discard_stamps(results: Path) -> None:
    """A stamp says that the database is current."""
    for stamp in own_files(results, "stamps"):
        discard(results, stamp)


def schema() -> list[str]:
    """The SQL that makes empty tables, and the views over them."""
    folder = workflow_root() / "workflow" / "sql"
    records = [
        f"CREATE TABLE {name} (run_id VARCHAR, edits INTEGER, {columns})"
        for module in EVALUATIONS.values()
        for name, columns in definition(module, "TABLES").items()
    ]
    macros = [
        f"CREATE MACRO {name}(kind) AS kind IN {tuple(kind for kind in KINDS if KINDS[kind] == expected)}"
        for name, expected in (("in_scope", "change"), ("should_stay", "stay"))
    ]
    tables, *views = (file.read_text() for file in [folder / "tables.sql", *sorted(folder.glob("views/*.sql"))])
    return [tables, *records, *macros, *views]


def create(database: duckdb.DuckDBPyConnection) -> None:
    for statements in schema():
        database.execute(statements)
    database.execute("INSERT INTO format VALUES (?)", [FORMAT])


def _fill(database: duckdb.DuckDBPyConnection, results: Path) -> None:
    def insert(table: str, rows: pl.DataFrame, **keys: str | int) -> None:
        if len(rows):
            database.register("new_rows", rows.with_columns(**{key: pl.lit(value) for key, value in keys.items()}))
            database.execute(f"INSERT INTO {table} BY NAME FROM new_rows")

    @cache  # runs and evaluation points share folders, and each is checked once
    def files_in(folder: str) -> list[Path]:
        return sorted(checked(results, folder).glob("*.parquet"))

    @cache
    def facts_in(file: str | None) -> list[str]:
        return read_fact_hashes(checked(results, file)) if file and (results / file).exists() else []

    for name, entries in stored_experiments(results).items():
        insert("experiments", pl.DataFrame(entries).with_row_index("place"), experiment=name)

    runs = {run.run_id: run for run in stored_runs(results)}
    for run in runs.values():
        insert("runs", pl.DataFrame([_run_row(run)]))
        for table, rows in _editing_rows(run).items():
            insert(table, pl.DataFrame(rows), run_id=run.run_id)
        for edits, folders in run.records.items():
            if not all((results / folder).exists() for folder in folders):
                continue  # some were deleted, and a figure from the rest would mislead
            insert("points", pl.DataFrame({"run_id": run.run_id, "edits": edits}))
            items = _items(runs.get(run.baseline_id, run), facts_in(run.facts)[:edits])
            insert("items", pl.DataFrame(items), run_id=run.run_id, edits=edits)
            for file in (file for folder in folders for file in files_in(folder)):
                found = _read(file)
                if "position" in found:
                    found = found.filter(pl.col("position") <= edits)
                if "fact_id" in found:
                    found = found.filter(~pl.col("position").is_in(run.replaced_by(edits)))
                insert(file.stem, found, run_id=run.run_id, edits=edits)

    for (run_id,) in database.execute("SELECT DISTINCT run_id FROM conversations").fetchall():
        if (facts := runs[run_id].facts) and (results / facts).exists():
            origins = pl.DataFrame({"origin": read_origins(checked(results, facts), runs[run_id].edits)})
            insert("origins", origins.with_row_index("position", offset=1), run_id=run_id)


def _items(baseline: Manifest, fact_hashes: list[str]) -> dict[str, str]:
    """Equal for runs on the same facts and probes, or held-out text. Where that is not known, for one baseline's."""
    texts = [file for file in baseline.inputs if file.startswith("corpora/")]
    return {
        "facts": address(fact_hashes or baseline.run_id, baseline.measures),
        "passages": address(texts or baseline.run_id),
    }


def _read(file: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(file, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise damaged(file.parent, first_line(error)) from error


def _editing_rows(run: Manifest) -> dict[str, list[dict[str, Any]]]:
    return {
        "rounds": [
            {key: value for key, value in each.items() if key != "immediate"} | {"details": json.dumps(each["details"])}
            for each in run.rounds
        ],
        "training": [
            {"step": row["step"], "name": name, "value": float(value)}
            for row in (run.training["curves"] if run.training else [])
            for name, value in row.items()
            if name != "step"
        ],
        "immediate": [row for each in run.rounds for row in each["immediate"]],
        "curves": [
            {"edits": edits, "name": name, "rank": rank, "value": value}
            for edits, curves in run.curves.items()
            for name, values in curves.items()
            for rank, value in enumerate(values, start=1)
        ],
    }


def _run_row(run: Manifest) -> dict[str, Any]:
    row = {key: getattr(run, key) for key in ("run_id", "baseline_id", "method", "dataset", "protocol", "edits")}
    row |= {"model": run.model.name, "model_hash": run.model.hash, "model_revision": run.model.revision}
    row["prompt_format"], row["system_prompt"] = run.model.asking
    if run.recipe:
        row |= {key: getattr(run.recipe, key) for key in ("settings", "seed", "batch_size", "precision")}
    if run.training:
        kept = ("training_facts", "validation_facts", "best_step", "seconds")
        row["training"] = {key: run.training[key] for key in kept} | {
            "left_out": run.left_out,
            "untrained": run.untrained,
        }
    row |= {"statistics": run.statistics} | run.measures | run.environment
    return {key: json.dumps(value) if isinstance(value, dict) else value for key, value in row.items()}
