"""What the results folder knows of runs and experiments, whatever config made them."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from factflow.job import Checkpoint, Recipe
from factflow.store import FORMAT, address, read_header, write_json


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
    # Known once the run has finished:
    rounds: list[dict[str, Any]] = field(default_factory=list)
    curves: dict[int, dict[str, list[float]]] = field(default_factory=dict)  # of the editor's state, by edits
    environment: dict[str, Any] = field(default_factory=dict)
    format: int = FORMAT

    def artifacts(self) -> list[str]:
        return list(
            dict.fromkeys(name for names in [*self.segments.values(), *self.records.values()] for name in names)
        )


@dataclass(frozen=True)
class Entry:
    """A run under the names that an experiment gives it."""

    model: str
    dataset: str
    editor: str
    seed: int
    run_id: str


def store_run(results: Path, run: Manifest) -> None:
    """Write the manifest, if the run has finished."""
    if not all((results / artifact).exists() for artifact in run.artifacts()):
        return
    by_name = {artifact: read_header(results / artifact) for artifact in run.artifacts()}
    headers = by_name.values()
    rounds = {
        each["edits"]: each for header in headers for each in header.get("rounds", []) if each["edits"] <= run.edits
    }
    environments = [header["environment"] for header in headers if "rounds" in header or run.recipe is None]
    finished = replace(
        run,
        rounds=[rounds[edits] for edits in sorted(rounds)],
        curves={edits: by_name[chain[-1]]["curves"] for edits, chain in run.segments.items()},
        environment=environments[-1] if environments else {},
    )
    write_json(results / "runs" / f"{run.run_id}.json", asdict(finished))


def stored_run_ids(results: Path) -> set[str]:
    return {path.stem for path in (results / "runs").glob("*.json")}


def stored_runs(results: Path) -> list[Manifest]:
    reader = TypeAdapter(Manifest)
    return [reader.validate_python(read_header(path)) for path in sorted((results / "runs").glob("*.json"))]


def store_experiment(results: Path, name: str, entries: list[Entry]) -> None:
    """Replaces any earlier definition. The name is a user's text, so the file is named by its hash."""
    content = {"format": FORMAT, "name": name, "entries": list(map(asdict, entries))}
    write_json(results / "experiments" / f"{address(name)}.json", content)


def stored_experiments(results: Path) -> dict[str, list[Entry]]:
    contents = [read_header(path) for path in sorted((results / "experiments").glob("*.json"))]
    return {content["name"]: [Entry(**entry) for entry in content["entries"]] for content in contents}
