"""Lists and runs the tests that use the ``benchmark`` fixture, through the team's own pytest."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

_LONGEST_VALUE = 60
_FINE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_QUIET = ["-qq", "--capture=no", "--tb=no", "--no-header", "--no-summary", "--maxfail=0"]
# What a project's settings may switch on, and what would blur the timing or write files.
_OVERRIDES = {
    "xdist": ["-n0", "--dist=no"],
    "pytest_cov": ["--no-cov"],
    "benchmark": ["--benchmark-only", "--benchmark-enable", "--benchmark-quiet"],
}
_OUTPUTS = ("save", "autosave", "compare", "compare_fail", "json", "histogram", "cprofile")


def answer(options: dict[str, Any]) -> dict[str, Any]:
    session = _Session()
    status = session.run(options["path"], "--collect-only", "--continue-on-collection-errors")
    if status not in (*_FINE, pytest.ExitCode.TESTS_FAILED) and not session.broken:
        raise SystemExit(status)
    found = [
        {"file": file, "test": f"::{test}", "variants": _variants(items)}
        for (file, test), items in session.tests.items()
    ]
    found += [{"file": file, "test": "", "variants": [{}]} for file in session.skipped_modules]
    return {"benchmarks": found, "broken": session.broken}


def serve(options: dict[str, Any], parameters: dict[str, Any], measure: Callable[..., Any]) -> Any:
    session = _Session(parameters, measure)
    status = session.run(options["test"])
    if session.error:
        raise session.error
    if status not in _FINE:
        raise SystemExit(status)
    return session.skipped


class _Fixture:
    """Stands in for pytest-benchmark's where that is not installed."""

    def __init__(self) -> None:
        self.extra_info: dict[str, object] = {}

    def pedantic(self, target: Callable[[], object]) -> object:
        return target()


class _FixtureProvider:
    @pytest.fixture
    def benchmark(self) -> _Fixture:
        return _Fixture()


class _Session:
    def __init__(self, parameters: Any = None, measure: Any = None) -> None:
        self.tests: dict[tuple[str, str], list[Any]] = {}
        self.broken: dict[str, str] = {}
        self.skipped_modules: list[str] = []
        self.error: Exception | None = None
        self.skipped = "it does not call the benchmark fixture"
        self._parameters, self._measure = parameters, measure
        self._folder = Path.cwd()

    def run(self, target: str, *flags: str) -> int:
        self._target = target
        # Inherited from a test run around us, it would switch pytest-benchmark off.
        os.environ.pop("PYTEST_XDIST_WORKER", None)
        with tempfile.TemporaryDirectory() as cache:
            return pytest.main([target, *flags, *_QUIET, "-o", f"cache_dir={cache}"], [self])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Iterator[None]:
        early_config.known_args_namespace.no_cov = True
        for plugin, options in _OVERRIDES.items():
            if early_config.pluginmanager.hasplugin(plugin):
                args += options
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        config.args = [self._target]  # Or the paths in addopts would be collected too, and first.
        for name in _OUTPUTS:
            setattr(config.option, f"benchmark_{name}", None)
        if not hasattr(config.option, "benchmark_only"):
            config.addinivalue_line("markers", "benchmark: options of a benchmark")
            config.pluginmanager.register(_FixtureProvider())

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        for item in items:
            if "benchmark" in getattr(item, "fixturenames", ()):
                test = item.nodeid.partition("::")[2].partition("[")[0]
                self.tests.setdefault((self._file_of(item), test), []).append(item)
        if self._measure:
            items[:] = [
                item
                for siblings in self.tests.values()
                for item, variant in zip(siblings, _variants(siblings))  # noqa: B905
                if all(repr(self._parameters.get(key)) == repr(variant[key]) for key in variant)
            ][:1]
            if self.tests and not items:
                self.skipped = "it does not have these parameters here"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        outcome: Any = yield
        if fixturedef.argname == "benchmark" and not outcome.excinfo:
            fixture = outcome.get_result()
            if hasattr(fixture, "pedantic") and type(fixture).__module__ != f"{__name__}.measuring":
                fixture.__class__ = _measuring(type(fixture), self._measure)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped:
            is_plain = isinstance(report.longrepr, tuple)
            self.skipped = report.longrepr[2] if is_plain else "it is expected to fail"

    def pytest_collectreport(self, report: Any) -> None:
        self.pytest_runtest_logreport(report)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Iterator[None]:
        outcome: Any = yield
        if outcome.get_result().skipped and isinstance(collector, pytest.Module):
            # Its tests cannot be listed, so the module stands for them.
            file = self._file_of(collector)
            if b"benchmark" in (self._folder / file).read_bytes():
                self.skipped_modules.append(file)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        error = call.excinfo.value
        if call.when == "collect":
            error = error.__cause__ or error
            self.broken[self._file_of(node)] = f"{type(error).__name__}: {error}"
        if not isinstance(error, Exception):
            error = AssertionError(str(error))
        elif isinstance(error, pytest.FixtureLookupError):
            error = LookupError(f"there is no fixture {error.argname}")
        elif isinstance(error, AssertionError):
            # A failure is known by its last line, which must not be a remark about the fixture.
            error.args = (str(error).partition("\n +  ")[0],)
        self.error = self.error or error

    def _file_of(self, node: Any) -> str:
        return os.path.relpath(getattr(node, "path", None) or node.fspath, self._folder)


def _variants(items: list[Any]) -> list[dict[str, object]]:
    """A test's parameter sets. pytest's id stands in for values that are not plain."""
    specs: list[Any] = [getattr(item, "callspec", None) for item in items]
    if not all(specs):
        return [{}]
    plain = [{key: each for key, each in spec.params.items() if _is_plain(each)} for spec in specs]
    is_whole = all(len(each) == len(spec.params) for each, spec in zip(plain, specs))  # noqa: B905
    if is_whole and len({tuple(each.items()) for each in plain}) == len(plain):
        return plain
    key = "pytest_id" if any("id" in each for each in plain) else "id"
    return [{**each, key: spec.id} for each, spec in zip(plain, specs)]  # noqa: B905


def _is_plain(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= _LONGEST_VALUE and value.isprintable()
    return type(value) in (bool, int, float) and abs(value) < 2**63 and math.isfinite(value)


def _measuring(base: Any, measure: Callable[..., Any]) -> type:
    """The fixture keeps its identity and its other uses, and hands its function to Nightbench."""

    class Measuring(base):  # type: ignore[misc]
        __module__ = f"{__name__}.measuring"

        def __call__(self, function_to_benchmark: Any, *args: Any, **kwargs: Any) -> Any:
            result = measure(function_to_benchmark, args, kwargs)
            if result is None:  # A generator was used up, and the test may want to read it.
                return super().pedantic(lambda: function_to_benchmark(*args, **kwargs))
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
