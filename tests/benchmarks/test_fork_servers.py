"""What benchmarks share on a fork server, what they must not, and suites in a comparison."""

from dataclasses import replace

import psutil
import pytest

from nightbench.benchmarks.suites import asv_folder, find_suites
from nightbench.errors import InputError
from nightbench.runtime.plugin import Plugin, Skipped
from tests.support.pairs import ratio, value

pytestmark = pytest.mark.slow

ONLY_PYTEST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def outcomes(rounds):
    """Return "ran" for each benchmark, or else the head's message."""
    return {
        label: "ran" if found.head.measurements else (found.head.skipped or found.head.failures)[0]
        for label, found in rounds.items()
    }


def test_a_crash_a_hang_or_a_thread_costs_only_its_own_result(pairs, tmp_path):
    source = f"""
        import os, subprocess, threading, time
        def time_crash(): os.kill(os.getpid(), 11)
        def time_hang(): time.sleep(600)
        def time_fine(): pass
        class Leaves:
            def setup(self):
                threading.Thread(target=time.sleep, args=[600]).start()
                daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
                open(f"{tmp_path}/{{daemon.pid}}.pid", "w")
            def track_it(self): return 1
    """
    pairs.write({"b/a.py": source, "b/c.py": "def time_last(): pass"})
    members = [found.with_settings(timeout_s=3) for found in pairs.discover(asv="b")]
    pairs.discover = lambda **_: members
    found = outcomes(pairs.run())
    assert "SIGSEGV" in found.pop("a.time_crash").message
    assert "time limit" in found.pop("a.time_hang").message
    assert found == dict.fromkeys(["a.time_fine", "a.Leaves.track_it", "c.time_last"], "ran")
    daemons = {int(file.stem) for file in tmp_path.glob("*.pid")}
    alive = [p for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"]
    assert daemons
    assert not daemons & {process.pid for process in alive}


@pytest.mark.parametrize(
    ("at_import", "check", "is_forked"),
    [
        ("random.seed(1)", "assert FIRST == random.Random(1).random()", True),
        ("threading.Thread(target=time.sleep, args=[60]).start()", "assert THREADS == 2", False),
        ("file = open(__file__)", "assert file.read(6) == 'import'", False),
    ],
)
def test_a_child_finds_what_a_fresh_process_would(pairs, at_import, check, is_forked):
    pairs.write(
        {
            "lib.py": f"import os, random, threading, time\n{at_import}\nSERVER = os.getpid()\n"
            "def work():\n    FIRST, THREADS = random.random(), threading.active_count()\n"
            f"    {check}\n    return {{'forked': os.getpid() != SERVER}}"
        }
    )
    table = {"function": "lib:work", "metrics": ["forked"], "warmup": 0, "calls": 1}
    rounds = pairs.run(**table)
    assert [value(found.head, "forked") for found in rounds.values()] == [is_forked]


def test_a_childs_peak_memory_is_that_of_a_fresh_process(pairs):
    source = "held = b'x' * 2**25\ndef work(): b'x' * {}"
    pairs.write({"lib.py": source.format(1)}, {"lib.py": source.format(2**25)})
    (forked,) = pairs.run(function="lib:work").values()
    (fresh,) = pairs.run(function="lib:work", metrics=["peak_memory"]).values()
    for side in ("base", "head"):
        expected = value(getattr(fresh, side), "peak_memory")
        assert value(getattr(forked, side), "peak_memory") == pytest.approx(expected, rel=0.08)


def test_set_ups_run_once_for_each_checkout(pairs, tmp_path):
    source = f"""
        def setup_cache(): print("cache", file=open("{tmp_path}/log", "a"))
        def time_one(): pass
        def time_two(): pass
    """
    pairs.write({"b/a.py": source})
    rounds = pairs.run(2, asv="b", setup=f"echo setup >> {tmp_path}/log")
    assert set(outcomes(rounds).values()) == {"ran"}
    assert sorted((tmp_path / "log").read_text().split()) == ["cache"] * 2 + ["setup"] * 2


def test_a_set_up_that_another_has_undone_runs_again(pairs):
    table = {"setup": "echo {n} > n", "command": """echo "{\\"n\\": $(cat n)}" > {results}"""}
    rounds = pairs.run(2, parameters={"n": [1, 2]}, **table)
    assert [found.head.measurements[0].value for found in rounds.values()] == [1, 2]


def test_the_checkouts_absolute_path_means_the_revision(pairs):
    pairs.write({"n": '{"n": 1}'}, {"n": '{"n": 2}'})
    command = f"cat {pairs.checkout}/n > {{results}}; test $OTHER = {pairs.checkout}2; cmp $OWN n"
    env = {"OWN": f"{pairs.checkout}/n", "OTHER": f"{pairs.checkout}2"}
    (found,) = pairs.run(command=command, env=env).values()
    assert not found.head.failures
    assert [side.measurements[0].value for side in (found.base, found.head)] == [1, 2]


def test_bytecode_is_cached_and_never_outside_the_revision(pairs, tmp_path):
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages/installed.py").write_text("")
    pairs.write({"lib.py": "import installed\ndef work(): pass"})
    env = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(tmp_path / "packages")}
    assert outcomes(pairs.run(function="lib:work", env=env)) == {"s": "ran"}
    assert list(pairs.revisions[1].tree.glob("__pycache__/lib.*.pyc"))
    assert not list((tmp_path / "packages").rglob("*.pyc"))


