"""The two jobs that come before planning, since the addresses of all others depend on the facts and the models."""

from pathlib import Path

from factflow.pipeline.code import Code
from factflow.pipeline.config import Config, DatasetEntry, Experiment
from factflow.pipeline.job import Job, signature
from factflow.pipeline.planning.runs import all_reads
from factflow.pipeline.planning.sources import FACT_READERS
from factflow.pipeline.planning.statistics import corpus_file
from factflow.storage.store import address


def preparation(config: Config, anew: bool = False) -> tuple[list[Job], str]:
    """With a name that stays the same for as long as they need not run again. `anew` has stored facts read again."""
    entries = [entry for each in config.experiments for entry in _entries(each)]
    fields = set(DatasetEntry.model_fields)
    datasets = list({address(dump := entry.model_dump(include=fields)): dump for entry in entries}.values())
    tasks = [
        (task.model_dump(), each.abilities.items)
        for each in config.experiments
        for task in each.abilities.tasks
        if "questions" in all_reads(each)
    ]
    references = [
        entry.references
        for each in config.experiments
        for entry in each.datasets
        if entry.references and "references" in all_reads(each)
    ]
    texts = (text for each in config.experiments for text in (each.statistics, each.held_out) if text)
    corpora = [str(file) for text in texts if (file := corpus_file(text.corpus))]
    models = [name for each in config.experiments for name in each.models]
    models = list(dict.fromkeys(models + [leg.model for entry in entries for leg in entry.back_translation or []]))

    files = {"datasets": datasets, "tasks": tasks, "references": references, "corpora": corpora}
    jobs = [
        Job("prepare_facts", "read and check the facts", ["prepare_facts"], [], files | {"anew": anew}, {}),
        Job("fetch_model", f"get {', '.join(models)}", ["fetch_model"], [], {"names": models}, {}),
    ]
    local = [Path(name).expanduser() for name in [*filter(None, (each.path for each in entries)), *corpora, *models]]
    signatures = [signature(file) for path in local for file in [path, *sorted(path.glob("*"))] if file.is_file()]
    return jobs, address(files, models, signatures, Code().hashes(*FACT_READERS))


def _entries(experiment: Experiment) -> list[DatasetEntry]:
    training = [editor.train for editor in experiment.editors] + [experiment.fine_tune and experiment.fine_tune.train]
    return [*experiment.datasets, *(entry for entry in training if entry)]
