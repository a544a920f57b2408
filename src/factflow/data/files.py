"""Text or JSON from a file, gzipped or not, and the limits on its size."""

import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from factflow.common.errors import FactflowError, first_line, quoted

# Of a file of facts. CounterFact has 45 million bytes, 21,000 facts and a million values.
MAX_BYTES = 200_000_000
MAX_FACTS = 1_000_000
MAX_VALUES = 10_000_000  # cells or JSON values, empty ones too
# What spreadsheets save in, on Windows in each region and on a Mac. With rarer ones allowed, short tables are misread.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "mac_roman", "cp874", "cp932", "cp949", "gb18030"),
    *("big5hkscs", *(f"cp{page}" for page in range(1250, 1259))),
)


@contextmanager
def opened(path: Path, mode: str = "rt") -> Iterator[IO[Any]]:
    """Text is UTF-8."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, encoding="utf-8-sig" if mode == "rt" else None) as file:
            yield file
    except UnicodeDecodeError as error:
        raise FactflowError(f"{path} is not UTF-8 text. Save it as UTF-8 or, if gzipped, name it .gz.") from error
    except PermissionError as error:
        raise FactflowError(f"you may not read {path}. Ask its owner for access.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise FactflowError(f"cannot read {path}: {first_line(error)}. Replace the file with a whole copy.") from error


def check_size(path: Path, found: int, most: int, unit: str) -> None:
    if found > most:
        raise FactflowError(f"{path} holds more than {most:,} {unit}. Split it.")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    with opened(path) as file:
        text = file.read(limit + 1)
    check_size(path, len(text), limit, "characters")
    return text


def read_saved_text(path: Path) -> tuple[str, list[str]]:
    """In whatever encoding a spreadsheet gave it. Where that has to be inferred, a notice shows the outcome."""
    import chardet  # slow to import, and needed only for a new file

    with opened(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    check_size(path, len(content), MAX_BYTES, "bytes")
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS, no_match_encoding=None)
    encoding, remedy = found["encoding"] or "UTF-8", "as UTF-8 ('CSV UTF-8' in a spreadsheet)"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FactflowError(
            f"{path}, line {line} is not {encoding} text. Save the file {remedy} or, if gzipped, name it .gz."
        ) from error
    if encoding.lower().startswith("utf") or text.isascii():
        return text, []
    if len(text) == len(content) and (line := _line_in_utf_8(content)):
        raise FactflowError(f"{path} is {encoding} text, but its line {line} is UTF-8. Save all of it {remedy}.")
    words = dict.fromkeys(quoted(word[0]) for word in islice(re.finditer(r"\w{0,12}[^\0-\x7f]\w{0,12}", text), 8))
    return text, [f"It is read as {encoding}, which gives {', '.join(words)}. If that is wrong, save it {remedy}."]


def _line_in_utf_8(content: bytes) -> int | None:
    """As where two files were joined. No one encoding reads both parts."""
    lines = enumerate(io.BytesIO(content), start=1)
    return next((n for n, line in lines if not line.isascii() and "\ufffd" not in line.decode(errors="replace")), None)


def check_values(path: Path, text: str, marks: str) -> None:
    """By the `marks` that open or part them, since parsing too many would take minutes and gigabytes."""
    check_size(path, sum(map(text.count, marks)), MAX_VALUES, "values")


def json_decoder() -> json.JSONDecoder:
    """For facts. Numbers stay text, or 1.50 would become 1.5."""

    def record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"a record has the key {quoted(key)} twice")
        return found

    return json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=record)


def parse_json(path: Path, text: str, decoder: json.JSONDecoder | None = None) -> Any:
    try:
        return (decoder or json.JSONDecoder()).decode(text)
    except (ValueError, RecursionError) as error:
        raise FactflowError(f"{path} is not valid JSON: {first_line(error)}. Mend or replace the file.") from error


def json_lines(path: Path, text: str) -> dict[str, Any]:
    """The records by their lines. A ValueError stands for one that cannot be read."""
    check_values(path, text, "\r\n,[{")
    lines = {f"line {number}": line for number, line in islice(_filled_lines(text), MAX_FACTS + 1)}
    check_size(path, len(lines), MAX_FACTS, "records")
    decoder = json_decoder()

    def parsed(line: str) -> Any:
        try:
            return decoder.decode(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", first_line(error))
            return ValueError(f"it is not valid JSON ({cause}). Put one whole record on each line")

    return {origin: parsed(line) for origin, line in lines.items()}


def whole_records(path: Path, lines: dict[str, Any]) -> list[Any]:
    """Refuses the first line that could not be read."""
    for origin, record in lines.items():
        if isinstance(record, ValueError):
            raise FactflowError(f"{path}, {origin}: {record}.")
    return list(lines.values())


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(re.split("\r\n?|\n", text), start=1) if line.strip())


def ending_of(path: Path) -> str:
    """The ending that says how to read the file, such as .csv for facts.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
