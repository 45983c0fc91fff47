"""Lists and runs the benchmarks of an asv suite, through asv's own runner."""

from __future__ import annotations

import gc
import hashlib
import importlib
import inspect
import os
import pickle
import pkgutil
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .loading import name_cleaner

if TYPE_CHECKING:
    from .server import Server

_CACHE_FILE = "cache.pickle"
_PARAMETER = "NIGHTBENCH_PARAMETER_"


class _Finder:
    """Finds a few top-level packages in given folders, and nothing else that lies beside them."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def answer(options: dict[str, Any]) -> dict[str, Any]:
    """Given a member, fill its cache. Otherwise, describe the suite."""
    clean = name_cleaner(options["revision"])
    root = _open(options)
    _import_runner_quickly()
    os.chdir(options["scratch"])
    if member := options.get("member"):
        _fill_cache(_find(root, member["name"]), root, options["caches"])
        return {}
    benchmarks, broken = _discover(root)
    fields = ("name", "param_names", "unit", "timeout", "setup_cache_key", "setup_cache_timeout")
    described = [
        {"params": _spellings(found, clean), **{key: getattr(found, key) for key in fields}}
        for found in benchmarks
    ]
    return {"benchmarks": described, "broken": broken}


def serve(options: dict[str, Any], server: Server) -> None:
    clean = name_cleaner(server.options["revision"])
    root = _open(options)
    if server.options["may_fork"]:  # A process whose memory is measured imports what asv does.
        _import_runner_quickly()
    # A plugin must see setup_cache run. So must a worker that outlives the shared caches.
    is_shared = Path(options["caches"]).is_dir() and not server.plugin
    caches = options["caches"] if is_shared else server.scratch

    def handle(request: dict[str, Any]) -> str | None:
        member = request["member"]
        benchmark = _find(root, member["name"])
        if not all(benchmark.params):
            return "one of its params has no values"
        index = 0
        for number, axis in enumerate(_spellings(benchmark, clean)):
            key, values, spellings = member["axes"][number]
            spelling = spellings[values.index(request["parameters"][key])]
            if spelling not in axis:
                raise LookupError(f"it has no parameter {spelling} here, only {', '.join(axis)}")
            index = index * len(axis) + axis.index(spelling)
        cache = _fill_cache(benchmark, root, caches) if benchmark.setup_cache_key else None
        if not server.fork():
            return None
        benchmark.set_param_idx(index)
        if cache:
            benchmark.set_cache(pickle.loads((cache / _CACHE_FILE).read_bytes()))
        with tempfile.TemporaryDirectory(dir=server.scratch) as own, _working_in(cache or own):
            return _run(benchmark, server.measure)

    server.serve(handle)


def _open(options: dict[str, Any]) -> Path:
    root = Path(options["folder"]).absolute()
    sys.meta_path.insert(0, _Finder({**options["packages"], root.name: str(root.parent)}))
    os.environ.update(
        ASV="true",
        ASV_PROJECT=options["project"],
        ASV_CONF_DIR=str(Path(options["conf_folder"]).resolve()),
        ASV_BUILD_DIR=str(Path.cwd()),
        ASV_ENV_NAME="existing-py" + sys.executable.replace(os.sep, "_"),
        ASV_ENV_DIR=sys.prefix,
        ASV_ENV_TYPE="existing",
        ASV_PYTHONPATH=os.environ.get("PYTHONPATH", ""),
    )
    # For the processes that a benchmark starts, which must also run this revision's code.
    search = [*sys.path[:2], *filter(None, os.environ["ASV_PYTHONPATH"].split(os.pathsep))]
    os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in search)
    return root


def _import_runner_quickly() -> None:
    """Import asv_runner without what takes most of that time, which every round would pay.

    It reads each installed package's metadata to find plugins, and imports numpy for ``mem_``.
    """
    import importlib.metadata

    def plugins() -> Iterator[Any]:
        for found in every():
            if getattr(found, "_path", Path("asv_bench")).name.startswith("asv_bench"):
                yield found

    def size_of(*objects: object) -> Any:
        return importlib.import_module("pympler.asizeof").asizeof(*objects)

    metadata: Any = importlib.metadata
    stand_in: Any = SimpleNamespace(asizeof=size_of)
    every, metadata.distributions = metadata.distributions, plugins
    sys.modules["pympler.asizeof"] = stand_in
    try:
        importlib.import_module("asv_runner.benchmarks")
    finally:
        metadata.distributions = every
        del sys.modules["pympler.asizeof"]


def _spellings(benchmark: Any, clean: Callable[[str], str]) -> list[list[str]]:
    """Return asv's ``repr`` of each parameter, made the same in every checkout and process."""
    axes = []
    for values, spellings in zip(benchmark._params, benchmark.params):  # noqa: B905
        axis = [clean(_sort_sets(*pair)) for pair in zip(values, spellings)]  # noqa: B905
        counts = Counter(axis)
        axes.append(
            [
                f"{text} ({axis[:number].count(text)})" if counts[text] > 1 else text
                for number, text in enumerate(axis)
            ]
        )
    return axes


def _sort_sets(value: Any, spelling: str, depth: int = 4) -> str:
    """Sort the sets within a value's ``repr``, whose order depends on the hash seed."""
    if "{" not in spelling or not depth:
        return spelling
    inner: Any = getattr(value, "__dict__", {}).values()
    if isinstance(value, (set, frozenset)) and not all(type(item) is int for item in value):
        items = ", ".join(sorted(_sort_sets(item, repr(item), depth - 1) for item in value))
        return spelling.replace("{" + ", ".join(map(repr, value)) + "}", "{" + items + "}")
    if isinstance(value, partial):
        inner = [*value.args, *value.keywords.values()]
    elif isinstance(value, (dict, list, tuple)):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
    for item in inner:
        spelling = _sort_sets(item, spelling, depth - 1)
    return spelling


def _discover(root: Path) -> tuple[list[Any], dict[str, str]]:
    """Return the benchmarks, and why each broken module failed. asv would give up at the first."""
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
    return list({benchmark.name: benchmark for benchmark in found}.values()), broken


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


def _fill_cache(benchmark: Any, root: Path, caches: str | Path) -> Path:
    """Return the folder of ``setup_cache``, which runs once for each checkout and environment."""
    declared = sorted(item for item in os.environ.items() if item[0].startswith(_PARAMETER))
    key = repr([str(root), sys.executable, benchmark.setup_cache_key, declared])
    folder = Path(caches, hashlib.sha256(key.encode()).hexdigest()[:16])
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
    """Time it as asv does: with a fresh set-up for every call, and no garbage collection."""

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
        may_repeat=bool(benchmark.number),
        finishes=inspect.iscoroutinefunction(benchmark.func),
    )


@contextmanager
def _working_in(folder: str | Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
