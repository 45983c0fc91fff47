"""Hashes the team's modules without their grids, and imports them without stale bytecode."""

import ast
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from nightbench.trials.sources.libraries import is_installed

_GRID_ATTRIBUTES = {"grid", "repetitions", "same_seeds"}
_PURE_CALLS = {"range", "list", "tuple", "dict", "sorted", "round", "int", "float", "str"}
_PURE_CALLS |= {"linspace", "logspace", "geomspace", "arange", "array", "tolist"}


@lru_cache(maxsize=16)
def without_grids(content: bytes) -> tuple[str, frozenset[str]]:
    """Hash code without its experiments' grids and repetitions.

    The plain values that only those use are left out too, and their names are returned.
    """
    try:
        module = ast.parse(content if b"Experiment" in content else b"")
    except (SyntaxError, ValueError, RecursionError):
        return hash_bytes(content), frozenset()
    values = [(statement, *named) for statement in module.body if (named := _assigned(statement))]
    calls = [
        value
        for _, _, value in values
        if isinstance(value, ast.Call) and _called(value) == "Experiment"
    ]
    declared = {name for _, name, value in values if value in calls}
    reads_its_grid = any(
        isinstance(node, ast.Attribute)
        and node.attr in _GRID_ATTRIBUTES
        and _names(node) & declared
        for node in ast.walk(module)
    )
    if not calls or reads_its_grid:
        return hash_bytes(content), frozenset()
    fed: set[str] = set()
    for call in calls:
        keywords = [keyword for keyword in call.keywords if keyword.arg in _GRID_ATTRIBUTES]
        if all(map(_is_pure, arguments := [*call.args[1:], *keywords])):
            fed.update(*map(_names, arguments))
            call.args = call.args[:1]
            call.keywords = [keyword for keyword in call.keywords if keyword not in keywords]
    left_out = set()
    for statement, name, value in reversed(values):
        if name in fed and _is_pure(value):
            rest = [other for other in module.body if other is not statement]
            if not any(name in _names(other) for other in rest):
                module.body = rest
                left_out.add(name)
                fed |= _names(value)
    return hash_bytes(ast.dump(module).encode()), frozenset(left_out)


def _assigned(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
            ast.Name(name), _, ast.expr() as value
        ):
            return name, value
    return None


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def _is_pure(tree: ast.AST) -> bool:
    """Whether the tree calls only functions that are known to have no side effects."""
    return all(
        _called(node) in _PURE_CALLS for node in ast.walk(tree) if isinstance(node, ast.Call)
    )


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def words_in(content: bytes) -> set[str]:
    return set(re.findall(r"\w+", content.decode(errors="replace")))


def hash_bytes(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


@contextmanager
def current_imports(
    experiment: str, on_import: Callable[[Path], None] | None = None
) -> Iterator[None]:
    """Within the block, import the team's files as they are now, and report every file."""
    own_package = re.split("[.:]", experiment)[0]

    def watched(create_module: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_create(loader: Any, spec: ModuleSpec) -> Any:
            package, file = spec.name.partition(".")[0], Path(loader.path)
            if on_import:
                on_import(file)
            if package == own_package or not is_installed(loader.path):
                _forget_older_bytecode(file, spec.cached)
            return create_module(loader, spec)

        return note_and_create

    # Every way of importing a file passes here, just before the file is read.
    originals: dict[Any, Callable[..., Any]] = {
        loader: loader.create_module for loader in (SourceFileLoader, ExtensionFileLoader)
    }
    for loader, original in originals.items():
        loader.create_module = watched(original)
    try:
        yield
    finally:
        for loader, original in originals.items():
            loader.create_module = original


def _forget_older_bytecode(file: Path, cached: str | None) -> None:
    """Delete stale bytecode. Python misses an edit of the same size within the same second."""
    with suppress(OSError):
        if cached and Path(cached).stat().st_mtime_ns <= file.stat().st_mtime_ns:
            Path(cached).unlink()
