"""Runs the examples of the pages on gating and running, in order, on one small project."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.settings.loading import load_settings
from tests.support.docs import code_blocks, shell
from tests.support.running import nightbench
from tests.support.services import REPOSITORY, require_service

READER = "def read_row(line):\n    {}\n    return line.split(',')\n"
FAST = READER.format("assert line")
SLOW = READER.format("assert [int(cell) for cell in line.split(',')]")


@pytest.fixture
def team(project):
    """The project of the page on getting started, with its settings not yet committed."""
    require_service("Dagster")
    project.git("config", "user.name", "test")
    project.git("config", "user.email", "test@example.invalid")
    project.commit("Start", {"reader.py": FAST, ".gitignore": ".venv\n*.json\n__pycache__\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (benchmark,) = code_blocks("getting-started.md", "python")
    (settings,) = code_blocks("getting-started.md", "toml")
    project.write({"benchmarks/speed.py": benchmark, "nightbench.toml": settings})
    return project


def test_getting_started_names_the_function_and_then_the_commit(team):
    start, gate, merge = code_blocks("getting-started.md", "sh")
    shell(start)
    team.write({"reader.py": SLOW})
    assert "in read_row (reader.py:" in shell(gate, expect=1)
    found = shell(merge, expect=1)
    assert team.git("rev-parse", "--short=7", "HEAD") in found


def test_the_examples_of_the_gate_and_of_profiles(team):
    team.git("add", ".")
    team.commit("Add a benchmark")
    team.git("tag", "v1.0")
    team.git("switch", "--create", "change")
    shown, trailer = code_blocks("gate.md", "text")
    team.commit(f"Validate each row\n\n{trailer}", {"reader.py": SLOW})
    gate, compare, shards, job = code_blocks("gate.md", "sh")
    explain, profile = code_blocks("profiles.md", "sh")[0].splitlines()

    output = shell(gate)
    assert "it validates each row now" in output
    assert shown.splitlines()[0].split() in [line.split() for line in output.splitlines()]
    for example in (*code_blocks("selection.md", "sh"), shards, job):
        assert "accepted" in shell(example)
    assert json.loads(Path("first.json").read_text())
    markdown, bisect = compare.splitlines()
    assert "slower" in shell(markdown, expect=1)
    assert "Validate each row" in shell(bisect, expect=1)
    assert "read_row" in shell(explain, expect=1)
    assert "read_row" in shell(profile)


def test_the_examples_of_running(team):
    (schedule,) = code_blocks("settings.md", "toml")
    benchmark = Path("nightbench.toml").read_text().partition("[schedule]")[0]
    team.write({"nightbench.toml": f"{benchmark}{schedule}\n[trials]\nn_max = 4\ntrials = 2\n"})
    shell(*code_blocks("settings.md", "sh"))
    listed = nightbench("history", "list").stdout
    assert "custom.parse" in listed
    assert "trials." in listed


@pytest.mark.slow
def test_the_examples_of_suites_and_builds_are_measured(project):
    project.write(
        {
            "nightbench.toml": "\n".join(
                [*code_blocks("migrating.md", "toml"), *code_blocks("environments.md", "toml")]
            ),
            "benchmarks/a.py": "def track_one(): return 1",
            "tests/bench/test_b.py": "def test_two(benchmark): benchmark(int)",
            "Makefile": "all:\n\tmkdir -p build && ln -sf /bin/cat build/parse\n",
            "data/large.json": "{}",
        }
    )
    names = {
        measurement.benchmark
        for benchmark in declared_benchmarks(load_settings())
        for measured in measure_parameter_sets(benchmark)
        for measurement in measured.measurements
    }
    assert names == {"custom.core.a.track_one", "custom.io.test_b.py::test_two", "custom.native"}


@pytest.mark.slow
def test_the_spreadsheet_on_the_page_of_formats_is_imported():
    Path("results.csv").write_text(*code_blocks("formats.md", "text"))
    shell(*code_blocks("formats.md", "sh"))
    assert "1.5 s" in nightbench("history", "list").stdout.replace("1.50", "1.5")


@pytest.mark.drill
@pytest.mark.timeout(1800)
def test_the_readmes_installation_puts_the_command_on_the_path(tmp_path, monkeypatch):
    _, install = code_blocks("../README.md", "sh")
    monkeypatch.chdir(REPOSITORY)
    install = install.replace("~", str(tmp_path)).replace("$HOME", str(tmp_path))
    found = shell(f"{install}\ntype -a nightbench\n{tmp_path}/nightbench-env/bin/nightbench --help")
    assert f"{tmp_path}/nightbench-env/bin/nightbench" in found
