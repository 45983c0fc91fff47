"""Finds asv and pytest suites in a project, and describes each member as a benchmark."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.servers import WORKER_FOLDER
from nightbench.errors import InputError
from nightbench.history.importers.asv import (
    ASV_CONF_FILES,
    asv_conf_file,
    metric_and_unit,
    parameter_axes,
    read_asv_conf,
)
from nightbench.model import Benchmark, Parameters
from nightbench.redaction import redact
from nightbench.runtime.plugin import Plugin

IMPORT_REMEDY = "Fix it, or set python to an interpreter that has what it imports."
_ASV_ADAPTER = WORKER_FOLDER / "asv_adapter.py"
_PYTEST_ADAPTER = WORKER_FOLDER / "pytest_adapter.py"
_ASV_PACKAGES = ("asv_runner", "pympler")
_LONGEST_CAUSE = 400
_ASV_FUNCTION = re.compile(rb"^\s*def (?:time|timeraw|peakmem|mem|track)_\w+\(", re.MULTILINE)
_PYTEST_BENCHMARK = re.compile(
    rb"def test\w*\((?:[^)]*[\s,])?(?:codspeed_)?benchmark\s*[,:)]"
    rb"|^\s*(?:@|pytestmark\b.*?)(?:pytest\.)?mark\.(?:codspeed_)?benchmark\b",
    re.MULTILINE,
)
_NOT_THE_PROJECT = ("node_modules", "site-packages", "build", "dist", "target", "__pycache__")
_MOST_FOLDERS = 5000


def asv_members(case: Case, caches: Path) -> Iterator[Benchmark]:
    suite = case.benchmark
    path = suite_path(case)
    folder = os.path.relpath(asv_folder(path), case.folder)
    conf = asv_conf_file(path) or asv_conf_file(path.parent)
    shared = {
        "folder": folder,
        "packages": {name: _parent_folder(name) for name in _ASV_PACKAGES},
        "caches": str(caches),
        "project": str(read_asv_conf(conf).get("project", "") if conf else ""),
        "conf_folder": os.path.relpath((conf or case.folder / folder).parent, case.folder),
    }
    found = case.ask(Plugin(_ASV_ADAPTER, shared))
    yield from _broken(suite, found["broken"])
    for about in found["benchmarks"]:
        axes = parameter_axes(about["param_names"], about["params"])
        keys = [_own_key(suite, key) for key in axes]
        spelled = list(zip(keys, axes.values(), about["params"], strict=True))
        options = shared | {"member": {"name": about["name"], "axes": spelled}}
        adapter = Plugin(_ASV_ADAPTER, options)
        variants = [dict(zip(keys, row, strict=True)) for row in itertools.product(*axes.values())]
        metric, unit = metric_and_unit(about["name"], str(about["unit"]))
        timeout_s = max(suite.settings.timeout_s, about["timeout"] or 0)
        changes: dict[str, Any] = {"timeout_s": timeout_s}
        for_cache = {
            "cache_key": about["setup_cache_key"],
            "timeout_s": max(timeout_s, about["setup_cache_timeout"] or 0),
        }
        preparation = Plugin(_ASV_ADAPTER, options | for_cache)
        if metric != "wall_time":
            changes |= {"metrics": [metric], "method": "turns", "calls": None}
            changes["repeats"] = suite.settings.repeats or 1
        yield replace(
            _member(suite, about["name"], adapter, variants or [{}], [folder], changes),
            preparation=preparation if about["setup_cache_key"] else None,
            reports=None if metric in ("wall_time", "peak_memory") else (metric, unit),
        )


def pytest_members(case: Case) -> Iterator[Benchmark]:
    suite, path = case.benchmark, suite_path(case)
    top = path if path.is_dir() else path.parent
    found = case.ask(Plugin(_PYTEST_ADAPTER, {"path": os.path.relpath(path, case.folder)}))

    def name_of(file: str) -> str:
        return os.path.relpath(case.folder / file, top)

    yield from _broken(suite, {name_of(file): cause for file, cause in found["broken"].items()})
    for about in found["benchmarks"]:
        file, test = about["file"], about["test"]
        name = name_of(file) + test
        if taken := suite.settings.parameters.keys() & about["variants"][0].keys():
            yield unusable(suite, name, f"it has a parameter {min(taken)} too. Rename yours.")
            continue
        # A folder of tests may hold the code under test, so only these are the benchmark.
        shared = [folder / "conftest.py" for folder in Path(file).parents]
        files = [
            file,
            *(str(conftest) for conftest in shared if (case.folder / conftest).is_file()),
        ]
        adapter = Plugin(
            _PYTEST_ADAPTER, {"member": {"file": file, "test": test, "ids": about["ids"]}}
        )
        yield _member(suite, name, adapter, about["variants"], files, {})


def suite_path(case: Case) -> Path:
    suite = case.benchmark
    path = case.folder / Path(suite.settings.suite_path or "").expanduser()
    if suite.revision and not path.is_relative_to(suite.revision.tree):
        path = suite.revision.path(path.resolve())
    if not path.exists():
        key = "asv" if suite.settings.asv else "pytest"
        remedy = f"Give {key} the suite's path, relative to the settings file."
        raise InputError("there is no such file or folder", path=path, remedy=remedy)
    return path


def unusable(suite: Benchmark, name: str, problem: str) -> Benchmark:
    """Return a member that fails with this message, so that nothing goes missing in silence."""
    full_name = f"{suite.name}.{name}" if name else suite.name
    return replace(
        suite.with_settings(parameters={}), name=full_name, problem=problem, only=(), parameters={}
    )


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
        parameters={},
    )


def _own_key(suite: Benchmark, key: str) -> str:
    return f"asv.{key}" if key in suite.settings.parameters else key


def _parent_folder(package: str) -> str:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise InputError(f"asv suites need {package}", remedy="Install it beside Nightbench.")
    return str(Path(spec.origin).parent.parent)


def asv_folder(path: Path) -> Path:
    """Return the folder of benchmarks, given that folder, asv.conf.json or that file's folder."""
    if file := asv_conf_file(path):
        folder = file.parent / str(read_asv_conf(file).get("benchmark_dir") or "benchmarks")
        if folder.is_dir() or not (path / "__init__.py").exists():
            return folder
    return path


