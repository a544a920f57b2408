"""What an edited model was made from."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: str
    hash: str  # of weights, config and tokenizer
    revision: str | None  # the hub's commit
    prompt_format: str = "plain"  # or `chat`: how facts are put to it, in editing and evaluation alike
    is_artifact: bool = False  # whether a job made it. `folder` is then its name in the results folder
    system_prompt: str | None = None  # of a chat. None leaves it to the template

    @property
    def asking(self) -> tuple[str, str | None]:
        return self.prompt_format, self.system_prompt

    @property
    def identity(self) -> tuple[str, ...]:
        return self.hash, *filter(None, self.asking)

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
