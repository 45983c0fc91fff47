"""Records which of the team's files the trials import, and detects later changes to them.

Workers record the files as they import them, so an import inside a function counts too.
"""

import ast
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

_GRID_ATTRIBUTES = {"grid", "repetitions", "same_seeds"}
_PURE_CALLS = {"range", "list", "tuple", "dict", "sorted", "round", "int", "float", "str"}
_PURE_CALLS |= {"linspace", "logspace", "geomspace", "arange", "array", "tolist"}
_STANDARD_LIBRARY = Path(os.__file__).parent
_INSTALLED = {"site-packages", "dist-packages"}


class Source(NamedTuple):
    path: str
    """The file's path, relative to the folder that the trials run in."""
    file_hash: str
    code_hash: str
    """The hash of the code, leaving out the grids and repetitions of its experiments."""


class Sources(set[Source]):
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def note(self, file: Path) -> None:
        if source := source_of(file, self._folder):
            self.add(source)


def source_of(file: Path, folder: str) -> Source | None:
    if (content := _content(file)) is None:
        return None
    path = os.path.relpath(file.resolve(), Path(folder).resolve())
    return Source(path, _hash(content), _without_grids(content)[0])


def changed_files(sources: Collection[Source], folder: str) -> list[str]:
    """The paths of the sources that are gone, or changed in more than a grid or repetitions."""
    contents = {path: _content(Path(folder).resolve() / path) for path, _, _ in sources}

    def has_changed(source: Source) -> bool:
        content = contents[source.path]
        if content is None or _hash(content) == source.file_hash:
            return content is None
        code_hash, grid_names = _without_grids(content)
        # Another module may read a list that seems to serve the grid alone.
        module = Path(source.path.removesuffix("/__init__.py")).stem
        others = (_words(text or b"") for path, text in contents.items() if path != source.path)
        return code_hash != source.code_hash or any(
            module in words and words & grid_names for words in others
        )

    return sorted({source.path for source in sources if has_changed(source)})


@lru_cache(maxsize=16)
def _without_grids(content: bytes) -> tuple[str, frozenset[str]]:
    """The code's hash, and the names that only a grid uses, which it leaves out as well."""
    try:
        module = ast.parse(content if b"Experiment" in content else b"")
    except (SyntaxError, ValueError, RecursionError):
        return _hash(content), frozenset()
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
        return _hash(content), frozenset()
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
    return _hash(ast.dump(module).encode()), frozenset(left_out)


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


def _words(content: bytes) -> set[str]:
    return set(re.findall(r"\w+", content.decode(errors="replace")))


def _content(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


def _hash(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


@contextmanager
def current_imports(
    experiment: str, on_import: Callable[[Path], None] | None = None
) -> Iterator[None]:
    own_package = re.split("[.:]", experiment)[0]

    def watched(create_module: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_create(loader: Any, spec: ModuleSpec) -> Any:
            package, file = spec.name.partition(".")[0], Path(loader.path)
            is_library = _INSTALLED & set(file.parts) or file.is_relative_to(_STANDARD_LIBRARY)
            if package == own_package or not (is_library or package == "nightbench"):
                if on_import:
                    on_import(file)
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
