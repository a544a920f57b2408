"""The config behind `factflow edit`."""

from pathlib import Path
from typing import Any

import yaml

from factflow.errors import FactflowError
from factflow.plan.code import Code
from factflow.plan.config import DatasetEntry, Statistics, read_config
from factflow.plan.sources import Sources
from factflow.plan.statistics import corpus_file
from factflow.store import address, atomically

EDITOR = "holdfast"
ROUND = 10  # facts. Appended rows are edited from the last whole round on
HELD_OUT_TOKENS = 4096


def write_config(results: Path, name: str, model: str, facts: str, corpus: str, prompt_format: str | None) -> Path:
    """With one experiment, whose edited run is labelled `name`. The facts are checked before the model is fetched."""
    sources, dataset = Sources(results, Code()), {"name": Path(facts).name, "path": facts}
    sources.facts(DatasetEntry.model_validate(dataset))
    corpus_file(corpus)
    found = sources.model(model)
    if found.shape.kind != "decoder":
        raise FactflowError(
            f"{model} is no decoder, and this command edits only those. Run `factflow init`, and give it the editor ft."
        )
    experiment: dict[str, Any] = {
        "name": experiment_of(name),
        "models": [model],
        "datasets": [dataset],
        "editors": [{"name": EDITOR, "label": name}],
        "batch_size": ROUND,
        "prompt_format": prompt_format or ("chat" if found.has_chat_template else "plain"),
        "evaluations": ["recall", "perplexity", "answers"],
        "statistics": Statistics.least(found.shape, corpus).model_dump(),
        "held_out": {"corpus": corpus, "tokens": HELD_OUT_TOKENS},
    }
    config = {"results": str(results), "experiments": [experiment]}
    read_config(config)
    path = results / "configs" / f"{address(config)}.yaml"
    with atomically(path) as draft:
        draft.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def experiment_of(name: str) -> str:
    return f"edit {name}"
