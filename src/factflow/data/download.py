"""Data sets by name or URL, downloaded once into the user's cache folder."""

import os
import sys
from pathlib import Path

import pooch

from factflow.common.errors import FactflowError, first_line, say

HOME = "https://memit.baulab.info/data/dsets"
FILES = {"counterfact": "multi_counterfact.json", "zsre": "zsre_mend_eval.json"}


def url_of(name: str) -> str:
    return f"{os.environ.get('FACTFLOW_DATA_URL', HOME).rstrip('/')}/{FILES[name]}"


def place_of(url: str) -> Path:
    return Path(pooch.os_cache("factflow"), pooch.utils.unique_file_name(url))


def download(url: str) -> Path:
    def announced(url: str, file: str, downloads: pooch.Pooch | None) -> None:
        say(f"Downloading {url}", aside=True)
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty())(url, file, downloads)

    pooch.get_logger().setLevel("ERROR")  # its advice on checksums is for programmers
    try:
        return Path(pooch.retrieve(url, known_hash=None, path=place_of(url).parent, downloader=announced))
    except (OSError, ValueError) as error:
        raise FactflowError(
            f"cannot download {url}: {first_line(error)}. Fetch it another way, and give the data set its path."
        ) from error
