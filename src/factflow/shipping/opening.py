"""Use a stored run: as a model, or by asking it."""

from dataclasses import dataclass
from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.data.prepared import read_facts
from factflow.errors import FactflowError
from factflow.evaluation.answers import lines_for, replies
from factflow.models.base import Model
from factflow.models.loading import load_model, release
from factflow.plan.code import Code
from factflow.plan.config import results_folder
from factflow.plan.sources import Sources
from factflow.results.lookup import find_run, runs_called, segments_at
from factflow.results.manifest import Manifest, stored_run_ids
from factflow.shipping.destination import record_in
from factflow.steps.editing import new_editor, replay
from factflow.store import checked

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
        checkpoint = Sources(results, Code(), read_only=True).base_of(run.model, str(base) if base else None)
        return cls(results, run, segments, load_model(checkpoint.folder, device, None, checkpoint.prompt_format))

    def targets(self) -> list[str]:
        """The answers that the run writes, if its facts are still stored."""
        if not self.run.facts or not (self.results / self.run.facts).exists():
            return []
        facts = read_facts(checked(self.results, self.run.facts), end=self.run.edits)
        return [fact.request.target for fact in facts.values()]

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
    run: str | Path,
    at: int | None = None,
    *,
    results: str | Path | None = None,
    base: str | Path | None = None,
    device: str = "auto",
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """The edited model and its tokenizer.

    `run` is a label, an id, a prefix of one or an export's folder, and `at` an evaluation point.
    """
    opened = _open(run, at, results, base, device)
    opened.apply()
    weights_only(opened.model, opened.run.method)
    return release(opened.model.network), opened.model.tokens.tokenizer


def ask(
    run: str | Path,
    prompt: str,
    at: int | None = None,
    *,
    results: str | Path | None = None,
    base: str | Path | None = None,
    device: str = "auto",
    tokens: int = REPLY_TOKENS,
) -> tuple[str, str]:
    """The greedy reply before the edits and after them, in the format that they were made in.

    It is the first line, or as many as the run's longest target has.
    """
    if not prompt.strip():
        raise FactflowError("the prompt is empty. Give some text to continue, or a question.")
    opened = _open(run, at, results, base, device)
    model = opened.model
    if (length := len(model.tokens.prompt(prompt))) > model.shape.context:
        raise FactflowError(f"the prompt has {length} tokens, and the model reads {model.shape.context}. Shorten it.")
    lines = lines_for(opened.targets())
    [before] = replies(model, [prompt], [tokens], [lines])
    opened.apply()
    [after] = replies(model, [prompt], [tokens], [lines])
    return before, after


def _open(name: str | Path, at: int | None, results: str | Path | None, base: str | Path | None, device: str) -> Opened:
    folder = results_folder({}, results)
    record = record_in(Path(name).expanduser())
    is_path = isinstance(name, Path) or "/" in name
    if not record or (not is_path and len(runs_called(folder, str(name))) == 1):
        return Opened.of(folder, find_run(folder, str(name)), at, base, device)
    if record["run_id"] not in stored_run_ids(folder):
        raise FactflowError(
            f"{name} is an export of run {record['run_id']}, which is not in {folder}. "
            "Name its results folder with --results, or open the export with transformers."
        )
    return Opened.of(folder, find_run(folder, record["run_id"]), record["edits"] if at is None else at, base, device)
