import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from nightbench.benchmarks.declared import split_selection
from nightbench.benchmarks.discovery import check_suite, discovered
from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.steps import outcome_of, run_benchmark
from nightbench.errors import InputError
from nightbench.formats.messages import failure_in_brief
from nightbench.model import Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from nightbench.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("undisturbed")

ASV_SUITE = """
    import os, time
    from asv_runner.benchmarks.mark import skip_benchmark

    def note(event):
        with open(os.environ["LOG"], "a") as file:
            print(event, file=file)

    class Sorting:
        params = [[10], ["up", (1, 2)]]
        param_names = ["array size", "order"]
        number = 2

        def setup(self, size, order):
            if order != "up":
                raise NotImplementedError
            time.sleep(0.3)
            self.fresh = True

        def teardown(self, size, order):
            note("teardown")

        def time_once(self, size, order):
            assert self.fresh and size == 10
            self.fresh = False
            time.sleep(0.01)

    class Cached:
        params = [1, 2]
        unit = "bytes"

        def setup_cache(self):
            note("cache")
            with open("made.txt", "w") as file:
                file.write("7")
            return 100

        def track_sum(self, cache, n):
            return cache + int(open("made.txt").read()) + n

    def peakmem_block():
        b"x" * 200_000_000

    def mem_list():
        return [None] * 1000

    def time_broken():
        raise KeyError("lost")

    @skip_benchmark
    def time_never():
        pass
"""
PYTEST_SUITE = """
    import time
    import pytest

    @pytest.fixture
    def slow_fixture():
        time.sleep(0.3)
        yield 0.01

    def test_no_benchmark():
        assert False

    @pytest.mark.benchmark(group="naps")
    @pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.skip(reason="too big"))])
    def test_nap(benchmark, slow_fixture, n):
        benchmark.extra_info["n"] = n
        assert benchmark(lambda: time.sleep(slow_fixture) or 5) == 5

    class TestLists:
        @pytest.mark.parametrize("items", [[3, 1]], ids=["short"])
        def test_pop(self, benchmark, items):
            ended = []
            last = benchmark.pedantic(
                list.pop, setup=lambda: ((items[:],), {}), teardown=ended.append, rounds=3
            )
            assert (last, ended) == (1, [[3]] * 3)

    def test_wrong(benchmark):
        assert benchmark(int) == 1
"""


@pytest.fixture(autouse=True)
def _no_pytest_plugins(monkeypatch):
    """Importing them takes most of a suite's time. One test loads those that matter."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def suite(**table):
    settings = BenchmarkSettings.model_validate({"repeats": 1, **table})
    return Benchmark("s", settings, Path.cwd())


def benchmarks_in(benchmark):
    with discovered(benchmark) as members:
        return members


def measured(benchmark):
    found = Measured.join(measure_parameter_sets(benchmark))
    values = {
        (each.benchmark.removeprefix("custom.s."), each.metric, *each.parameters.items()): each
        for each in found.measurements
    }
    failures = {each.benchmark.removeprefix("custom.s."): each.message for each in found.failures}
    return values, failures, found


@pytest.fixture
def bare_python(tmp_path):
    """It has neither Nightbench nor asv's runner."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return str(tmp_path / "venv/bin/python")


