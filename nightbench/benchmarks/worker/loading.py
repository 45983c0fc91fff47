"""Imports the user's code from the right place, and keeps its bytecode out of their checkout."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from contextlib import suppress
from functools import lru_cache, reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.", re.MULTILINE)
_VARYING = r" at 0x[0-9a-fA-F]+|/[^'\" ]*/site-packages/|(?<=/tmp)[a-z0-9_]{8}\b"


def load_script(path: str | Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"_nightbench_{Path(path).stem}", path)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cache_bytecode(tree: Path, folder: str) -> None:
    """Have Python cache all bytecode: in the temporary ``tree`` as usual, and else in ``folder``.

    PYTHONPYCACHEPREFIX would ignore the bytecode that the installed packages already have.
    """
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_data(loader: Any, path: str) -> bytes:
        if str(path).endswith(".pyc"):
            with suppress(OSError):
                return read(loader, f"{folder}/{path}")
        return read(loader, path)

    def set_data(loader: Any, path: str, data: bytes, **options: Any) -> None:
        is_temporary = os.path.realpath(path).startswith(f"{tree}/")
        write(loader, path if is_temporary else f"{folder}/{path}", data, **options)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = False


def name_cleaner(revision: list[str]) -> Callable[[str], str]:
    """Return a function that takes out of a name what differs between checkouts and processes."""
    folders = [Path.cwd(), *Path.cwd().parents]
    roots = [folder for folder in folders if (folder / ".git").exists()]
    root = Path(revision[1]) if revision else next(iter(roots), folders[0])
    inside = [folder for folder in folders[:-1] if folder.is_relative_to(root)]

    def clean(name: str) -> str:
        for depth, folder in enumerate(inside):
            if str(folder) in name:
                name = name.replace(f"{folder}/", "../" * depth)
                name = re.sub(rf"{re.escape(str(folder))}(?![\w.-])", "../" * depth or ".", name)
        return re.sub(_VARYING, "", name)

    return clean


@lru_cache(None)
def load(reference: str) -> Any:
    """Return the function that ``package.module:name`` or ``folder/file.py:name`` names."""
    source, _, name = reference.rpartition(":")
    own_file = Path(*source.split(".")).with_suffix(".py")
    is_taken = source.partition(".")[0] in sys.modules
    if is_taken and not source.endswith(".py") and own_file.is_file():
        source = str(own_file)  # What we have imported must not stand in for the user's module.
    module = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    function = reduce(getattr, name.split("."), module)
    if not callable(function):
        raise TypeError(f"{reference} is of type {type(function).__name__}, and cannot be called")
    return function


def accepted(function: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    import inspect

    declared = inspect.signature(function).parameters
    if any(found.kind is found.VAR_KEYWORD for found in declared.values()):
        return parameters
    return {name: value for name, value in parameters.items() if name in declared}


def check_call(function: Any, argument_counts: list[int], keywords: dict[str, Any]) -> None:
    """Raise a TypeError unless it takes the keywords after one of these numbers of arguments."""
    import inspect

    try:
        signature = inspect.signature(function)
    except ValueError:  # Native code does not always tell.
        return
    for count in argument_counts:
        try:
            signature.bind(*[None] * count, **keywords)
            return
        except TypeError as error:
            problem = error
    raise TypeError(f"{getattr(function, '__name__', function)} cannot be called: {problem}")


def refuse_strays(checkout: Path, tree: Path) -> None:
    """Raise an ImportError if a module came from the user's checkout."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        is_ours = name.startswith(("__main__", "__mp_main__", "_nightbench_"))
        if file and not is_ours and _counterpart(file, checkout, tree):
            raise ImportError(
                f"{name} came from your checkout ({file}), not from the revision. "
                "Add its folder to PYTHONPATH, relative to the settings file, under env"
            )


def _counterpart(path: str, checkout: Path, tree: Path) -> Path | None:
    """Return the revision's own version of a path in the checkout. A linked file has none."""
    prefix = f"{checkout}/"
    if not f"{path}/".startswith(prefix) or path.startswith(str(tree)) or "/site-packages" in path:
        return None
    other = tree / path[len(prefix) :]
    return other if other.exists() and not other.samefile(path) else None


def _import_file(name: str) -> ModuleType:
    file = Path(name).absolute()
    root, parts = file.parent, [file.stem]
    needs_package = bool(_RELATIVE_IMPORT.search(file.read_bytes()))
    while root != root.parent and ((root / "__init__.py").exists() or needs_package):
        root, parts, needs_package = root.parent, [root.name, *parts], False
    if any("." in part for part in parts):
        raise ImportError(f"{name} cannot be imported, since a dot is part of a name")
    is_taken = _means_something_else(parts[0], root)
    if is_taken:
        # Under a package of our own, bench/json.py does not collide with the standard library.
        alias = f"_benchmarks_{re.sub(r'[^a-zA-Z0-9]', '_', root.name)}"
        sys.modules.setdefault(alias, ModuleType(alias)).__path__ = [str(root)]
        parts.insert(0, alias)
    # A package's folder comes last, or its types.py would replace the standard library's.
    if sys.path[0] != str(root):
        sys.path.insert(len(sys.path) if is_taken else 0, str(root))
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    return importlib.import_module(".".join(parts))


def _means_something_else(name: str, root: Path) -> bool:
    found = importlib.util.find_spec(name)
    if found is None:
        return False
    places = found.submodule_search_locations or [found.origin or ""]
    own = {(root / name).resolve(), (root / f"{name}.py").resolve()}
    return Path(next(iter(places))).resolve() not in own
