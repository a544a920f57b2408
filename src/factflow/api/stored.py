"""`factflow.load` and `factflow.ask`: use a stored run."""

from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.common.errors import FactflowError
from factflow.evaluation.answers import lines_for, replies
from factflow.export.destination import record_in
from factflow.export.stored_run import StoredRun, weights_only
from factflow.models.kernels import release
from factflow.pipeline.config import results_folder
from factflow.results.lookup import find_run, runs_called
from factflow.results.manifest import stored_run_ids

REPLY_TOKENS = 32


def load(
    run: str | Path,
    at: int | None = None,
    *,
    results: str | Path | None = None,
    base: str | Path | None = None,
    device: str = "auto",
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Return a stored run's edited model and its tokenizer, as transformers would load them.

    `run` is a label, an id, a prefix of one or an export's folder, and `at` an evaluation point, by default the end.
    `results` is the results folder, by default the config's. `base` is the base model's folder, if that has moved.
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
    """Return the greedy reply before a stored run's edits and after them, in the format that they were made in.

    A reply is the first line, or as many as the run's longest target has, and takes at most `tokens`. The other
    arguments are those of `load`.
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


def _open(
    name: str | Path, at: int | None, results: str | Path | None, base: str | Path | None, device: str
) -> StoredRun:
    folder = results_folder({}, results)
    record = record_in(Path(name).expanduser())
    is_path = isinstance(name, Path) or "/" in name
    if not record:
        run = find_run(folder, str(name))
    elif not is_path and len(called := runs_called(folder, str(name))) == 1:
        [run] = called
    elif record["run_id"] in stored_run_ids(folder):
        run, at = find_run(folder, record["run_id"]), record["edits"] if at is None else at
    else:
        raise FactflowError(
            f"{name} is an export of run {record['run_id']}, which is not in {folder}. "
            "Name its results folder with --results, or open the export with transformers."
        )
    return StoredRun.of(folder, run, at, base, device)
