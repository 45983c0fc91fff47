"""Identifies what an import name stands for: an installed library, a local module, or nothing.

Run as a module, it answers for the names on its standard input. A run asks in that way, since a new
interpreter searches the same folders as a worker does.
"""

import csv
import importlib.util
import json
import os
import platform
import re
import sys
from base64 import urlsafe_b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from nightbench.formats.hashing import file_sha256, hash_value

ABSENT = "absent"
PYTHON = "python"

_IN_SITE_FOLDER = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}/"
_NIGHTBENCH = f"{Path(__file__).parents[2]}/"


def is_installed(path: str) -> bool:
    """Whether a file belongs to a library, to Python or to Nightbench, and not to the team."""
    return bool(
        path.startswith((_STANDARD_LIBRARY, _NIGHTBENCH, "<frozen")) or _IN_SITE_FOLDER.match(path)
    )


def library_of(path: str) -> str | None:
    """The import name of a library's file, or its folder if it is in another environment."""
    found = _IN_SITE_FOLDER.match(path)
    if not found or found[2] == "__pycache__" or found[2].endswith(("-info", ".pth", ".libs")):
        return None
    return found[2].partition(".")[0] if found[1] in sys.path else found[0]


def identify(library: str, folders: Sequence[str]) -> str:
    """Return a text that differs whenever importing ``library`` would load other code."""
    if library == PYTHON:
        return platform.python_version()
    if library.startswith("/"):
        return _describe(Path(library)) if Path(library).exists() else ABSENT
    spec = PathFinder.find_spec(library, list(folders))
    if not (spec and spec.origin):  # A folder without __init__.py hides no installed package.
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(library) or spec
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return ", ".join(_describe_place(place, folders) for place in places) or ABSENT


def _describe_place(place: str, folders: Sequence[str]) -> str:
    if _IN_SITE_FOLDER.match(place):
        return _describe(Path(place))
    # The files of a local module are recorded one by one, so its place is enough.
    is_near = Path(place).parent in map(Path, folders)
    return Path(place).name if is_near else place


def _describe(package: Path) -> str:
    """The versions that own a package, and a hash of its files.

    The installer's list has each file's hash. Only files that it lacks, or that were edited after
    it was written, are read.
    """
    versions = []
    listed: dict[str, tuple[str, int]] = {}
    for record, text, written_ns in _records(package.parent):
        if f"\n{package.name}" not in text:
            continue
        rows = [row for row in csv.reader(text.splitlines()) if len(row) == 3]
        if own := [row for row in rows if row[0].partition("/")[0] == package.name]:
            versions.append(record.parent.stem)
            listed |= {f"{package.parent}/{row[0]}": (row[1], written_ns) for row in own}
    hashes = {}
    for file in _files(package):
        checksum, written_ns = listed.get(file, ("", 0))
        name = file.removeprefix(str(package))
        with suppress(OSError, ValueError):
            if checksum.startswith("sha256=") and os.stat(file).st_mtime_ns <= written_ns:  # noqa: PTH116
                hashes[name] = urlsafe_b64decode(checksum.removeprefix("sha256=") + "==").hex()
            else:
                hashes[name] = file_sha256(Path(file))
    return " ".join([*versions, hash_value(hashes)])


@cache
def _records(site: Path) -> list[tuple[Path, str, int]]:
    return [
        (record, "\n" + record.read_text(errors="replace"), record.stat().st_mtime_ns)
        for record in sorted(site.glob("*.dist-info/RECORD"))
    ]


def _files(package: Path) -> Iterator[str]:
    if package.is_file():
        yield str(package)
    for folder, children, names in os.walk(package):
        children[:] = [child for child in children if child != "__pycache__"]
        yield from (f"{folder}/{name}" for name in names)


if __name__ == "__main__":
    print(json.dumps({name: identify(name, sys.argv[1:]) for name in json.load(sys.stdin)}))
