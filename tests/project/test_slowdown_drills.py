"""The gate and a night's investigation as users start them, beside two busy processes."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from benchmarks.gate import projects
from benchmarks.gate.load import busy_machine
from benchmarks.investigation.project import Project
from nightbench.runtime.processes import supervised
from tests.support.marked import Mark
from tests.support.running import NIGHTBENCH, nightbench

pytestmark = [pytest.mark.drill, pytest.mark.timeout(1200)]


@pytest.fixture(autouse=True)
def neighbours():
    with busy_machine():
        yield


def test_the_gate_passes_unchanged_code_and_names_a_slower_function():
    project = projects.make_project(Path.cwd(), "interpreter", "function")
    project.change(project.source(0))
    assert projects.nightbench(project.root, "gate")["exit"] == 0
    project.change(project.source(0.3))
    slower = projects.nightbench(project.root, "gate")
    assert (slower["exit"], slower["explanation"]["spent"][0]["function"]) == (1, "work")


def test_a_night_that_is_killed_in_its_search_ends_at_the_commit_and_the_function(monkeypatch):
    project = Project(Path.cwd() / "team", random.Random(0), share=0.8)
    monkeypatch.chdir(project.root)
    nightbench("run", "custom")
    culprit = project.work_for_a_day(with_slow_commit=True)
    mark = Mark()
    command = [*NIGHTBENCH, "run", "custom"]
    with supervised(command, env=mark.environment(), stderr=subprocess.PIPE) as run:
        assert any(b"commits are left" in line for line in run.stderr)
        run.kill()
        mark.assert_none_left()
    nightbench("run", "custom")
    (finding,) = json.loads(nightbench("history", "check", "--json", expect=1).stdout)["findings"]
    assert finding["commit"]["id"] == culprit.commit
    assert finding["explanation"]["changed"][0]["function"] == culprit.function
