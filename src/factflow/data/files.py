"""Text from a file, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from factflow.errors import FactflowError, first_line

MAX_CHARACTERS = 500_000_000  # of a file of facts; CounterFact has 45 million


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise FactflowError(
            f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet) or, if gzipped, name it .gz."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise FactflowError(f"cannot read {path}: {first_line(error)}. Replace the file with a whole copy.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise FactflowError(f"{path} has more than {MAX_CHARACTERS:,} characters. Split it.")
    return text
