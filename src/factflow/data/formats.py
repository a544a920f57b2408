"""Choose the reader for a file of facts."""

from collections.abc import Callable
from pathlib import Path

from factflow.data.benchmarks import read_benchmark
from factflow.data.dataset import Dataset, Selection
from factflow.data.table import read_table
from factflow.errors import FactflowError

READERS: dict[str, Callable[[Path, Selection], Dataset]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
    ".json": read_benchmark,
}


def read_dataset(path: Path, selection: Selection) -> Dataset:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in READERS:
        raise FactflowError(f"{path} does not end in {', '.join(READERS)}, with or without .gz. Save it as CSV.")
    dataset = READERS[suffix](path, selection)
    if not dataset.facts:
        remedy = f" after the first {selection.skip:,}. Lower skip." if selection.skip else ". Add some."
        raise FactflowError(f"{path} holds no facts{remedy}")
    return dataset
