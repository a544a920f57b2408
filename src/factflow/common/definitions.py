"""Reach a definition in a module without importing the module, and so without importing torch."""

import ast
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@cache
def definition(module: str, name: str) -> Any:
    """The value of a top-level name, from running only those statements of the module that it rests on.

    An editor is one ordinary file, with torch at its top, and planning reads its settings class this way.
    """
    body, needed, found = syntax_of(module).body, set[str](), {name}
    while found != needed:  # annotations and the bodies of functions may use names that are bound further down
        needed, statements = found, [statement for statement in body if found & _names_bound(statement)]
        found = needed | {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}
    namespace = {"__name__": module, "__package__": package_of(module)}
    try:
        exec(compile(ast.Module(statements, []), _file(module), "exec"), namespace)
    except NameError:  # another package's module may bind names in ways that are not followed here
        return vars(import_module(module))[name]
    return namespace[name]


def _file(module: str) -> Path:
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    return Path(spec.origin)


def package_of(module: str) -> str:
    return module if _file(module).stem == "__init__" else module.rpartition(".")[0]


def syntax_of(module: str) -> ast.Module:
    """The syntax tree, which has no comments, less its docstrings."""
    tree = ast.parse(_file(module).read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _names_bound(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases}
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return {name}
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) | ast.TypeAlias(name=target):
            return {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
    return set()
