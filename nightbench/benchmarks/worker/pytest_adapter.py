"""Lists and runs the tests of pytest-benchmark and pytest-codspeed, in the user's own pytest."""

from __future__ import annotations

import gc
import inspect
import math
import os
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .loading import name_cleaner

if TYPE_CHECKING:
    from .server import Server

_LONGEST_VALUE = 60
_FINE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_QUIET = ["-qq", "--capture=no", "--tb=no", "--no-header", "--no-summary", "--maxfail=0"]
# What a project's settings may switch on, and what would blur the timing or write files.
_OVERRIDES = {
    "xdist": ["-n0", "--dist=no"],
    "pytest_cov": ["--no-cov"],
    "benchmark": ["--benchmark-enable", "--benchmark-quiet"],
}
_OUTPUTS = ("save", "autosave", "compare", "compare_fail", "json", "histogram", "cprofile")
_NAMES = ("benchmark", "codspeed_benchmark")
"""Each is the name of a fixture and of a marker."""


def answer(options: dict[str, Any]) -> dict[str, Any]:
    _cache_rewritten_modules(options["revision"], options["bytecode"])
    session = _Session(options["revision"])
    status = session.run([options["path"]], options["scratch"], "--collect-only")
    if status not in (*_FINE, pytest.ExitCode.TESTS_FAILED) and not session.broken:
        raise SystemExit(status)
    found = [
        {
            "file": file,
            "test": f"::{test}",
            "variants": _variants(items, session.clean),
            "ids": [session.clean(item.name.partition("[")[2][:-1]) for item in items],
        }
        for (file, test), items in session.tests.items()
    ]
    found += [{"file": file, "test": "", "variants": [{}], "ids": []} for file in session.skipped]
    broken = {file: f"{type(error).__name__}: {error}" for file, error in session.broken.items()}
    return {"benchmarks": found, "broken": broken}


def serve(options: dict[str, Any], server: Server) -> None:
    files = [file for file in server.options["files"] if Path(file).exists()]
    if not files:
        raise LookupError(f"there is no {server.options['files'][0]} here")
    _cache_rewritten_modules(server.options["revision"], server.options["bytecode"])
    status = _Session(server.options["revision"], server).run(files, server.scratch)
    if status not in (*_FINE, pytest.ExitCode.TESTS_FAILED):
        raise SystemExit(status)


def _cache_rewritten_modules(revision: list[str], folder: str | None) -> None:
    """pytest caches its plugins' bytecode by itself, which must not reach the user's packages."""
    rewrite: Any = sys.modules["_pytest.assertion.rewrite"]
    if folder and (usual := getattr(rewrite, "get_cache_dir", None)):
        rewrite.get_cache_dir = lambda file: (
            usual(file)
            if file.resolve().is_relative_to(revision[1])
            else Path(f"{folder}/{usual(file)}")
        )


class _Fixture:
    """Stands in for CodSpeed's fixture, and for pytest-benchmark's where that is not installed."""

    def __init__(self) -> None:
        self.extra_info: dict[str, object] = {}

    def pedantic(self, target: Callable[[], object]) -> object:
        return target()


class _BenchmarkProvider:
    @pytest.fixture
    def benchmark(self) -> _Fixture:
        return _Fixture()


class _CodSpeedProvider:
    @pytest.fixture
    def codspeed_benchmark(self) -> _Fixture:
        return _Fixture()


