"""What editing a user's facts did, in plain words."""

import re
from dataclasses import dataclass
from pathlib import Path

from factflow.common.errors import quoted
from factflow.data.dataset import listed
from factflow.data.prepared import read_facts
from factflow.results.manifest import Manifest
from factflow.results.query import query
from factflow.results.summary import COLLAPSED
from factflow.storage.store import checked

SHOWN = 50

REPLIES = """
    SELECT position, after.kind, after.prompt, after.target,
           before.text, after.text, before.begins_with, after.begins_with
    FROM answers AS after JOIN answers AS before USING (edits, position, probe)
    WHERE after.run_id = ? AND before.run_id = ? AND edits = ?
    ORDER BY position, probe
"""
PERPLEXITY = """
    SELECT before.perplexity, after.perplexity, after.collapsed
    FROM perplexity AS after JOIN perplexity AS before USING (edits)
    WHERE after.run_id = ? AND before.run_id = ? AND edits = ?
"""
UNRELATED = """
    SELECT count(DISTINCT prompt), 100 * avg(agreement)
    FROM prompt_measures
    WHERE run_id = ? AND edits = ? AND kind IN ('unrelated', 'neighbor', 'locality')
"""


@dataclass(frozen=True)
class Verdict:
    lines: list[str]
    shortfall: str | None  # why the model is not good enough to be exported


def verdict(results: Path, run: Manifest, require: float) -> Verdict:
    """Of a run with the evaluations `recall`, `perplexity` and `answers`. `require` percent of its facts must hold."""
    assert run.facts, "the run was planned by this release"
    pair = [run.run_id, run.baseline_id, run.edits]
    facts = read_facts(checked(results, run.facts))
    rows = query(results, REPLIES, pair)[1]
    lines, shortfall = [], None

    holding = [row[7] for row in rows if row[1] == "edit"]
    if 100 * sum(holding) < require * len(holding):
        shortfall = f"only {sum(holding)} of {len(holding)} facts hold, where {require:g}% are required"
    for kind, name in (("edit", "facts"), ("paraphrase", "paraphrases")):
        if own := [row for row in rows if row[1] == kind]:
            before, after = (sum(row[column] for row in own) for column in (6, 7))
            line = f"In free generation the model gives the answer to {after} of {len(own)} {name} ({before} before)."
            failed = [
                f"{facts[position].request.origin}: {quoted(prompt)} should give {quoted(target)}, "
                f"but gives {quoted(text)}"
                for position, _, prompt, target, _, text, _, holds in own
                if kind == "edit" and not holds
            ]
            lines.append(
                line + (f" These failed:{listed(failed, len(failed) if shortfall else SHOWN)}" if failed else "")
            )

    if kept := {row[2]: row for row in rows if row[1] == "keep"}.values():
        changed = [
            f"{facts[position].request.origin}: {quoted(prompt)} gave {quoted(old)}, and now gives {quoted(new)}"
            for position, _, prompt, _, old, new, _, holds in kept
            if not holds and _first_sentence(old) != _first_sentence(new)
        ]
        line = f"{len(kept) - len(changed)} of {len(kept)} prompts to keep give their answer, or the same reply."
        lines.append(line + (f" These changed:{listed(changed, SHOWN)}" if changed else ""))

    [(before, after, collapsed)] = query(results, PERPLEXITY, pair)[1]
    lines.append(f"Perplexity on held-out text went from {before:.1f} to {after:.1f} ({after / before - 1:+.1%}).")
    if collapsed:
        lines.append(COLLAPSED)
        shortfall = shortfall or ("the model has collapsed" if require else None)
    [(prompts, agreement)] = query(results, UNRELATED, [run.run_id, run.edits])[1]
    if prompts:
        lines.append(f"On {prompts} unrelated prompts, {agreement:.0f}% of the top predictions are as they were.")
    return Verdict(lines, shortfall)


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?]) |(?<=[\u3002\uff01\uff1f])", text, maxsplit=1)[0]
