"""The code has the shape that docs/architecture.md gives. Imports are read from the source, so late ones count too."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"

# A folder may import those before it in any row that it is in.
MODELS = ["common", "models", "statistics", "evaluation", "training", "editors"]
FILES = ["common", "storage", "data", "results", "pipeline"]
ENTRIES = ["pipeline.steps", "pipeline.lengths", "pipeline.workflow", "export", "api", "__init__", "cli", "__main__"]
ORDERS = [MODELS + ENTRIES, FILES + ENTRIES]
ALLOWED = {(part, lower) for order in ORDERS for end, part in enumerate(order, start=1) for lower in order[:end]}
# Plain dataclasses and names, which need no library and which both rows share.
SHARED = {"data.cases", "models.shape", "editors.settings", "editors.catalogue", "evaluation.catalogue"}


def part_of(module):
    names = (module + ".__init__").split(".")
    return ".".join(names[1:3]) if ".".join(names[1:3]) in ENTRIES else names[1]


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
    assert set(map(part_of, imports)) == {*MODELS, *FILES, *ENTRIES}
    wrong = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if (part_of(module), part_of(other)) not in ALLOWED and other.removeprefix("factflow.") not in SHARED
    ]
    assert wrong == []


def test_the_shared_modules_import_only_each_other_and_common(imports):
    reached = {other for name in SHARED for other in imports[f"factflow.{name}"] if part_of(other) != "common"}
    assert reached <= {f"factflow.{name}" for name in SHARED}


@pytest.fixture(scope="module")
def classes():
    """Each with the names of its bases."""
    nodes = (node for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    return [
        (node.name, [ast.unparse(base).partition("[")[0] for base in node.bases])
        for node in nodes
        if isinstance(node, ast.ClassDef)
    ]


def test_no_two_classes_share_a_name_but_the_editors_settings(classes):
    assert [name for name, count in Counter(name for name, _ in classes).items() if count > 1] == ["Settings"]


def test_no_class_has_more_than_two_levels_of_ours_above_it(classes):
    ours = dict(classes)

    def levels(bases):
        return max((1 + levels(ours[base]) for base in bases if base in ours), default=0)

    assert max(levels(bases) for _, bases in classes) == 2


def test_editors_leave_packs_caches_and_hooks_to_the_runners(imports):
    reached = {other for module in imports if part_of(module) == "editors" for other in imports[module]}
    assert {name for name in reached if ".runners." in name} == {"factflow.models.runners.base"}
    assert not any("_hook(" in path.read_text() for path in (SOURCE / "factflow/editors").rglob("*.py"))


def test_no_modules_import_each_other_in_a_cycle(imports):
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names them
    assert order.index("factflow.common.errors") < order.index("factflow.cli")
