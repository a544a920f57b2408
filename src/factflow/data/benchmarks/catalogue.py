"""The benchmarks that a config can name as a data set's `format`. A file that names none is offered to each in turn."""

from types import ModuleType

from factflow.data.benchmarks import counterfact, fever, kilt, knowedit, known_facts, zsre

BENCHMARKS: dict[str, ModuleType] = {
    "counterfact": counterfact,
    "zsre": zsre,
    "known-facts": known_facts,
    "knowedit": knowedit,
    "fever": fever,
    "kilt": kilt,
}