class _Session:
    """A pytest plugin. With a server, it runs the tests that Nightbench asks for, in children."""

    def __init__(self, revision: list[str], server: Any = None) -> None:
        self.tests: dict[tuple[str, str], list[Any]] = {}
        self.broken: dict[str, BaseException] = {}
        self.skipped: dict[str, str] = {}
        """Why each module of benchmarks skips itself. It then stands for its tests."""
        self.clean = name_cleaner(revision)
        self._server, self._folder = server, Path.cwd()
        self._variants: dict[tuple[str, str], list[dict[str, object]]] = {}
        self._error: BaseException | None = None
        self._reason = ""

    def run(self, targets: list[str], scratch: str | Path, *flags: str) -> int:
        self._targets = targets
        # Inherited from a run around us, these would change what the plugins do.
        for name in ("PYTEST_XDIST_WORKER", "CODSPEED_ENV"):
            os.environ.pop(name, None)
        folders = ["-o", f"cache_dir={scratch}/cache", f"--basetemp={scratch}/pytest"]
        flags += ("--continue-on-collection-errors", *_QUIET, *folders)
        return pytest.main([*targets, *flags], [self])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Iterator[None]:
        early_config.known_args_namespace.no_cov = True
        for plugin, options in _OVERRIDES.items():
            if early_config.pluginmanager.hasplugin(plugin):
                args += options
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        config.args = self._targets  # Or the paths in addopts would be collected too, and first.
        for name in _NAMES:
            config.addinivalue_line("markers", f"{name}: a benchmark, or its options")
        if not hasattr(config.option, "benchmark_only"):
            config.pluginmanager.register(_BenchmarkProvider())
        config.pluginmanager.register(_CodSpeedProvider())
        for name in _OUTPUTS:
            setattr(config.option, f"benchmark_{name}", None)
        config.option.benchmark_only = config.option.benchmark_skip = False
        config.option.codspeed = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        for item in items:
            if _has_fixture(item) or any(map(item.get_closest_marker, _NAMES)):
                test = item.nodeid.partition("::")[2].partition("[")[0]
                self.tests.setdefault((self._file_of(item), test), []).append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        if not self._server:
            return None
        self._server.serve(self._handle)
        return True

    def _handle(self, request: dict[str, Any]) -> str | None:
        file = request["member"]["file"]
        if file in self.broken:
            raise self.broken[file]
        if file in self.skipped:
            return self.skipped[file]
        item = self._find((file, request["member"]["test"][2:]), request["parameters"])
        if self._server.options["may_fork"]:
            _set_up_shared_fixtures(item)
        if not self._server.fork():
            return None
        self._error, self._reason = None, "it does not call the benchmark fixture"
        if not _has_fixture(item):
            item.runtest = partial(self._measure_whole_test, item, item.runtest)
        # A child leaves the shared fixtures to the server, which still needs them.
        next_item = item.parent if self._server.is_child and _can_share_fixtures() else None
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        if self._error:
            raise self._error
        return self._reason

    def _find(self, key: tuple[str, str], parameters: dict[str, Any]) -> Any:
        if key not in self.tests:
            raise LookupError(f"there is no benchmark {'::'.join(key)} here")
        if key not in self._variants:
            self._variants[key] = _variants(self.tests[key], self.clean)
        for number, variant in enumerate(self._variants[key]):
            if all(repr(parameters.get(name)) == repr(value) for name, value in variant.items()):
                return self.tests[key][number]
        raise LookupError("it does not have these parameters here")

    def _measure_whole_test(self, item: Any, run_test: Callable[[], None]) -> None:
        if type(item) is pytest.Function and not inspect.iscoroutinefunction(item.obj):
            arguments = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
            self._measure_like_codspeed(item.obj, (), arguments, finishes=False)
        else:  # A plugin or unittest knows how to call it.
            self._measure_like_codspeed(run_test, finishes=False)

    def _measure_like_codspeed(self, *arguments: Any, **options: Any) -> Any:
        random.seed(0)
        gc.disable()
        return self._server.measure(*arguments, **options)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        outcome: Any = yield
        if fixturedef.argname in _NAMES and not outcome.excinfo:
            fixture, is_codspeed = outcome.get_result(), fixturedef.argname != "benchmark"
            measure = self._measure_like_codspeed if is_codspeed else self._server.measure
            if hasattr(fixture, "pedantic") and type(fixture).__module__ != f"{__name__}.measuring":
                fixture.__class__ = _measuring(type(fixture), partial(measure, finishes=False))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped:
            self._reason = _why_skipped(report)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Iterator[None]:
        outcome: Any = yield
        if outcome.get_result().skipped and isinstance(collector, pytest.Module):
            file = self._file_of(collector)
            if b"benchmark" in (self._folder / file).read_bytes():
                self.skipped[file] = _why_skipped(outcome.get_result())

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        error = call.excinfo.value
        if call.when == "collect":
            self.broken[self._file_of(node)] = error.__cause__ or error
        elif isinstance(error, pytest.FixtureLookupError):
            error = LookupError(f"there is no fixture {error.argname}")
        elif isinstance(error, AssertionError):
            # A failure is known by its last line, which must not be a remark about the fixture.
            error.args = (str(error).partition("\n +  ")[0],)
        self._error = self._error or error

    def _file_of(self, node: Any) -> str:
        return os.path.relpath(getattr(node, "path", None) or node.fspath, self._folder)


