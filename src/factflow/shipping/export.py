"""Write a run's model as a Hugging Face folder or a LoRA adapter, with a card that says what it is."""

import json
import shutil
from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError

from factflow.data.prepared import read_facts
from factflow.errors import FactflowError, first_line
from factflow.results.formats import markdown
from factflow.results.manifest import Manifest
from factflow.shipping.adapter import save_adapter
from factflow.shipping.destination import RECORD, check_destination, file_name
from factflow.shipping.opening import Opened, weights_only
from factflow.store import FORMAT, atomically, checked, checksum, delete

CARD_FACTS = 200


def export(
    results: Path,
    run: Manifest,
    folder: Path,
    at: int | None = None,
    base: Path | None = None,
    lora: bool = False,
    overwrite: bool = False,
) -> None:
    check_destination(folder, results, overwrite)
    if run.recipe is None:
        raise FactflowError(f"run {run.run_id} is the unedited model, which has nothing to export. Name an editor's.")
    if lora and run.model.is_artifact:
        raise FactflowError(
            f"run {run.run_id} edits a model that was fine-tuned here, so an adapter has no base. Leave out --lora."
        )
    opened = Opened.of(results, run, at, base, "cpu")
    opened.apply()
    weights_only(opened.model, run.method)
    record = _record(results, run, at or run.edits)
    try:
        with atomically(folder.resolve()) as draft:
            draft.mkdir()
            if lora:
                save_adapter(opened.model, draft, record["base"]["name"], run.model.revision)
            else:
                opened.model.network.save_pretrained(draft)
            opened.model.tokens.tokenizer.save_pretrained(draft)
            (draft / "README.md").write_text(_card(record, lora), encoding="utf-8")
            for weights in draft.glob("*.safetensors"):  # written for their owner alone, whatever the umask
                shutil.copymode(draft / "README.md", weights)
            record["files"] = {file.name: checksum(file) for file in sorted(draft.iterdir())}
            (draft / RECORD).write_text(json.dumps(record, indent=1, ensure_ascii=False), encoding="utf-8")
            check_destination(folder, results, overwrite)  # it may have been filled meanwhile
            delete(folder.resolve())
    except (OSError, SafetensorError) as error:
        raise FactflowError(
            f"cannot write {folder}: {first_line(error)}. Make room, or name another folder."
        ) from error


def _record(results: Path, run: Manifest, edits: int) -> dict[str, Any]:
    assert run.recipe
    facts = read_facts(checked(results, run.facts), end=edits) if run.facts else {}
    replaced = set(run.replaced_by(edits))
    name = (
        run.model.name
        if run.model.revision
        else Path(run.model.name if run.model.is_artifact else run.model.folder).resolve().name
    )
    return {
        "format": FORMAT,
        "run_id": run.run_id,
        "base": {"name": name, "revision": run.model.revision, "hash": run.model.hash},
        "dataset": file_name(run.dataset),
        "edits": edits,
        "editor": run.method,
        "settings": run.recipe.settings,
        "derived": run.environment.get("derived", {}),
        "seed": run.recipe.seed,
        "batch_size": run.recipe.batch_size,
        "prompt_format": run.model.prompt_format,
        "versions": run.environment.get("versions", {}),
        "facts": [
            {"prompt": fact.request.prompt, "target": fact.request.target}
            for position, fact in facts.items()
            if position not in replaced
        ],
    }


def _card(record: dict[str, Any], lora: bool) -> str:
    base, facts = record["base"], record["facts"]
    front = {"library_name": "peft" if lora else "transformers", "tags": ["factflow", "knowledge-editing"]}
    front |= {"base_model": base["name"]} if base["revision"] else {}
    about = {f"base {key}": value for key, value in base.items() if value}
    about |= {
        key: record[key] for key in ("dataset", "edits", "editor", "seed", "batch_size", "prompt_format", "run_id")
    }
    settings = {key: value for key, value in (record["settings"] | record["derived"]).items() if value is not None}
    asking = "as a user's turn in the chat template" if record["prompt_format"] == "chat" else "as plain text"
    parts = [
        f"---\n{yaml.safe_dump(front)}---",
        "# An adapter that edits facts" if lora else "# A model with edited facts",
        f"Made with factflow. The facts were written for prompts given {asking}. Editing also changes some replies "
        "that it was not meant to, so test the model for your use. The base model's licence applies.",
        markdown(["", ""], [(key, str(value)) for key, value in about.items()]),
        "## Settings",
        markdown(["setting", "value"], [(key, str(value)) for key, value in settings.items()]),
    ]
    if facts:
        more = f"The first {CARD_FACTS} of {len(facts):,}. " * (len(facts) > CARD_FACTS)
        parts += ["## Facts", f"{more}`{RECORD}` lists all that were to be written, whether or not each one holds."]
        parts.append(markdown(["prompt", "target"], [tuple(fact.values()) for fact in facts[:CARD_FACTS]]))
    return "\n\n".join(parts) + "\n"