def find_suites(project: Path) -> list[tuple[str, Path]]:
    """Return the settings key and the path of each suite. This reads files, and runs none."""
    asv: list[Path] = []
    tests: list[Path] = []
    for folder, names in _folders(project):
        scripts = [folder / name for name in names if name.endswith(".py")]
        if any(name in ASV_CONF_FILES for name in names):
            try:
                asv.append(Path(os.path.normpath(asv_folder(folder))))
            except InputError:  # The first run will say what is wrong with the file.
                asv.append(folder)
        elif "bench" in folder.name and any(_holds(file, _ASV_FUNCTION) for file in scripts):
            asv += [] if any(folder.is_relative_to(known) for known in asv) else [folder]
        tests += [file for file in scripts if _holds(file, _PYTEST_BENCHMARK)]
    found = [("asv", folder) for folder in dict.fromkeys(asv) if folder.is_dir()]
    return found + [("pytest", path) for path in _collecting(tests)]


def _collecting(files: list[Path]) -> list[Path]:
    """pytest finds test_*.py in a folder by itself. Another file has to be named."""
    usual = [file for file in files if file.stem.startswith("test_") or file.stem.endswith("_test")]
    others = [file for file in files if file not in usual]
    return [Path(os.path.commonpath(usual)), *others] if usual else others


def _folders(project: Path) -> Iterator[tuple[Path, list[str]]]:
    for number, (folder, inner, names) in enumerate(os.walk(project)):
        if number > _MOST_FOLDERS:
            return
        inner[:] = sorted(name for name in inner if name[0] != "." and name not in _NOT_THE_PROJECT)
        if "pyvenv.cfg" in names or "conda-meta" in inner:
            inner.clear()
        else:
            yield Path(folder), sorted(names)


def _holds(file: Path, pattern: re.Pattern[bytes]) -> bool:
    return file.is_file() and os.access(file, os.R_OK) and bool(pattern.search(file.read_bytes()))