def _why_skipped(report: Any) -> str:
    return report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"


def _has_fixture(item: Any) -> bool:
    return any(name in _NAMES for name in getattr(item, "fixturenames", ()))


def _can_share_fixtures() -> bool:
    return hasattr(pytest, "version_tuple")  # From pytest 7 on.


def _set_up_shared_fixtures(item: Any) -> None:
    """Set up the test's fixtures of wider scopes, so that each child finds them ready.

    pytest has no call for that. So the test is run without its body and its other fixtures.
    """
    if not _can_share_fixtures() or not isinstance(item, pytest.Function):
        return
    test: Any = item
    test.session._setupstate.teardown_exact(test)
    known = test._fixtureinfo.name2fixturedefs
    names = [name for name in test.fixturenames if name in known]
    if shared := [name for name in names if known[name][-1].scope != "function"]:
        test.setup = lambda: [test._request.getfixturevalue(name) for name in shared]
        test.runtest = lambda: None
        test.config.hook.pytest_runtest_protocol(item=test, nextitem=test.parent)
        del test.setup, test.runtest


def _variants(items: list[Any], clean: Callable[[str], str]) -> list[dict[str, object]]:
    """Return a test's parameter sets. pytest's id stands in for values that are not plain."""
    specs: list[Any] = [getattr(item, "callspec", None) for item in items]
    if not all(specs):
        return [{}]
    plain = [_plain_values(spec.params, clean) for spec in specs]
    is_whole = sum(map(len, plain)) == sum(len(spec.params) for spec in specs)
    if is_whole and len({tuple(values.items()) for values in plain}) == len(plain):
        return plain
    key = "pytest_id" if any("id" in values for values in plain) else "id"
    return [{**plain[number], key: clean(spec.id)} for number, spec in enumerate(specs)]


def _plain_values(params: dict[str, Any], clean: Callable[[str], str]) -> dict[str, object]:
    values = {key: clean(value) if type(value) is str else value for key, value in params.items()}
    return {key: value for key, value in values.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= _LONGEST_VALUE and value.isprintable()
    return type(value) in (bool, int, float) and abs(value) < 2**63 and math.isfinite(value)


def _measuring(base: Any, measure: Callable[..., Any]) -> type:
    """Return a subclass of the fixture's class that hands the function to Nightbench."""

    class Measuring(base):  # type: ignore[misc]
        __module__ = f"{__name__}.measuring"

        def __call__(self, function_to_benchmark: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = measure(function_to_benchmark, args, kwargs)
            return super().pedantic(lambda: result)

        def pedantic(
            self,
            target: Any,
            args: Any = (),
            kwargs: Any = None,
            setup: Any = None,
            teardown: Any = None,
            rounds: int = 1,
            warmup_rounds: int = 0,
            iterations: int = 1,
        ) -> Any:
            in_use: list[Any] = []

            def tear_down() -> None:
                if teardown and in_use:
                    positional, named = in_use.pop()
                    teardown(*positional, **named)

            def next_round() -> Any:
                tear_down()
                in_use[:] = [(setup and setup()) or (args, kwargs or {})]
                return in_use[0]

            is_stepwise = setup or (teardown and iterations == 1)
            in_use += [] if is_stepwise else [(args, kwargs or {})]
            result = measure(
                target,
                args,
                kwargs,
                before_each=next_round if is_stepwise else None,
                calls=rounds * iterations,
                warmup=warmup_rounds * iterations,
            )
            tear_down()
            return super().pedantic(lambda: result)

    return Measuring
