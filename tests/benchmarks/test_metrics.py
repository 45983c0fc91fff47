import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.environment import interpreter_of
from nightbench.model import Benchmark
from nightbench.runtime.machine import bare_machine, this_machine
from nightbench.settings.benchmarks import BenchmarkSettings

pytestmark = pytest.mark.usefixtures("undisturbed")


def by_metric(measured):
    assert not measured.failures
    return {each.metric: each for each in measured.measurements}


@pytest.mark.parametrize(
    ("body", "least", "most"),
    [
        ("bytearray(300_000)", 300_000, 310_000),
        ("m = mmap.mmap(-1, 40_000_000); m[::4000] = bytes(10_000)", 35e6, 41e6),
    ],
    ids=["traced", "outside Python's allocator"],
)
def test_allocated_memory_is_the_calls_own(measure, tmp_path, body, least, most):
    source = f"import mmap\nkept = b'x' * 50_000_000\ndef work():\n    {body}"
    (tmp_path / "m.py").write_text(source)
    found = by_metric(measure(function="m:work", metrics=["allocated_memory"]))
    assert least <= found["allocated_memory"].value <= most
    assert found["peak_memory"].value > 50e6


def test_the_named_keys_of_a_returned_dict_are_results(measure, tmp_path):
    source = "def work():\n    return {'accuracy': 0.9, 'loss': float('nan'), 'other': 1}"
    (tmp_path / "m.py").write_text(source)
    found = by_metric(measure(function="m:work", metrics=["accuracy"], repeats=2))
    assert (found["accuracy"].samples, found["accuracy"].lower_is_better) == ([0.9, 0.9], False)
    assert "other" not in found
    for metric, message in [("loss", "loss is nan"), ("f1", "has no 'f1', only 'accuracy'")]:
        (failure,) = measure(function="m:work", metrics=[metric]).failures
        assert message in failure.message


def test_a_command_that_writes_results_keeps_its_own_time_when_asked(measure):
    command = """echo '{"accuracy": 0.9}' > {results}"""
    (only,) = measure(command=command).measurements
    assert (only.benchmark, only.metric, only.value) == ("custom.demo", "accuracy", 0.9)
    assert set(by_metric(measure(command=command, metrics="wall_time"))) == {
        "accuracy",
        "wall_time",
    }
    assert "have no f1, only accuracy" in measure(command=command, metrics="f1").failures[0].message


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"command": "true", "metrics": ["wall_tim"]}, "Did you mean wall_time"),
        ({"command": "true", "metrics": ["allocated_memory"]}, "goes with a function"),
        ({"command": "x {results}", "method": "together"}, "by turns"),
        ({"function": "a:b", "metrics": ["gpu_memory"]}, "needs gpu = true"),
        ({"asv": "a", "pytest": "b"}, "either"),
    ],
)
def test_settings_that_cannot_work_are_refused(table, message):
    with pytest.raises(ValidationError, match=message):
        BenchmarkSettings.model_validate(table)


def test_each_interpreter_of_a_matrix_has_its_own_packages(measure, tmp_path):
    origin = {"url": "https://me:secret@localhost/lib.git", "vcs_info": {"vcs": "git"}}
    origin["vcs_info"]["commit_id"] = "abc"
    for version in ("1", "2"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", f"v{version}"], check=True)
        info = next(Path(f"v{version}").glob("lib/*/site-packages")) / "lib-0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: Lib\nVersion: {version}\n\nVersion: 9")
    (info / "direct_url.json").write_text(json.dumps(origin))
    (tmp_path / "m.py").write_text("def work(): pass")
    python = f"{Path.cwd()}/v{{v}}/bin/python"
    measured = measure(function="m:work", python=python, parameters={"v": [1, 2]})
    assert {
        each.parameters["v"]: each.machine.versions["lib"] for each in measured.measurements
    } == {
        1: "1",
        2: "2 @ git+https://localhost/lib.git@abc",
    }
    native = measure(command="true").measurements[0].machine
    assert "python" not in native.versions
    assert native.fingerprint == this_machine().fingerprint


def test_a_commands_interpreter_is_its_first_word_or_its_shebang(tmp_path):
    (tmp_path / "tool").write_text(f"#!{sys.executable}\n")
    (tmp_path / "tool").chmod(0o755)
    expected = {f"A=1 {sys.executable} x.py": sys.executable, "./tool -x": sys.executable}
    for command, python in (expected | {"ls python": None, "'open": None}).items():
        benchmark = Benchmark("b", BenchmarkSettings(command=command), tmp_path)
        assert interpreter_of(Case(benchmark.expand()[0])) == python


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """A stand-in for nvidia-smi, whose memory in use is the content of a file."""
    program = tmp_path / "bin/nvidia-smi"
    program.parent.mkdir()
    (tmp_path / "used").write_text("100\n")
    program.write_text(
        f"#!/bin/sh\ncase $1 in *memory*) cat '{tmp_path}/used'; touch '{tmp_path}/asked';;\n"
        "*) printf 'NVIDIA H100, 550.1\\nNVIDIA H100, 550.1\\n';; esac"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    bare_machine.cache_clear()
    yield program
    bare_machine.cache_clear()


def test_the_gpu_is_recorded_and_splits_only_series_that_ask(measure, driver):
    plain = measure(command="true").measurements[0]
    assert (plain.machine.versions["gpu"], plain.testbed) == ("2 x NVIDIA H100", None)
    wait = "rm asked; until test -e asked; do sleep 0.05; done"
    found = by_metric(measure(command=f"echo 130 > new; mv new used; {wait}; {wait}", gpu=True))
    assert found["gpu_memory"].value == 30 * 2**20
    assert found["wall_time"].testbed == f"{plain.machine.fingerprint}-2-x-nvidia-h100-550.1"
    driver.write_text("#!/bin/sh\nexit 9")
    bare_machine.cache_clear()
    assert "shows no GPU" in measure(command="true", gpu=True).failures[0].message


def test_timing_waits_for_the_device(measure, tmp_path, driver):
    (tmp_path / "torch.py").write_text(
        "import time\nqueue = []\nclass cuda:\n"
        "    is_initialized = device_count = lambda: 1\n"
        "    max_memory_reserved = max_memory_allocated = lambda device: 4096\n"
        "    def synchronize(device):\n        while queue: time.sleep(queue.pop())\n"
    )
    (tmp_path / "m.py").write_text("import torch\ndef work(): torch.queue.append(0.05)")
    found = by_metric(measure(function="m:work", gpu=True, calls=2))
    assert found["wall_time"].value >= 0.05
    assert found["gpu_memory"].value == 4096
