"""What the results folder knows of runs and experiments, whatever config made them."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from factflow.storage.provenance import Checkpoint, Recipe
from factflow.storage.store import FORMAT, address, check_readable, checked, discard, publishing, read_header


@dataclass(frozen=True)
class Manifest:
    """A run's settings and files."""

    run_id: str
    baseline_id: str  # the unedited model's run on the same facts
    model: Checkpoint
    dataset: str  # the file or URL
    measures: dict[str, str]
    method: str
    recipe: Recipe | None
    protocol: str | None
    statistics: dict[str, Any] | None
    edits: int
    segments: dict[int, list[str]]  # edits -> the saves that, replayed in order, give the model at that point
    records: dict[int, list[str]]  # evaluation point -> folders of records; those of later facts do not count there
    facts: str | None = None  # the prepared file. The first folders of format 1 do not name it
    replaced: dict[int, int] = field(default_factory=dict)  # a fact's position -> that of the one that replaces it
    inputs: list[str] = field(default_factory=list)  # statistics and texts, with all that they were made from
    trained: str | None = None  # the editor's network, or for the unedited run the model, if it was trained here
    left_out: int = 0  # training facts that overlap those under test
    # Known once the run has finished:
    training: dict[str, Any] | None = None  # the history of `trained`
    rounds: list[dict[str, Any]] = field(default_factory=list)
    curves: dict[int, dict[str, list[float]]] = field(default_factory=dict)  # of the editor's state, by edits
    environment: dict[str, Any] = field(default_factory=dict)
    format: int = FORMAT

    def artifacts(self) -> list[str]:
        groups = [filter(None, [self.trained]), *self.segments.values(), *self.records.values()]
        return list(dict.fromkeys(name for names in groups for name in names))

    def files(self) -> set[str]:
        """All that it takes to use the run, or to go on with it."""
        supplies = self.recipe.statistics if self.recipe else []
        return {*self.artifacts(), *supplies, *self.inputs, *filter(None, [self.facts])}

    @property
    def untrained(self) -> bool:
        """Whether no step of training did better than the state that it began with, which is therefore used."""
        return self.training is not None and self.training["best_step"] == 0

    def replaced_by(self, edits: int) -> list[int]:
        """The positions of the facts that no longer count after so many edits."""
        return [old for old, new in self.replaced.items() if new <= edits]


@dataclass(frozen=True)
class Entry:
    """A run under the names that an experiment gives it."""

    model: str
    dataset: str
    editor: str
    seed: int
    run_id: str

    @property
    def names(self) -> tuple[str, str, str, int]:
        return self.model, self.dataset, self.editor, self.seed


def store_run(results: Path, run: Manifest) -> None:
    """Write the manifest, if the run has finished."""
    if not all((results / artifact).exists() for artifact in run.artifacts()):
        return
    by_name = {artifact: read_header(checked(results, artifact)) for artifact in run.artifacts()}
    headers = by_name.values()
    rounds = {
        each["edits"]: each for header in headers for each in header.get("rounds", []) if each["edits"] <= run.edits
    }
    environments = [header["environment"] for header in headers if "rounds" in header or run.recipe is None]
    finished = replace(
        run,
        training=by_name[run.trained]["training"] if run.trained else None,
        rounds=[rounds[edits] for edits in sorted(rounds)],
        curves={edits: by_name[chain[-1]]["curves"] for edits, chain in run.segments.items()},
        environment=environments[-1] if environments else {},
    )
    _store(results, manifest_file(run.run_id), asdict(finished))


def stored_run_ids(results: Path) -> set[str]:
    return {path.stem for path in (results / "runs").glob("*.json")}


def stored_runs(results: Path) -> list[Manifest]:
    reader = TypeAdapter(Manifest)
    return list(map(reader.validate_python, _stored(results, "runs")))


def store_experiment(results: Path, name: str, entries: list[Entry]) -> None:
    """Replaces any earlier definition. With no entries, the experiment is gone."""
    if entries:
        _store(results, experiment_file(name), {"format": FORMAT, "name": name, "entries": list(map(asdict, entries))})
    else:
        discard(results, experiment_file(name))


def stored_experiments(results: Path) -> dict[str, list[Entry]]:
    return {each["name"]: [Entry(**entry) for entry in each["entries"]] for each in _stored(results, "experiments")}


def manifest_file(run_id: str) -> str:
    return f"runs/{run_id}.json"


def experiment_file(name: str) -> str:
    """The name is a user's text, so the file is named by its hash."""
    return f"experiments/{address(name)}.json"


def _store(results: Path, file: str, content: dict[str, Any]) -> None:
    with publishing(results, file) as draft:
        draft.write_text(json.dumps(content, indent=1))


def _stored(results: Path, folder: str) -> list[dict[str, Any]]:
    check_readable(results, results / folder)
    names = sorted(path.name for path in (results / folder).glob("*.json"))
    return [read_header(checked(results, f"{folder}/{name}")) for name in names]
