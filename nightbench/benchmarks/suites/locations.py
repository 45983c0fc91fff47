"""Where a project keeps its suites. This reads files, and runs none."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nightbench.formats.text import read_text

_ASV_FILES = ("asv.conf.json", "asv.conf.jsonc")
# The file is JSON with comments, and asv's template has this key in one.
_BENCHMARK_DIR = re.compile(r'^[^/\n]*"benchmark_dir"\s*:\s*"([^"]+)"', re.MULTILINE)
_ASV_FUNCTION = re.compile(rb"^\s*def (?:time|timeraw|peakmem|mem|track)_\w+\(", re.MULTILINE)
_USES_FIXTURE = re.compile(rb"def test\w*\((?:[^)]*[\s,])?benchmark\s*[,:)]")
_NOT_THE_PROJECT = ("node_modules", "site-packages", "build", "dist", "target", "__pycache__")
_MOST_FOLDERS = 5000


def asv_folder(path: Path) -> Path:
    """The folder of benchmarks, given that folder, asv.conf.json or the folder of that file."""
    is_package = (path / "__init__.py").exists()
    for file in [path] if path.is_file() else [path / name for name in _ASV_FILES]:
        if file.is_file():
            stated = _BENCHMARK_DIR.search(read_text(file))
            folder = file.parent / (stated[1] if stated else "benchmarks")
            if folder.is_dir() or not is_package:
                return folder
    return path


def find_suites(project: Path) -> list[tuple[str, Path]]:
    """The key and the path of each suite."""
    asv: list[Path] = []
    tests: list[Path] = []
    for folder, names in _folders(project):
        scripts = [folder / name for name in names if name.endswith(".py")]
        if any(name in _ASV_FILES for name in names):
            asv.append(Path(os.path.normpath(asv_folder(folder))))
        elif "bench" in folder.name and any(_holds(each, _ASV_FUNCTION) for each in scripts):
            asv += [] if any(folder.is_relative_to(each) for each in asv) else [folder]
        tests += [each for each in scripts if _holds(each, _USES_FIXTURE)]
    found = [("asv", folder) for folder in dict.fromkeys(asv) if folder.is_dir()]
    return found + [("pytest", path) for path in _collecting(tests)]


def _collecting(files: list[Path]) -> list[Path]:
    """pytest finds test_*.py in a folder by itself. Another file has to be named."""
    usual = [each for each in files if each.stem.startswith("test_") or each.stem.endswith("_test")]
    others = [each for each in files if each not in usual]
    return [Path(os.path.commonpath(usual)), *others] if usual else others


def _folders(project: Path) -> Iterator[tuple[Path, list[str]]]:
    for number, (folder, inner, names) in enumerate(os.walk(project)):
        if number > _MOST_FOLDERS:
            return
        inner[:] = sorted(each for each in inner if each[0] != "." and each not in _NOT_THE_PROJECT)
        if "pyvenv.cfg" in names or "conda-meta" in inner:
            inner.clear()
        else:
            yield Path(folder), sorted(names)


def _holds(file: Path, pattern: re.Pattern[bytes]) -> bool:
    return file.is_file() and os.access(file, os.R_OK) and bool(pattern.search(file.read_bytes()))
