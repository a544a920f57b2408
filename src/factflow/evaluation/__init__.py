"""From a model to per-item records.

An evaluation is a module with `READS`, the names of its inputs, and `evaluate(model, progress, **inputs)`,
which returns rows by table name. One that reads `facts` measures each fact; any other measures the whole model.
"""
