"""A stored run as a model in memory."""

from dataclasses import dataclass
from pathlib import Path

from factflow.common.errors import FactflowError
from factflow.data.prepared import read_targets
from factflow.models.base import Model
from factflow.models.loading import load_model
from factflow.pipeline.code import Code
from factflow.pipeline.planning.sources import Sources
from factflow.pipeline.steps.editing import new_editor, replay
from factflow.results.lookup import segments_at
from factflow.results.manifest import Manifest
from factflow.storage.store import checked


@dataclass(frozen=True)
class StoredRun:
    """A run's base model, ready to take the edits up to a point."""

    results: Path
    run: Manifest
    segments: list[str]
    model: Model

    @classmethod
    def of(cls, results: Path, run: Manifest, at: int | None, base: str | Path | None, device: str) -> "StoredRun":
        segments = segments_at(run, at)
        checkpoint = Sources(results, Code(), read_only=True).base_of(run.model, str(base) if base else None)
        return cls(results, run, segments, load_model(checkpoint.folder, device, None, *checkpoint.asking))

    def targets(self) -> list[str]:
        """The answers that the run writes, if its facts are still stored."""
        if not self.run.facts or not (self.results / self.run.facts).exists():
            return []
        return read_targets(checked(self.results, self.run.facts), self.run.edits)

    def apply(self) -> None:
        if self.run.recipe:
            replay(self.results, new_editor(self.results, self.run.recipe, self.model), self.segments, self.run.model)


def weights_only(model: Model, editor: str) -> None:
    if model.router:
        raise FactflowError(
            f"{editor} keeps its edits beside the weights, so it gives no ordinary model. Query a run of it with "
            "`factflow ask`, or choose an editor that changes weights, such as tutor."
        )
