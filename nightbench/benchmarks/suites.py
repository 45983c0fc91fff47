"""Asks the team's interpreter what a suite holds, and describes each member as a benchmark."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nightbench.benchmarks.case import Case
from nightbench.errors import InputError
from nightbench.formats.text import read_text
from nightbench.history.importers.asv import metric_and_unit, parameter_axes
from nightbench.model import Benchmark, Parameters
from nightbench.redaction import redact
from nightbench.runtime.plugin import Plugin
from nightbench.runtime.shell import variables

IMPORT_REMEDY = "Mend it, or set python to an interpreter that has what it imports."
_ASV_ADAPTER = Path(__file__).with_name("worker") / "asv_adapter.py"
_PYTEST_ADAPTER = Path(__file__).with_name("worker") / "pytest_adapter.py"
_LENT = ("asv_runner", "pympler")
_LONGEST_CAUSE = 400
_ASV_FILES = ("asv.conf.json", "asv.conf.jsonc")
# The file is JSON with comments, and asv's template has this key in one.
_BENCHMARK_DIR = re.compile(r'^[^/\n]*"benchmark_dir"\s*:\s*"([^"]+)"', re.MULTILINE)
_ASV_FUNCTION = re.compile(rb"^\s*def (?:time|timeraw|peakmem|mem|track)_\w+\(", re.MULTILINE)
_USES_FIXTURE = re.compile(rb"def test\w*\((?:[^)]*[\s,])?benchmark\s*[,:)]")
_NOT_THE_PROJECT = ("node_modules", "site-packages", "build", "dist", "target", "__pycache__")
_MOST_FOLDERS = 5000


def asv_members(case: Case, caches: Path) -> Iterator[Benchmark]:
    suite = case.benchmark
    folder = os.path.relpath(asv_folder(suite_path(suite)), suite.folder)
    shared = {
        "folder": folder,
        "lent": {name: _parent_folder(name) for name in _LENT},
        "caches": str(caches),
        "variables": list(variables(case.parameters)),
    }
    found = case.ask(Plugin(_ASV_ADAPTER, shared))
    yield from _broken(suite, found["broken"])
    for about in found["benchmarks"]:
        axes = parameter_axes(about["param_names"], about["params"])
        keys = [_own_key(suite, key) for key in axes]
        spelled = list(zip(keys, axes.values(), about["params"], strict=True))
        adapter = Plugin(_ASV_ADAPTER, shared | {"name": about["name"], "axes": spelled})
        variants = [dict(zip(keys, row, strict=True)) for row in itertools.product(*axes.values())]
        metric, unit = metric_and_unit(about["name"], str(about["unit"]))
        changes: dict[str, Any] = {
            "timeout_s": max(suite.settings.timeout_s, about["timeout"] or 0)
        }
        if metric != "wall_time":
            changes |= {"metrics": [metric], "method": "turns", "calls": None}
            changes["repeats"] = suite.settings.repeats or 1
        yield replace(
            _member(suite, about["name"], adapter, variants or [{}], [folder], changes),
            preparation=adapter if about["setup_cache_key"] else None,
            reports=None if metric in ("wall_time", "peak_memory") else (metric, unit),
        )


def pytest_members(case: Case) -> Iterator[Benchmark]:
    suite, path = case.benchmark, suite_path(case.benchmark)
    top = path if path.is_dir() else path.parent
    found = case.ask(Plugin(_PYTEST_ADAPTER, {"path": os.path.relpath(path, suite.folder)}))

    def name_of(file: str) -> str:
        return os.path.relpath(suite.folder / file, top)

    yield from _broken(suite, {name_of(file): cause for file, cause in found["broken"].items()})
    for about in found["benchmarks"]:
        file, test = about["file"], about["test"]
        name = name_of(file) + test
        if taken := suite.settings.parameters.keys() & about["variants"][0].keys():
            yield unusable(suite, name, f"it has a parameter {min(taken)} too. Rename yours.")
            continue
        # A folder of tests may hold the code under test, so only these are the benchmark.
        shared = [folder / "conftest.py" for folder in Path(file).parents]
        files = [file, *(str(each) for each in shared if (suite.folder / each).is_file())]
        adapter = Plugin(_PYTEST_ADAPTER, {"test": file + test})
        yield _member(suite, name, adapter, about["variants"], files, {})


def suite_path(suite: Benchmark) -> Path:
    path = suite.folder / Path(suite.settings.suite_path or "").expanduser()
    if not path.exists():
        key = "asv" if suite.settings.asv else "pytest"
        remedy = f"Give {key} the suite's path, relative to the settings file."
        raise InputError("there is no such file or folder", path=path, remedy=remedy)
    return path


def unusable(suite: Benchmark, name: str, problem: str) -> Benchmark:
    """A member that fails with this message, so that nothing goes missing in silence."""
    full_name = f"{suite.name}.{name}" if name else suite.name
    return replace(suite.with_settings(parameters={}), name=full_name, problem=problem, only=())


def _broken(suite: Benchmark, causes: dict[str, str]) -> Iterator[Benchmark]:
    for name, cause in causes.items():
        short = re.sub(r"\s+", " ", redact(cause)).strip()[:_LONGEST_CAUSE]
        yield unusable(suite, name, f"it cannot be imported ({short}). {IMPORT_REMEDY}")


def _member(
    suite: Benchmark,
    name: str,
    adapter: Plugin,
    variants: list[Parameters],
    files: list[str],
    changes: dict[str, Any],
) -> Benchmark:
    declared = suite.settings
    usual = {
        "metrics": declared.metrics if "metrics" in declared.model_fields_set else ["wall_time"],
        "suite": declared.suite or files,
    }
    return replace(
        suite.with_settings(**usual | changes),
        name=f"{suite.name}.{name}",
        adapter=adapter,
        variants=tuple(variants),
        only=(),
    )


def _own_key(suite: Benchmark, key: str) -> str:
    return f"asv.{key}" if key in suite.settings.parameters else key


def _parent_folder(package: str) -> str:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise InputError(f"asv suites need {package}", remedy="Install it beside Nightbench.")
    return str(Path(spec.origin).parent.parent)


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
