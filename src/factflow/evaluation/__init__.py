"""From a model to per-item records.

An evaluation is a module that catalogue.py lists. It has `READS`, the names of its inputs; `KINDS`, those of the models
that it can measure; `TABLES`, the SQL columns of each table that it fills, after `run_id` and `edits`; and
`evaluate(model, progress, **inputs)`, which returns their rows. One that reads `facts` measures each fact; any other
measures the whole model. Facts are keyed by their position in the order of editing, from 1.
"""

from typing import Any

Tables = dict[str, list[dict[str, Any]]]  # rows, by the name of their table
