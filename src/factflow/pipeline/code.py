"""Hash the code of modules, without importing them."""

import ast
from importlib.util import find_spec, resolve_name

from factflow.common.definitions import package_of, syntax_of
from factflow.storage.store import address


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
                tree = syntax_of(module)
                self._modules[module] = address(ast.unparse(tree)), _own_imports(module, tree)
            found[module], imports = self._modules[module]
            waiting += imports - found.keys()
        return address(found)


def _own_imports(module: str, tree: ast.Module) -> set[str]:
    package, packages = package_of(module), {module.partition(".")[0], "factflow"}
    imports: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names if alias.name.partition(".")[0] in packages}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            if source.partition(".")[0] in packages:
                imports.add(source)
                if package_of(source) == source:  # what is taken from a package may be a module
                    imports |= {name for alias in node.names if find_spec(name := f"{source}.{alias.name}")}
    return imports