@pytest.mark.slow
def test_an_asv_suite_runs_as_it_is_and_what_fails_costs_the_rest_nothing(bare_python):
    write({"bench/__init__.py": "", "bench/a.py": ASV_SUITE, "bench/b.py": "import absent"})
    log = Path("log").absolute()
    benchmark = suite(asv="bench", python=bare_python, env={"LOG": str(log)})
    values, failures, found = measured(benchmark)

    timed = values.pop(("a.Sorting.time_once", "wall_time", ("array size", 10), ("order", "up")))
    assert 0.01 <= timed.value < 0.3
    assert 200e6 < values.pop(("a.peakmem_block", "peak_memory")).value < 300e6
    assert 8000 <= values.pop(("a.mem_list", "object_size")).value < 8200
    assert {key: (each.value, each.unit) for key, each in values.items()} == {
        ("a.Cached.track_sum", "value", ("param1", 1)): (108, "B"),
        ("a.Cached.track_sum", "value", ("param1", 2)): (109, "B"),
    }
    assert log.read_text().split().count("cache") == 1
    assert log.read_text().split().count("teardown") == 3 + 1
    assert not Path("made.txt").exists()
    assert sorted(failures) == ["a.time_broken", "b"]
    assert "No module named 'absent'). Fix it, or set python" in failures["b"]
    assert "KeyError: 'lost' (bench/a.py, line" in failures["a.time_broken"]
    assert "--benchmark s.a.time_broken" in failures["a.time_broken"]
    outcome = outcome_of(benchmark, found)
    assert "order=(1, 2)): its set-up skips it" in outcome.facts["skipped"]
    assert len(outcome.measurements) == 5
    assert set(timed.machine.versions) >= {"python", "kernel"}
    assert "dagster" not in timed.machine.versions


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    ["--benchmark-skip --benchmark-disable --benchmark-autosave -n 2", "-p no:benchmark"],
    ids=["with pytest-benchmark", "without"],
)
def test_a_pytest_suite_runs_as_it_is(options, monkeypatch):
    if "no:benchmark" not in options:
        monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    write({"t/test_a.py": PYTEST_SUITE, "t/test_b.py": "import absent"})
    write({"pytest.ini": f"[pytest]\naddopts = --strict-markers {options}"})
    values, failures, found = measured(suite(pytest="t"))
    assert 0.01 <= values.pop(("test_a.py::test_nap", "wall_time", ("n", 1))).value < 0.3
    assert list(values) == [("test_a.py::TestLists::test_pop", "wall_time", ("id", "short"))]
    assert sorted(failures) == ["test_a.py::test_wrong", "test_b.py"]
    assert "assert 0 == 1" in failure_in_brief(failures["test_a.py::test_wrong"])
    assert "summary" not in failures["test_a.py::test_wrong"]
    assert "No module named 'absent'" in failures["test_b.py"]
    assert found.skipped == ["s.test_a.py::test_nap (n=2): Skipped: too big"]
    assert not Path(".benchmarks").exists() or not any(Path(".benchmarks").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "files", "message"),
    [
        ({"asv": "b"}, {}, "no such file or folder. Give asv"),
        ({"asv": "b"}, {"b/x.py": "def helper(): pass"}, "holds no benchmark. Name its functions"),
        ({"asv": "b"}, {"b/__init__.py": "1/0"}, "cannot be imported .ZeroDivisionError"),
        ({"pytest": "b"}, {"b/test_x.py": "def test_x(): pass"}, "holds no benchmark. Give a test"),
        ({"pytest": "b"}, {"b/conftest.py": "import absent"}, "cannot be imported.*absent.*Fix"),
    ],
)
def test_a_suite_that_gives_nothing_says_what_to_do(table, files, message):
    write(files)
    with pytest.raises(InputError, match=message):
        check_suite(suite(**table))


@pytest.mark.slow
def test_what_a_set_up_allocates_is_not_the_benchmarks():
    source = "def setup(): bytearray(9_000_000)\ndef time_it(): bytearray(300_000)"
    write({"b/a.py": source})
    values, _, _ = measured(suite(asv="b", metrics="allocated_memory", calls=1))
    assert 300_000 <= values["a.time_it", "allocated_memory"].value < 310_000


@pytest.mark.slow
def test_a_member_is_chosen_by_its_name_its_class_or_its_last_part():
    write({"asv.conf.json": '{"benchmark_dir": "b"}', "b/a.py": ASV_SUITE})
    write({"nightbench.toml": '[benchmarks.s]\nasv = "."\n[benchmarks.t]\ncommand = "true"'})
    names = ["s.a.mem_list", "custom.s.a.Cached", "s.time_once"]
    (chosen,) = split_selection(load_settings(), names)
    members = benchmarks_in(chosen)
    assert [(each.name, *each.settings.metrics, each.settings.suite) for each in members] == [
        ("s.a.mem_list", "object_size", ["b"]),
        ("s.a.Cached.track_sum", "value", ["b"]),
        ("s.a.Sorting.time_once", "wall_time", ["b"]),
    ]
    with pytest.raises(InputError, match=r"Did you mean s\.a\.mem_list"):
        discovered(replace(chosen, only=("s.a.mem_lits",))).__enter__()
    with pytest.raises(InputError, match=r"no benchmark 't\.x'"):
        split_selection(load_settings(), ["t.x"])


