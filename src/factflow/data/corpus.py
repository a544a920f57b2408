"""Ordinary text, a piece at a time."""

from collections.abc import Iterator
from pathlib import Path

from factflow.common.errors import FactflowError, first_line
from factflow.data.files import opened

WIKIPEDIA = ("wikimedia/wikipedia", "20231101.en")
ARTICLE_CHARACTERS = 4000  # whole articles would spend a small sample on a dozen topics


def file_text(path: Path) -> Iterator[str]:
    with opened(path) as file:
        while piece := file.read(16384):
            yield piece


def wikipedia_text() -> Iterator[str]:
    """The opening of each article, streamed from the hub."""
    from datasets import load_dataset  # takes seconds to import

    try:
        for article in load_dataset(*WIKIPEDIA, split="train", streaming=True):
            yield article["text"][:ARTICLE_CHARACTERS] + "\n\n"
    except Exception as error:  # the hub, HTTP and Parquet libraries share no base class
        raise FactflowError(
            f"cannot stream {WIKIPEDIA[0]} from the Hugging Face hub: {first_line(error)}. Use a local text file, with "
            "`statistics: {corpus: FILE}`, or text sampled from the model, with `statistics: {corpus: self}`."
        ) from error
