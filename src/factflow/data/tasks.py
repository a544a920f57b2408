"""A data set as a task: each target is the right answer, and an edit asks for another (De Cao et al., 2021)."""

from dataclasses import replace

from factflow.data.dataset import Dataset, not_used

MEASURES = "exact_match", "full_agreement"


def as_task(dataset: Dataset) -> Dataset:
    """Each target is now taken for the right answer, and is not what will be written. Other probes have no use."""
    kinds = ("edit", "paraphrase", "alternative")
    others = {probe.kind for fact in dataset.facts for probe in fact.probes} - {*kinds, "unrelated"}
    facts = [replace(fact, probes=tuple(each for each in fact.probes if each.kind in kinds)) for fact in dataset.facts]
    return Dataset(facts, *MEASURES, dataset.notices + not_used("kinds of probe", sorted(others)), is_task=True)