def test_asv_parameters_have_one_name_in_every_checkout_and_process(pairs):
    source = """
        import os
        from functools import partial
        def track_it(value):
            assert os.environ["ASV_PROJECT"] == "demo"
            assert os.path.exists(os.environ["ASV_CONF_DIR"] + "/asv.conf.json")
            return 1 + (os.environ["ASV_COMMIT"][:4] == "head")
        track_it.params = [[partial(track_it), {"f": track_it}, [set("abcdef")], __file__]]
    """
    conf = "{project: 'demo', /* \"benchmark_dir\": \"old\", */ benchmark_dir: 'b',}"
    pairs.write({"b/a.py": source, "asv.conf.json": conf})
    rounds = pairs.run(asv="asv.conf.json")
    assert [label.partition("=")[2][:-1] for label in rounds] == [
        "functools.partial(<function track_it>)",
        "{'f': <function track_it>}",
        "[{'a', 'b', 'c', 'd', 'e', 'f'}]",
        "b/a.py",
    ]
    assert [ratio(found, "value") for found in rounds.values()] == [2] * 4


def test_an_asv_cache_has_its_own_time_limit(pairs):
    source = "def setup_cache(): pass\nsetup_cache.timeout = 900\ndef time_it(): pass"
    pairs.write({"b/a.py": source})
    (member,) = pairs.discover(asv="b")
    assert (member.settings.timeout_s, member.preparation.options["timeout_s"]) == (600, 900)


def test_a_broken_asv_conf_is_named(tmp_path):
    (tmp_path / "asv.conf.json").write_text("{\nbenchmark_dir: }")
    with pytest.raises(InputError, match=r"asv.conf.json.*not JSON5 \(line 2"):
        asv_folder(tmp_path)


def test_pytest_suites_run_as_their_own_tools_run_them(pairs, tmp_path):
    source = f"""
        import gc, itertools, time, types
        import pytest

        @pytest.fixture(scope="session")
        def data():
            print("made", file=open("{tmp_path}/log", "a"), flush=True)
            yield [1]
            print("removed", file=open("{tmp_path}/log", "a"), flush=True)

        @pytest.mark.benchmark
        def test_marked(data):
            assert data == [1] and not gc.isenabled()

        def test_codspeed(codspeed_benchmark, data):
            assert codspeed_benchmark(lambda **named: named, **{{"class": 1}}) == {{"class": 1}}

        @pytest.mark.parametrize("file", [__file__])
        def test_generators(benchmark, file, monkeypatch):
            monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
            endless = benchmark.pedantic(lambda: (n for n in itertools.count()), rounds=2)
            assert next(endless) == 0
    """
    pairs.write({"test_a.py": source}, {"test_b.py": "def test_new(benchmark): benchmark(int)"})
    members = pairs.discover(pytest=".", env=ONLY_PYTEST)
    pairs.discover = lambda **_: members[:3]
    names = ["test_marked", "test_codspeed", "test_generators (file=test_a.py)"]
    rounds = pairs.run()
    assert outcomes(rounds) == {f"test_a.py::{name}": "ran" for name in names}
    assert all(value(found.base) > 0 for found in rounds.values())
    assert (tmp_path / "log").read_text().split() == ["made", "made", "removed", "removed"]
    pairs.discover = lambda **_: members[3:]
    (new,) = pairs.run().values()
    assert (bool(new.head.measurements), len(new.base.failures)) == (True, 1)
    assert "there is no test_b.py here" in new.base.failures[0].message


def test_a_test_is_chosen_by_its_pytest_id(pairs):
    source = "import pytest\n@pytest.mark.parametrize('n', [1, 2], ids=['a.b', 'c'])\n"
    pairs.write({"test_a.py": source + "def test_x(benchmark, n): pass"})
    table = pairs.discover(command="true")[0].with_settings(
        command=None, pytest=".", env=ONLY_PYTEST
    )
    (chosen,) = pairs.runner.discover(replace(table, only=("s.test_x[a.b]",)))
    assert chosen.parameters == {"n": 1}
    with pytest.raises(InputError, match=r"There are s.test_a.py::test_x\[a.b\]"):
        pairs.runner.discover(replace(table, only=("s.test_x[d]",)))


@pytest.mark.parametrize(
    "source",
    [
        "@pytest.mark.benchmark\ndef test_it(): pass",
        "pytestmark = [pytest.mark.codspeed_benchmark()]",
        "def test_it(codspeed_benchmark): pass",
    ],
)
def test_a_codspeed_suite_is_found(tmp_path, source):
    (tmp_path / "test_it.py").write_text(source)
    assert find_suites(tmp_path) == [("pytest", tmp_path / "test_it.py")]


def test_a_plugin_runs_around_each_member(pairs, tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import sys\nevents = []\n"
        "def start(options): events.append('b.a' in sys.modules)\n"
        "def before_setup(options): events.append('b.a' in sys.modules)\n"
        "def profile(run, calls, options): run(2); return events + sys.modules['b.a'].calls\n"
        "def finish(answer, options): return [*answer, options['last']]"
    )
    source = """
        calls = []
        def time_fine(): calls.append("call")
        def time_broken(): 1 / 0
        class Skips:
            def setup(self): raise NotImplementedError
            def time_it(self): pass
    """
    pairs.write({"b/a.py": source})
    plugin = Plugin(tmp_path / "plugin.py", {"last": "end"})
    members = pairs.discover(asv="b")
    answers = {found.name: answer for found, answer in pairs.runner.run_plugin(members, plugin)}
    assert answers["s.a.time_fine"] == [False, True, "call", "call", "end"]
    assert "ZeroDivisionError" in str(answers["s.a.time_broken"])
    assert isinstance(answers["s.a.Skips.time_it"], Skipped)
