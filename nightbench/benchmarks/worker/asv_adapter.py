"""Lists and runs the benchmarks of an asv suite, through asv's own runner."""

from __future__ import annotations

import gc
import hashlib
import importlib
import os
import pickle
import pkgutil
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from statistics import median
from typing import Any

_CACHE_FILE = "cache.pickle"


class _Finder:
    """Finds a few top-level packages in given folders, and nothing else that lies beside them."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def answer(options: dict[str, Any]) -> dict[str, Any]:
    """Given a benchmark's name, fill its cache. Otherwise, describe the suite."""
    root = _open(options)
    if "name" in options:
        _fill_cache(_find(root, options["name"]), options)
        return {}
    with tempfile.TemporaryDirectory() as scratch, _working_in(Path(scratch)):
        benchmarks, broken = _discover(root)
    fields = ("name", "param_names", "params", "unit", "timeout", "setup_cache_key")
    described = [{key: getattr(each, key) for key in fields} for each in benchmarks]
    return {"benchmarks": described, "broken": broken}


def serve(options: dict[str, Any], parameters: dict[str, Any], measure: Callable[..., Any]) -> Any:
    root = _open(options)
    benchmark = _find(root, options["name"])
    if not all(benchmark.params):
        return "one of its params has no values"
    chosen = [
        spellings[values.index(parameters[key])] for key, values, spellings in options["axes"]
    ]
    index = 0
    for spelling, axis in zip(chosen, benchmark.params):  # noqa: B905
        if spelling not in axis:
            return f"it has no parameter {spelling} here"
        index = index * len(axis) + axis.index(spelling)
    benchmark.set_param_idx(index)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if benchmark.setup_cache_key:
            folder = _fill_cache(benchmark, options)
            benchmark.set_cache(pickle.loads((folder / _CACHE_FILE).read_bytes()))
        with _working_in(folder):
            return _run(benchmark, measure)


def _open(options: dict[str, Any]) -> Path:
    root = Path(options["folder"]).absolute()
    sys.meta_path.insert(0, _Finder({**options["lent"], root.name: str(root.parent)}))
    os.environ.update(ASV="true", ASV_BUILD_DIR=str(Path.cwd()), ASV_CONF_DIR=str(root.parent))
    os.environ["ASV_PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    # For the processes that a benchmark starts, which must also run this revision's code.
    search = [*sys.path[:2], *filter(None, os.environ["ASV_PYTHONPATH"].split(os.pathsep))]
    os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(each).absolute()) for each in search)
    return root


def _discover(root: Path) -> tuple[list[Any], dict[str, str]]:
    """asv gives up on a suite with one broken module. Here the others go on."""
    from asv_runner.discovery import disc_benchmarks

    broken: dict[str, str] = {}
    leaves = list(_import_all(root.name, broken))
    try:
        found = list(disc_benchmarks(str(root), ignore_import_errors=True))
    except Exception as whole_error:
        found, known = [], len(broken)
        for module in leaves:
            try:
                found += disc_benchmarks(module)
            except Exception as error:
                broken[module.partition(".")[2]] = _describe(error)
        if len(broken) == known:
            broken[""] = _describe(whole_error)
    return list({each.name: each for each in found}.values()), broken


def _import_all(name: str, broken: dict[str, str]) -> Iterator[str]:
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        broken[name.partition(".")[2]] = _describe(error)
        return
    if not hasattr(module, "__path__"):
        yield name
    for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        yield from _import_all(inner.name, broken)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _find(root: Path, name: str) -> Any:
    from asv_runner.discovery import get_benchmark_from_name

    try:
        return get_benchmark_from_name(str(root), name)
    except Exception:
        # For a name that does not tell its module, asv imports them all, broken ones included.
        for benchmark in _discover(root)[0]:
            if benchmark.name == name:
                return benchmark
        raise


def _fill_cache(benchmark: Any, options: dict[str, Any]) -> Path:
    """Once for each revision and interpreter. Its files stay there for the benchmarks to find."""
    declared = [os.environ.get(name) for name in options["variables"]]
    key = repr([str(Path.cwd()), sys.executable, benchmark.setup_cache_key, declared])
    folder = Path(options["caches"], hashlib.sha256(key.encode()).hexdigest()[:16])
    if not (folder / _CACHE_FILE).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with _working_in(folder):
            cache = benchmark.do_setup_cache()
        (folder / ".partial").write_bytes(pickle.dumps(cache))
        (folder / ".partial").replace(folder / _CACHE_FILE)
    return folder


def _run(benchmark: Any, measure: Callable[..., Any]) -> str | None:
    from asv_runner.benchmarks.mark import SkipNotImplemented
    from asv_runner.benchmarks.time import TimeBenchmark
    from asv_runner.benchmarks.timeraw import TimerawBenchmark

    if benchmark.do_setup():
        with suppress(Exception):  # It may miss what the set-up did not get to.
            benchmark.do_teardown()
        return "its set-up skips it"
    try:
        if isinstance(benchmark, TimerawBenchmark):
            measure(lambda: median(benchmark.do_run()["samples"]), calls=1, warmup=0)
        elif isinstance(benchmark, TimeBenchmark):
            _time(benchmark, measure)
        else:
            measure(partial(_reported, benchmark), calls=1, warmup=0)
    except SkipNotImplemented as reason:
        return str(reason) or "it skips itself"
    finally:
        benchmark.do_teardown()
    return None


def _reported(benchmark: Any) -> object:
    from asv_runner.benchmarks.mark import SkipNotImplemented

    value = benchmark.do_run()
    if isinstance(value, dict) and value.keys() >= {"samples", "number"}:  # It timed itself.
        value = median(value["samples"])
    if isinstance(value, float) and value != value:
        raise SkipNotImplemented("it returned NaN")
    return value


def _time(benchmark: Any, measure: Callable[..., Any]) -> None:
    """As in asv: a fresh set-up for every call, and no garbage collection during it."""

    def set_up_again() -> None:
        gc.enable()
        benchmark.redo_setup()
        gc.disable()

    gc.disable()
    measure(
        benchmark.func,
        benchmark._build_params(),
        before_each=set_up_again if benchmark._setups else None,
        calls=benchmark.number or None,
        warmup=0 if benchmark.warmup_time == 0 and benchmark.number else None,
    )


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
