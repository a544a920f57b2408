"""Reference texts for consistency, in the three files that ROME distributes (Meng et al., 2022)."""

import math
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import NonNegativeInt, TypeAdapter

from factflow.common.errors import FactflowError, first_line
from factflow.data.files import parse_json, read_text
from factflow.data.records import Record, convert_all
from factflow.storage.store import metadata

FILES = ("attribute_snippets.json", "tfidf_vocab.json", "idf.npy")
MAX_CHARACTERS = 2_000_000_000
TERM = re.compile(r"\w\w+")  # as scikit-learn splits text, with which ROME made the vocabulary
WEIGHTS = ""  # the topic under which the terms' inverse document frequencies are stored


class Sample(Record):
    text: str


class Snippets(Record):
    relation_id: str
    target_id: str
    samples: list[Sample]


def topic_of(relation_id: str, target_id: str) -> str:
    return f"{relation_id} {target_id}"


def prepare_references(snippets: Path, vocabulary: Path, idf: Path, output: Path) -> None:
    """One table of topics, terms and weights, from which an evaluation reads only the topics that it needs."""
    try:
        columns = TypeAdapter(dict[str, NonNegativeInt]).validate_python(parse_json(vocabulary, read_text(vocabulary)))
        frequencies = np.load(idf, allow_pickle=False)
        weights = {term: float(frequencies[column]) for term, column in columns.items()}
    except (ValueError, TypeError, LookupError, EOFError) as error:
        raise FactflowError(
            f"{vocabulary} must give each term its place in the list of numbers in {idf}: {first_line(error)}. "
            "Replace them with a pair that belongs together."
        ) from error

    records = parse_json(snippets, read_text(snippets, MAX_CHARACTERS))
    if not isinstance(records, list):
        raise FactflowError(f"{snippets} is not a list of records with relation_id, target_id and samples. Replace it.")
    texts: dict[str, list[str]] = defaultdict(list)
    for record in convert_all(snippets, records, Snippets, lambda _, record: record)[0]:
        texts[topic_of(record.relation_id, record.target_id)] += [sample.text for sample in record.samples]

    def rows(topic: str, vector: dict[str, float]) -> pl.DataFrame:
        columns = {"term": list(vector), "weight": list(vector.values())}
        return pl.DataFrame(columns, {"term": pl.String, "weight": pl.Float64}).with_columns(topic=pl.lit(topic))

    parts = [rows(WEIGHTS, weights)]  # in order, so that a reader can skip to its topic
    parts += [rows(topic, _vector(" ".join(texts[topic]), weights)) for topic in sorted(texts)]
    pl.concat(parts).write_parquet(output, metadata=metadata())


class References:
    """Called with a topic and a text, gives the TF-IDF cosine of the text with the topic's texts joined."""

    def __init__(self, path: Path) -> None:
        self.table = pl.scan_parquet(path, glob=False)
        self.weights = self._stored(WEIGHTS)

    def __call__(self, topic: str, text: str) -> float | None:
        if not (reference := self._stored(topic)):
            return None
        return math.fsum(value * reference.get(term, 0) for term, value in _vector(text, self.weights).items())

    def _stored(self, topic: str) -> dict[str, float]:
        return dict(self.table.filter(topic=topic).select("term", "weight").collect().iter_rows())


def _vector(text: str, weights: dict[str, float]) -> dict[str, float]:
    """Of length 1, or empty if no term is known."""
    counts = Counter(TERM.findall(text.lower()))
    vector = {term: count * weights[term] for term, count in counts.items() if weights.get(term)}
    length = math.hypot(*vector.values())
    return {term: value / length for term, value in vector.items()}
