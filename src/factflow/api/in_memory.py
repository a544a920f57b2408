"""`factflow.edit`: edit a model that is in memory, with no workflow and no files."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factflow.common.errors import FactflowError, first_line, say
from factflow.common.progress import silent
from factflow.data.cases import standing
from factflow.data.dataset import Selection
from factflow.data.tables.reader import read_table
from factflow.data.tables.sheets import json_sheet
from factflow.editors.base import Supply, no_supply
from factflow.editors.catalogue import class_of, installed_editors
from factflow.editors.settings import Covariance, Need, NullSpace, OrdinaryText
from factflow.evaluation import answers
from factflow.export.stored_run import weights_only
from factflow.models.base import Model
from factflow.models.borrowing import borrowed
from factflow.models.decoder import Decoder
from factflow.models.shape import Shape
from factflow.pipeline.config import Statistics
from factflow.pipeline.edit_config import EDITOR, ROUND
from factflow.pipeline.editor_settings import fitted_settings
from factflow.pipeline.lengths import check_facts
from factflow.pipeline.steps.editing import editor_of
from factflow.pipeline.validation import check_name
from factflow.statistics.covariance import MOMENTS
from factflow.statistics.null_space import split_directions
from factflow.statistics.sampling import own_text

SOURCE = Path("the list of facts")  # for messages


def edit(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    facts: Iterable[Mapping[str, Any]],
    editor: str = EDITOR,
    *,
    prompt_format: str | None = None,
    system_prompt: str | None = None,
    seed: int = 0,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Change the model's weights in place, with no workflow and no files.

    Each fact has a table's columns as its keys, such as `prompt` and `target`. `editor` names one that changes weights,
    Tutor by default, and `settings` are that editor's. `prompt_format` is `chat` by default if the tokenizer has a chat
    template, and else `plain`.

    Returns what the model now says to each prompt, and whether that `begins_with` the target. After an error or an
    interrupt the model is as it was.
    """
    if hasattr(type(model), "get_base_model"):
        model = _under_adapters(model)
    if not isinstance(model, PreTrainedModel) or not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise FactflowError(
            f"edit takes a model and a tokenizer as transformers loads them, and not a {type(model).__name__} and a "
            f"{type(tokenizer).__name__}. Compile or wrap the model afterwards."
        )
    config = model.config.to_dict()
    shape = Shape.of(config)
    if model.get_output_embeddings() is None and not shape.labels:
        raise FactflowError("the model has no head, and so gives no answers. Load it with AutoModelForCausalLM.")
    if any(weight.is_inference() for weight in model.parameters()):
        raise FactflowError("the model was made under torch.inference_mode(), which has no gradients. Load it outside.")
    table = read_table(SOURCE, json_sheet(SOURCE, _as_records(facts)), Selection())
    prompt_format = prompt_format or ("chat" if tokenizer.chat_template else "plain")
    try:
        check_name("editor", editor, installed_editors())
        check_name("prompt_format", prompt_format, ["plain", "chat"])
        fitted = fitted_settings(editor, settings, config, shape)
    except ValueError as error:
        raise FactflowError(f"{first_line(error)}.") from error
    if prompt_format == "chat" and not tokenizer.chat_template:
        raise FactflowError("prompt_format is 'chat', but the tokenizer has no chat template. Use 'plain'.")
    if system_prompt and prompt_format != "chat":
        raise FactflowError("a system prompt needs the prompt format chat. Choose that, or leave it out.")
    for notice in table.notices:
        say(f"Note: {notice}", aside=True)

    with borrowed(model, tokenizer, prompt_format, system_prompt) as ours:
        check_facts(ours.tokens, table.facts, "the model")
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
        counted = {number: table.facts[number] for number in standing(dict(enumerate(requests)))}
        said = answers.evaluate(ours, silent, counted)["answers"]
    return [{key: row[key] for key in ("kind", "prompt", "target", "text", "begins_with")} for row in said]


def _under_adapters(wrapped: Any) -> PreTrainedModel:
    """A `PeftModel`'s adapters are modules inside its base, so they stay active while that is edited."""
    if wrapped.active_peft_config.is_prompt_learning:
        raise FactflowError("the adapter adds to each prompt, which editing would not see. Edit its get_base_model().")
    if getattr(wrapped.active_peft_config, "target_parameters", None):
        raise FactflowError("the adapter rewrites its weights in every pass. Call merge_and_unload() before editing.")
    say(
        "Note: The edits go into the base model's weights, which a PeftModel does not save. "
        "Call merge_and_unload() before save_pretrained().",
        aside=True,
    )
    return wrapped.get_base_model()


def _as_records(facts: Iterable[Mapping[str, Any]]) -> Any:
    """As JSON would hold them."""
    if isinstance(facts, Mapping):
        return dict(facts)
    return [dict(fact) if hasattr(fact, "keys") else fact for fact in facts]


def _supply(model: Model, needs: list[Need]) -> Supply:
    """From text that the unedited model samples."""
    if not all(isinstance(need, Covariance | NullSpace | OrdinaryText) for need in needs):
        raise FactflowError("this editor learns from other files. Run it from a config.")
    if not needs:
        return no_supply
    assert isinstance(model, Decoder), "only editors of decoders ask for text"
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
