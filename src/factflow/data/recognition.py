"""Tell a benchmark's file from a user's table, by its first record."""

from pathlib import Path
from typing import Any

from factflow.common.errors import FactflowError
from factflow.data.benchmarks.catalogue import BENCHMARKS
from factflow.data.tables.columns import EVERYDAY, is_header, letters

TABLE = "table"


def format_of_records(path: Path, ending: str, first: Any) -> str:
    """A benchmark's name, or `TABLE`."""
    match first:
        case {"target": _} | {"target_new": dict()} | {"locality": list()} if ending == ".json":
            return TABLE  # ours, MEMIT's requests or QAEdit
        case dict() if ending == ".jsonl" and is_header([key for key in first if letters(key) not in EVERYDAY]):
            return TABLE
        case {"requested_rewrite": list()}:
            raise _not_read(path, "MQuAKE", "each edit's prompt, subject and new target")
        case {"text": _, "labels": _, "concept": _}:
            raise _not_read(path, "KnowEdit's WikiBio", "text as prompt, labels as target and concept as subject")
        case dict():
            found = (name for name, each in BENCHMARKS.items() if ending == each.ENDING and each.recognises(first))
            return next(found, TABLE)
    return TABLE


def _not_read(path: Path, name: str, columns: str) -> FactflowError:
    return FactflowError(
        f"{path} is in the format of {name}, which factflow does not read yet. To edit its facts, write a table with "
        f"{columns}."
    )
