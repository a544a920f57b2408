"""A job as its step sees it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from factflow.common.errors import FactflowError
from factflow.common.progress import Progress
from factflow.pipeline.job import Job, signature
from factflow.storage.provenance import Checkpoint
from factflow.storage.store import UNFINISHED, checked, metadata, publishing

LIBRARIES = ("torch", "transformers", "tokenizers", "safetensors", "factflow")


@dataclass(frozen=True)
class JobContext:
    planned: Job
    results: Path
    progress: Progress

    @property
    def device(self) -> str:
        return self.planned.device

    @property
    def model(self) -> Checkpoint:
        assert self.planned.model, "this step was planned without a model"
        return self.planned.model

    @property
    def model_folder(self) -> Path:
        return self.input(self.model.folder) if self.model.is_artifact else Path(self.model.folder)

    @property
    def unfinished(self) -> str:
        """Where the job may keep its state, for another attempt to go on from."""
        return f"{UNFINISHED}/{self.planned.name}.safetensors"

    def input(self, artifact: str) -> Path:
        return checked(self.results, artifact)

    @contextmanager
    def output(self, number: int = 0) -> Iterator[Path]:
        """A draft, which gets its real name when the block has succeeded."""
        with publishing(self.results, self.planned.outputs[number]) as draft:
            yield draft
            self.check_sources()

    def check_sources(self) -> None:
        for path, planned in self.planned.sources.items():
            if not Path(path).exists() or signature(path) != planned:
                raise FactflowError(f"{path} has changed since the run started. Run again.")

    def metadata(self, environment: dict[str, Any] | None = None, **more: Any) -> dict[str, str]:
        """What an output says of itself."""
        environment = (environment or {}) | {"versions": {name: version(name) for name in LIBRARIES}}
        return metadata(base_model=self.model.hash, environment=environment, **more)
