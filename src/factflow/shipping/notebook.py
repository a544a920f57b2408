"""Edit a model that is in memory, with no workflow and no files."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.data.dataset import Selection
from factflow.data.sheets import json_sheet
from factflow.data.table import read_table
from factflow.editors.base import Supply, no_supply
from factflow.editors.settings import Covariance, Need, NullSpace, OrdinaryText
from factflow.errors import FactflowError
from factflow.evaluation import answers
from factflow.facts import standing
from factflow.models.base import Model
from factflow.models.loading import adopt, release
from factflow.models.model import LanguageModel
from factflow.models.null_space import split_directions
from factflow.models.statistics import MOMENTS, own_text
from factflow.plan.catalogue import class_of, installed_editors
from factflow.plan.config import Statistics
from factflow.plan.settings import fitted_settings
from factflow.plan.validation import check_name
from factflow.progress import silent
from factflow.shape import Shape
from factflow.shipping.opening import weights_only
from factflow.shipping.patch import EDITOR, ROUND
from factflow.steps.editing import editor_of

SOURCE = Path("the list of facts")  # for messages


def edit(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    facts: Iterable[Mapping[str, Any]],
    editor: str = EDITOR,
    *,
    prompt_format: str | None = None,
    seed: int = 0,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Change the model's weights in place. Each fact has a table's columns as its keys.

    Returns what the model now says to each prompt, and whether that `begins_with` the target. After an error the
    weights are as they were.
    """
    table = read_table(SOURCE, json_sheet(SOURCE, list(map(dict, facts))), Selection())
    numbered = dict(enumerate(table.facts))
    prompt_format = prompt_format or ("chat" if tokenizer.chat_template else "plain")
    try:
        check_name("editor", editor, installed_editors())
        check_name("prompt_format", prompt_format, ["plain", "chat"])
        config = model.config.to_dict()
        fitted = fitted_settings(editor, settings, config, Shape.of(config))
    except ValueError as error:
        raise FactflowError(f"{error}.") from error

    trained = [weight for weight in model.parameters() if weight.requires_grad]
    ours = adopt(model, tokenizer, model.device, "mixed", prompt_format)
    try:
        writer = editor_of(class_of(editor), asdict(fitted), ours, seed, _supply(ours, fitted.needs()))
        writer.prepare()
        requests = [fact.request for fact in table.facts]
        for start in range(0, len(requests), ROUND):
            writer.edit(list(standing(dict(enumerate(requests[start : start + ROUND]))).values()))
            weights_only(ours, editor)
        saved = writer.save()
        ours.undo()
        ours.narrow()
        editor_of(class_of(editor), asdict(fitted), ours, seed).restore(saved)
        counted = {number: numbered[number] for number in standing(dict(enumerate(requests)))}
        said = answers.evaluate(ours, silent, counted)["answers"]
    except BaseException:
        ours.undo()
        raise
    finally:
        ours.narrow()
        release(model)
        for weight in trained:
            weight.requires_grad_()
    return [{key: row[key] for key in ("kind", "prompt", "target", "text", "begins_with")} for row in said]


def _supply(model: Model, needs: list[Need]) -> Supply:
    """From text that the unedited model samples."""
    if not all(isinstance(need, Covariance | NullSpace | OrdinaryText) for need in needs):
        raise FactflowError("this editor learns from other files. Run it from a config.")
    if not needs:
        return no_supply
    assert isinstance(model, LanguageModel), "only editors of decoders ask for text"
    amount = Statistics.least(model.shape)
    text = own_text(model, amount.tokens, amount.window, 0)
    windows, layers = [window.tolist() for window in text.split(amount.window)], defaultdict(list)
    for need in needs:
        if isinstance(need, Covariance | NullSpace):
            layers[need.of].append(need.layer)
    found = {of: MOMENTS[of](model, own, windows) for of, own in layers.items()}

    def supply(need: Need) -> Any:
        match need:
            case Covariance(layer, of):
                return {"covariance": found[of][layer]}
            case NullSpace(layer, threshold):
                return split_directions(found[need.of][layer], threshold)
        return {"tokens": text}

    return supply
