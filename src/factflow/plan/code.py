"""Read modules without importing them: to hash their code, and to reach a definition without importing torch."""

import ast
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from factflow.store import address


class Code:
    """The modules' source as it stood when first asked for."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, set[str]]] = {}

    def hashes(self, *modules: str) -> dict[str, str]:
        """A hash for each module, which covers all that it imports from its own package and from this one."""
        return {module: self._hash(module) for module in modules}

    def _hash(self, root: str) -> str:
        found: dict[str, str] = {}
        waiting = [root]
        while waiting:
            module = waiting.pop()
            if module not in self._modules:
                tree = _parse(module)
                self._modules[module] = address(ast.unparse(tree)), _own_imports(module, tree)
            found[module], imports = self._modules[module]
            waiting += imports - found.keys()
        return address(found)


def definition(module: str, name: str) -> Any:
    """The value of a top-level name, from running only those statements of the module that it rests on.

    An editor is one ordinary file, with torch at its top, and planning reads its settings class this way.
    """
    needed, statements = {name}, []
    for statement in reversed(_parse(module).body):
        if needed & _names_bound(statement):
            statements.append(statement)
            needed |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    namespace = {"__name__": module, "__package__": _package(module)}
    try:
        exec(compile(ast.Module(statements[::-1], []), _file(module), "exec"), namespace)
    except NameError:  # another package's module may bind names in ways that are not followed here
        return vars(import_module(module))[name]
    return namespace[name]


def _file(module: str) -> Path:
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    return Path(spec.origin)


def _package(module: str) -> str:
    return module if _file(module).stem == "__init__" else module.rpartition(".")[0]


def _parse(module: str) -> ast.Module:
    """The syntax tree, which has no comments, less its docstrings."""
    tree = ast.parse(_file(module).read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _own_imports(module: str, tree: ast.Module) -> set[str]:
    package, packages = _package(module), {module.partition(".")[0], "factflow"}
    imports: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names if alias.name.partition(".")[0] in packages}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            if source.partition(".")[0] in packages:
                imports.add(source)
                if _package(source) == source:  # what is taken from a package may be a module
                    imports |= {name for alias in node.names if find_spec(name := f"{source}.{alias.name}")}
    return imports


def _names_bound(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases}
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return {name}
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
    return set()
