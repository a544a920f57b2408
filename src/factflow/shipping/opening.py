"""Use a stored run: as a model, or by asking it."""

from dataclasses import dataclass
from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.errors import FactflowError
from factflow.evaluation.answers import replies
from factflow.models.base import Model
from factflow.models.loading import load_model, release
from factflow.plan.code import Code
from factflow.plan.config import results_folder
from factflow.plan.sources import Sources
from factflow.results.lookup import find_run, segments_at
from factflow.results.manifest import Manifest
from factflow.steps.editing import new_editor, replay

REPLY_TOKENS = 32


@dataclass(frozen=True)
class Opened:
    """A run's base model, ready to take the edits up to a point."""

    results: Path
    run: Manifest
    segments: list[str]
    model: Model

    @classmethod
    def of(cls, results: Path, run: Manifest, at: int | None, base: str | Path | None, device: str) -> "Opened":
        segments = segments_at(run, at)
        checkpoint = Sources(results, Code()).base_of(run.model, str(base) if base else None)
        return cls(results, run, segments, load_model(checkpoint.folder, device, None, checkpoint.prompt_format))

    def apply(self) -> None:
        if self.run.recipe:
            replay(self.results, new_editor(self.results, self.run.recipe, self.model), self.segments, self.run.model)


def weights_only(model: Model, editor: str) -> None:
    if model.router:
        raise FactflowError(
            f"{editor} keeps its edits beside the weights, so it gives no ordinary model. Query a run of it with "
            "`factflow ask`, or choose an editor that changes weights, such as holdfast."
        )


def load(
    run: str,
    at: int | None = None,
    *,
    results: str | Path | None = None,
    base: str | Path | None = None,
    device: str = "auto",
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """The edited model and its tokenizer. `run` is a label, an id or a prefix of one, and `at` an evaluation point."""
    opened = _open(run, at, results, base, device)
    opened.apply()
    weights_only(opened.model, opened.run.method)
    return release(opened.model.network), opened.model.tokens.tokenizer


def ask(
    run: str,
    prompt: str,
    at: int | None = None,
    *,
    results: str | Path | None = None,
    base: str | Path | None = None,
    device: str = "auto",
    tokens: int = REPLY_TOKENS,
) -> tuple[str, str]:
    """The first line of the greedy reply before the edits and after them, in the format that they were made in."""
    if not prompt.strip():
        raise FactflowError("the prompt is empty. Give some text to continue, or a question.")
    opened = _open(run, at, results, base, device)
    model = opened.model
    if (length := len(model.tokens.prompt(prompt))) > model.shape.context:
        raise FactflowError(f"the prompt has {length} tokens, and the model reads {model.shape.context}. Shorten it.")
    [before] = replies(model, [prompt], [tokens])
    opened.apply()
    [after] = replies(model, [prompt], [tokens])
    return before, after


def _open(run: str, at: int | None, results: str | Path | None, base: str | Path | None, device: str) -> Opened:
    folder = results_folder({}, results)
    return Opened.of(folder, find_run(folder, run), at, base, device)
