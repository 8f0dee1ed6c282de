"""Tells from its source whether a module that cannot be imported would have used Tickwheel."""

import ast
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PACKAGE = __name__.partition(".")[0]


def may_use_tickwheel(name: str) -> bool:
    """It follows imports through the module's own package and the project's code. In doubt, it says yes."""
    package, waiting, seen = name.partition(".")[0], [name], set[str]()
    while waiting:
        if (name := waiting.pop()) in seen or (top := name.partition(".")[0]) in sys.stdlib_module_names:
            continue
        seen.add(name)
        if top == _PACKAGE:
            return True
        spec = _locate(name)
        if spec is None or not spec.has_location or not spec.origin:
            continue
        is_library = _is_library(path := Path(spec.origin))
        if is_library and top != package:
            continue
        try:
            source = path.read_bytes()
            if _PACKAGE.encode() in source:
                return True
            waiting += _imported_names(ast.parse(source), spec.parent)
        except (OSError, SyntaxError, ValueError):
            if not is_library:
                return True
    return False


def _locate(name: str) -> ModuleSpec | None:
    """Unlike `find_spec`, it does not import the packages above the module."""
    parent = name.rpartition(".")[0]
    with suppress(ImportError, KeyError, ValueError):
        if not parent:
            return find_spec(name)
        if (above := _locate(parent)) and above.submodule_search_locations:
            return PathFinder.find_spec(name, list(above.submodule_search_locations))
    return None


def _is_library(path: Path) -> bool:
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))


def _imported_names(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
