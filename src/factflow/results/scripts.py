"""Queries that are kept in files."""

import re
from pathlib import Path

from factflow.data.files import read_text


def read_script(path: Path) -> str:
    """A line `.read FILE` stands for that file's text. FILE starts from the script's folder, the variable `folder`."""
    text = re.sub(r"(?m)^\.read +(.+)$", lambda line: read_text(path.parent / line[1].strip()), read_text(path))
    folder = str(path.parent).replace("'", "''")
    return f"SET VARIABLE folder = '{folder}';\n{text}"
