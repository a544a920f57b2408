"""What the plan tells a step. Artifacts are named by their paths inside the results folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Inputs = dict[str, list[str]]  # what evaluations read besides the facts: by its name, the artifacts that hold it


def signature(path: str | Path) -> list[int]:
    """Changes whenever the file does. Unlike the modification time, the change time cannot be set back."""
    status = Path(path).stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: str
    hash: str  # of weights, config and tokenizer
    revision: str | None  # the hub's commit
    prompt_format: str = "plain"  # or `chat`: how facts are put to it, in editing and evaluation alike
    is_artifact: bool = False  # whether a job made it. `folder` is then its name in the results folder

    @property
    def identity(self) -> tuple[str, str]:
        return self.hash, self.prompt_format

    def artifacts(self) -> list[str]:
        return [self.folder] if self.is_artifact else []


@dataclass(frozen=True)
class Recipe:
    """With the base model and the facts, this decides the edited weights."""

    editor: str  # module:class
    settings: dict[str, Any]
    statistics: list[str]  # the artifact for each of the settings' needs, in their order
    seed: int
    batch_size: int
    precision: str


@dataclass(frozen=True)
class Resources:
    threads: int = 1
    mem_mb: int = 2000
    gpu: int = 0
    downloads: bool = False  # such a job stays off a cluster's compute nodes, which may have no network


@dataclass(frozen=True)
class Job:
    step: str  # a module of factflow.steps
    title: str
    outputs: list[str]
    inputs: list[str]
    arguments: dict[str, Any]
    code: dict[str, str]  # module -> the hash that it had when the outputs were named
    sources: dict[str, list[int]] = field(default_factory=dict)  # users' files -> their signatures then
    model: Checkpoint | None = None
    held_bytes: int = 0  # about what the step holds beside the model and its batches
    resources: Resources = Resources()

    @property
    def name(self) -> str:
        return Path(self.outputs[0]).stem
