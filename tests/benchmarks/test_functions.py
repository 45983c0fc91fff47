import subprocess
import sys

import pytest

from nightbench.benchmarks.worker.calling import Caller

MODULE = """
import asyncio, json, os, sys, time

def note(*words):
    with open("log", "a") as log:
        print(*words, file=log)

def load(size):
    note("load", size)
    return list(range(size))

def work(items, mode):
    note("work", len(items), repr(mode))

def nothing():
    pass

async def awaiting():
    await asyncio.sleep(0.06)

def generating():
    yield time.sleep(0.06)

def raising():
    print("noise")
    raise ValueError("no good")

def misusing():
    json.loads("")

def exiting():
    sys.exit(0)

def crashing():
    os.kill(os.getpid(), 9)

def hanging():
    time.sleep(600)

def where():
    note(sys.prefix, "nightbench" in sys.modules)

def decorated():
    return awaiting()

def partly():
    return generating()

async def streaming():
    yield await awaiting()

def mapping():
    return map(time.sleep, [0.06])

def submitting():
    from concurrent.futures import ThreadPoolExecutor
    return ThreadPoolExecutor().submit(time.sleep, 0.06)

def descend(depth):
    for _ in range(100):
        nothing()
    return depth and descend(depth - 1)

def recursing():
    from resource import RUSAGE_SELF, getrusage
    before = getrusage(RUSAGE_SELF).ru_minflt
    descend(900)
    return {"page_faults": getrusage(RUSAGE_SELF).ru_minflt - before}

async def ready():
    pass
"""


@pytest.fixture(autouse=True)
def _module(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/speed.py").write_text(MODULE)


@pytest.mark.parametrize("module", ["suite.speed", "suite/speed.py"])
def test_the_set_up_feeds_the_function(measure, tmp_path, undisturbed, module):
    measured = measure(
        function=f"{module}:work",
        setup=f"{module}:load",
        parameters={"size": 3, "mode": "it's {size}"},
        warmup=1,
        calls=2,
    )
    assert not measured.failures
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines == ["load 3", *['work 3 "it\'s {size}"'] * 3]


@pytest.mark.slow
def test_no_depth_of_the_stack_makes_each_call_map_memory(measure):
    measured = measure(function="suite.speed:recursing", metrics=["page_faults"])
    (faults,) = [each for each in measured.measurements if each.metric == "page_faults"]
    assert faults.value < 100  # Each such depth adds 100.


@pytest.mark.slow
def test_a_tiny_function_is_measured_without_its_process(measure):
    _, cpu_time, memory = measure(function="suite.speed:nothing").measurements
    # Starting Python alone takes a thousand times this much.
    assert 0 < cpu_time.value < 1e-5
    assert memory.value < 40 * 2**20


@pytest.mark.parametrize("warmup", [0, 1])
@pytest.mark.parametrize(
    "name", ["awaiting", "generating", "decorated", "partly", "streaming", "mapping", "submitting"]
)
def test_lazy_functions_are_run_to_their_end(measure, undisturbed, name, warmup):
    assert measure(function=f"suite.speed:{name}", warmup=warmup).measurements[0].value >= 0.05


def test_a_module_named_like_one_that_we_import_is_the_teams(measure, tmp_path):
    (tmp_path / "json.py").write_text("def loads(): open('ran', 'w')")
    assert not measure(function="json:loads", calls=1).failures
    assert (tmp_path / "ran").exists()


def test_an_empty_coroutine_does_not_pay_for_the_event_loop(measure):
    _, cpu_time, _ = measure(function="suite.speed:ready").measurements
    assert cpu_time.value < 1e-6


@pytest.mark.parametrize(
    "files",
    [
        {"bench/json.py": "import json\ndef loads(): open('ran', 'w').write(json.dumps(1))"},
        {"bench/time.py": "import time\ndef loads(): open('ran', 'w').write(str(time.time()))"},
        {"b/sums.py": "from .common import loads", "b/common.py": "def loads(): open('ran', 'w')"},
        {
            "a/b/sums.py": "from ..common import loads\nimport beside",
            "a/b/beside.py": "",
            "a/common.py": "def loads(): open('ran', 'w')",
            **dict.fromkeys(["a/__init__.py", "a/b/__init__.py"], ""),
        },
        {"email/utils.py": "def loads(): open('ran', 'w')", "email/__init__.py": ""},
    ],
)
def test_the_file_that_was_named_is_timed(measure, tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert not measure(function=f"{next(iter(files))}:loads", calls=1).failures
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"function": "suite.speed:raising"}, "ValueError: no good (suite/speed.py, line 26)"),
        ({"function": "suite.speed:misusing"}, "(char 0) (suite/speed.py, line 29)"),
        ({"function": "suite.speed:exiting"}, "instead of returning"),
        ({"function": "suite.speed:crashing"}, "killed by SIGKILL"),
        ({"function": "suite.speed:hanging", "timeout_s": 0.5}, "time limit"),
        ({"function": "suite.speed:absent"}, "no attribute 'absent'"),
        ({"function": "absent:name"}, "No module named 'absent'"),
        ({"function": "suite/os.py:getpid"}, "No such file"),
        ({"function": "suite.speed:nothing", "parameters": {"n": 1}}, "unexpected keyword"),
        ({"function": "suite.speed:nothing", "python": "env/bin/python"}, "no program"),
    ],
)
def test_a_failure_says_why(measure, table, message):
    (failure,) = measure(**table).failures
    assert message in failure.message


def test_the_teams_own_environment_needs_no_nightbench(measure, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    assert not measure(function="suite.speed:where", python="env/bin/python", calls=1).failures
    assert (tmp_path / "log").read_text().splitlines()[0] == f"{tmp_path / 'env'} False"


def test_looking_at_the_first_result_is_not_timed(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("nightbench.benchmarks.worker.calling.now", lambda: now[0])

    class SlowToInspect(type):
        def __getattr__(cls, name):
            now[0] += 100
            raise AttributeError(name)

    def work():
        now[0] += 1
        return SlowToInspect("Result", (), {})()

    assert Caller(work, [], {}, None, None, False).run(1).wall_s == 1
