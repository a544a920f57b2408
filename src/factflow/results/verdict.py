"""What editing a user's facts did, in plain words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factflow.common.errors import quoted
from factflow.data.dataset import listed
from factflow.results.manifest import Manifest
from factflow.results.query import query
from factflow.results.summary import COLLAPSED

SHOWN = 5  # of each kind of trouble. The report has them all
FAILED_ROWS_SHOWN = 50
REPLY_CHARACTERS = 120


@dataclass(frozen=True)
class Verdict:
    lines: list[str]
    shortfall: str | None  # why the model is not good enough to be exported


def verdict(results: Path, run: Manifest, require: float) -> Verdict:
    """Of a run with the evaluations `conversation` and `perplexity`. `require` percent of its facts must hold."""

    def rows(columns: str, view: str, rest: str = "") -> list[tuple[Any, ...]]:
        sql = f"SELECT {columns} FROM {view} WHERE run_id = ? AND edits = ? {rest}"
        return query(results, sql, [run.run_id, run.edits])[1]

    lines, shortfall = [sentence for (sentence,) in rows("sentence", "verdicts", "ORDER BY place")], None
    [(holding, facts)] = rows("count_if(holds), count(*)", "replies", "AND kind = 'typed'")
    if 100 * holding < require * facts:
        shortfall = f"only {holding} of {facts} facts hold, where {require:g}% are required"
    if rows("1", "perplexity", "AND collapsed"):
        lines.append(COLLAPSED)
        shortfall = shortfall or ("the model has collapsed" if require else None)

    def failed(kinds: str) -> list[str]:
        """The first failure of each row."""
        first = f"AND {kinds} QUALIFY probe = min(probe) OVER (PARTITION BY position) ORDER BY position"
        return [
            f"{origin}: {quoted(prompt)} should give {_short(target)}, but gives {_short(text)}. {advice}"
            for origin, prompt, target, text, advice in rows("origin, prompt, target, text, advice", "failures", first)
        ]

    leaked = [
        f"{origin}: {quoted(prompt)} gives {_short(text)}, the answer of {source}"
        for origin, prompt, text, source in rows("origin, prompt, after, answer_of", "leaked_replies", "ORDER BY rank")
    ]
    changed = [
        f"{origin or 'everyday'}: {quoted(prompt)} gave {_short(before)}, and now gives {_short(after)}"
        for origin, prompt, before, after in rows(
            "origin, prompt, before, after", "changes", "ORDER BY position, prompt"
        )
    ]
    troubles = [
        ("These rows failed:", failed("kind = 'typed'"), facts if shortfall else FAILED_ROWS_SHOWN),
        ("These rows failed when asked otherwise:", failed("kind <> 'typed'"), SHOWN),
        ("The worst leaks. Add a similar prompt to the column protect_prompt:", leaked, SHOWN),
        ("These replies changed:", changed, SHOWN),
    ]
    return Verdict(lines + [f"\n{title}{listed(found, most)}" for title, found, most in troubles if found], shortfall)


def _short(text: str) -> str:
    return quoted(text if len(text) <= REPLY_CHARACTERS else text[:REPLY_CHARACTERS] + "...")