def test_a_short_name_that_may_be_in_a_broken_module_is_told_so():
    write({"b/a.py": "def time_sorted(): pass", "b/c.py": "import absent\ndef time_sort(): pass"})
    with pytest.raises(InputError, match=r"may be in s\.c, but it cannot be imported.*absent"):
        benchmarks_in(replace(suite(asv="b"), only=("s.time_sort",)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "failed", "words"),
    [("s.time_bad", ["custom.s.a.time_bad"], "ZeroDivision"), ("s.time_bda", [], "no benchmark")],
)
def test_a_chosen_member_that_gives_nothing_fails_no_other(name, failed, words):
    write({"b/a.py": "def time_bad(): 1 / 0\ndef time_good(): pass"})
    outcome = run_benchmark(
        SimpleNamespace(output=Path()), replace(suite(asv="b"), only=(name,)), None
    )
    (check,) = outcome.checks
    assert ([each.benchmark for each in outcome.failures], check.passed) == (failed, False)
    assert words in check.detail


@pytest.mark.slow
def test_paths_in_addopts_do_not_put_another_test_in_a_members_place():
    source = "import time\ndef test_it(benchmark): benchmark.pedantic(time.sleep, ({},))"
    write({"other/test_quick.py": source.format(0), "t/test_slow.py": source.format(0.02)})
    write({"t/test_broken.py": "import absent", "pytest.ini": "[pytest]\naddopts = -x other"})
    values, failures, _ = measured(suite(pytest="t"))
    assert (list(values), list(failures)) == (
        [("test_slow.py::test_it", "wall_time")],
        ["test_broken.py"],
    )
    assert values["test_slow.py::test_it", "wall_time"].value >= 0.02


@pytest.mark.slow
def test_a_module_of_benchmarks_that_skips_itself_is_listed():
    source = "import pytest\npytest.importorskip('absent')\ndef test_it({}): pass"
    write({"t/test_a.py": source.format("benchmark"), "t/test_b.py": source.format("")})
    values, failures, found = measured(suite(pytest="t"))
    (skipped,) = found.skipped
    assert skipped.startswith("s.test_a.py: Skipped: could not import 'absent'")
    assert not values | failures


@pytest.mark.slow
def test_addopts_that_stop_pytest_get_a_remedy_that_works():
    write({"test_a.py": "def test_it(benchmark): pass", "pytest.ini": "[pytest]\naddopts = --odd"})
    with pytest.raises(InputError, match='PYTEST_ADDOPTS = "-o addopts="'):
        check_suite(suite(pytest="."))
    assert "1 benchmark" in check_suite(suite(pytest=".", env={"PYTEST_ADDOPTS": "-o addopts="}))


@pytest.mark.slow
def test_an_asv_member_that_skips_itself_in_its_only_call_is_listed():
    source = """
        from asv_runner.benchmarks.mark import SkipNotImplemented
        def peakmem_skip(): raise SkipNotImplemented("no GPU")
        def track_nan(): return float("nan")
        def track_samples(): return {"samples": [1, 2, 9], "number": 1}
        def time_empty(backend): pass
        time_empty.params = [[]]
    """
    write({"b/a.py": source})
    values, failures, found = measured(suite(asv="b"))
    assert (values["a.track_samples", "value"].value, failures) == (2, {})
    assert sorted(found.skipped) == [
        "s.a.peakmem_skip: no GPU",
        "s.a.time_empty: one of its params has no values",
        "s.a.track_nan: it returned NaN",
    ]


@pytest.mark.slow
def test_a_pytest_member_that_fails_as_expected_in_its_only_call_is_listed():
    source = "import pytest\n@pytest.mark.xfail\ndef test_it(benchmark): benchmark.pedantic(len)"
    write({"test_a.py": source})
    *_, found = measured(suite(pytest="."))
    assert found.skipped == ["s.test_a.py::test_it: it is expected to fail"]
