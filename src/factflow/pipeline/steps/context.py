"""A job as its step sees it."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from factflow.common.progress import Progress
from factflow.storage.provenance import Checkpoint
from factflow.storage.store import checked, metadata

LIBRARIES = ("torch", "transformers", "tokenizers", "safetensors", "factflow")


@dataclass(frozen=True)
class JobContext:
    results: Path
    outputs: list[Path]  # drafts, which get their real names when the step has succeeded
    device: str
    progress: Progress
    checkpoint: Checkpoint | None
    unfinished: str  # where the job may keep its state, for another attempt to go on from

    @property
    def model(self) -> Checkpoint:
        assert self.checkpoint, "this step was planned without a model"
        return self.checkpoint

    @property
    def model_folder(self) -> Path:
        return self.input(self.model.folder) if self.model.is_artifact else Path(self.model.folder)

    def input(self, artifact: str) -> Path:
        return checked(self.results, artifact)

    def metadata(self, environment: dict[str, Any] | None = None, **more: Any) -> dict[str, str]:
        """What an output says of itself."""
        environment = (environment or {}) | {"versions": {name: version(name) for name in LIBRARIES}}
        return metadata(base_model=self.model.hash, environment=environment, **more)
