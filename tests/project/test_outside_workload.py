"""The manual's example of a workload, installed as a package of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docs import code_blocks
from tests.support.running import nightbench_process

pytestmark = pytest.mark.slow
BUILD_SYSTEM = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
LINEAGE = """
import json
from dagster_project.definitions import defs
defined = defs()
parents = {s.key.path[0]: [d.asset_key.path[0] for d in s.deps] for s in defined.resolve_all_asset_specs()}
nightly = [node.name for node in defined.resolve_job_def("nightly_benchmarks").nodes]
print(json.dumps([parents, nightly, [job.name for job in defined.jobs]]))
"""  # noqa: E501


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    module = "\n".join(code_blocks("workloads.md", "python"))
    module += 'WORKLOAD.steps.append(StepSpec("sorting_scores", score, quality=True))\n'
    (project,) = code_blocks("workloads.md", "toml")
    (source / "sorting.py").write_text(module)
    (source / "pyproject.toml").write_text(BUILD_SYSTEM + project)
    install = ["install", "--quiet", "--no-build-isolation", "--no-index", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return site


@pytest.fixture(autouse=True)
def on_the_path(installed, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed))


def test_it_is_in_the_lineage_and_the_nightly_job():
    parents, nightly, jobs = json.loads(subprocess.check_output([sys.executable, "-c", LINEAGE]))
    assert parents["sorting_timings"] == ["shuffled_numbers"]
    assert "sorting_timings" in parents["recorded_measurements"]
    assert {"shuffled_numbers", "sorting_timings", "rollouts"} <= set(nightly)
    assert "sorting_benchmark" in jobs


def test_a_night_puts_it_in_the_history_and_the_report_beside_one_that_is_broken(
    installed, home, tmp_path, monkeypatch
):
    (about := tmp_path / "broken-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[nightbench.workloads]\nbroken = absent:WORKLOAD\n")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", f"{installed}{os.pathsep}{tmp_path}")
    Path("nightbench.toml").write_text(
        '[schedule]\nworkloads = ["sorting", "broken"]\n[sorting]\nsize = 500\n[broken]\nkey = 1\n'
    )
    assert "No module named 'absent'" in nightbench_process("run", expect=2).stderr

    series = json.loads(nightbench_process("history", "list", "--json").stdout)
    found = {(row["name"], row["metric"], row["parameters"].get("size")) for row in series}
    assert {("sorting.builtin", "wall_time", 500), ("sorting.order", "accuracy", None)} <= found
    report = (home / "report/index.html").read_text()
    assert "Sorting shuffled numbers." in report
    assert "sorting.builtin" in report


def test_its_settings_are_checked():
    Path("nightbench.toml").write_text("[sorting]\nsise = 5\n")
    assert "sorting.sise: there is no such setting. Did you mean size?" in (
        nightbench_process("run", expect=2).stderr
    )
