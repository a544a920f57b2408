"""Imports point one way, in the order that docs/architecture.md gives. Read from the source, so late ones count too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"

# A part may import those before it in any list that it is in.
COMMON = ["errors", "progress", "facts", "shape"]
MODELS = ["models", "evaluation", "learning", "editors"]
FILES = ["locations", "cards", "job", "store", "ownership", "locks", "data", "results", "plan"]
ENTRIES = ["steps", "shipping", "workflow", "__init__", "cli"]
ORDERS = [COMMON + MODELS + ENTRIES, COMMON + FILES + ENTRIES]
ALLOWED = {(part, lower) for order in ORDERS for end, part in enumerate(order, start=1) for lower in order[:end]}
CROSSING = ("plan", "factflow.editors.settings")  # plain dataclasses, which need no torch


def part_of(module):
    return (module + ".__init__").split(".")[1]


@pytest.fixture(scope="module")
def imports():
    """For each module of the package, those of its modules that it imports."""
    paths = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    found = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        named = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                named |= {each if (each := f"{source}.{alias.name}") in found else source for alias in node.names}
        found[name.removesuffix(".__init__")] = named & found.keys()
    return found


def test_every_part_has_its_place_and_imports_only_those_before_it(imports):
    assert set(map(part_of, imports)) == {*COMMON, *MODELS, *FILES, *ENTRIES}
    wrong = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if (part_of(module), part_of(other)) not in ALLOWED and (part_of(module), other) != CROSSING
    ]
    assert wrong == []


def test_no_modules_import_each_other_in_a_cycle(imports):
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names them
    assert order.index("factflow.errors") < order.index("factflow.cli")
