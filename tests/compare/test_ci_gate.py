"""The job ``ci_gate``, where the change has a base."""

import json
import subprocess
import tomllib

import pytest

from nightbench.compare.ci_gate import SavedGate
from nightbench.history.store.history import History
from nightbench.steps import Outcome
from tests.history.jobs import check_of, run_job
from tests.history.nights import add_run, command, timed
from tests.support.comparisons import reporting, spinning
from tests.support.running import DAGSTER
from tests.support.services import require_service

FUNCTION = '[benchmarks.work]\nfunction = "lib:work"\nthreshold = 0.5\n'


def test_ci_gate_needs_no_history_and_ends_with_its_verdict(project, home, monkeypatch, tmp_path):
    require_service("Dagster")
    settings = FUNCTION + "repeats = 1"
    project.commit("Fast", {"nightbench.toml": settings, "lib.py": spinning(300_000)})
    project.git("switch", "--create", "topic")
    project.commit("Slow", {"lib.py": spinning(1_500_000)})
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    job = [*DAGSTER, "job", "execute", "-m", "dagster_project.definitions", "-j", "ci_gate"]
    done = subprocess.run(job, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 1, done.stdout
    assert done.stdout.splitlines()[-1].startswith("The gate failed: work is slower")
    summary = (home / "gate/summary.md").read_text()
    assert summary in (tmp_path / "summary.md").read_text()
    assert "The gate failed" in (home / "report/index.html").read_text()
    assert command("runs", "--json")[-1]["status"] == "failed"


def test_it_measures_once_records_that_and_follows_a_later_decision(project, home, tmp_path):
    counted = reporting(f"echo >> {tmp_path}/runs; cat cost")
    start = project.commit("Start", {"nightbench.toml": counted, "cost": "1"})
    project.git("switch", "--create", "topic")
    project.commit("Slow", {"cost": "2"})
    for _ in range(5):
        add_run(
            home, Outcome(measurements=[timed(1, "custom.demo.work", metric="value")]), commit=start
        )
    job = run_job("ci_gate", tomllib.loads(counted) | {"history": {"testbed": "lab"}})
    assert (
        check_of(job, "ci_gate_passes").description
        == "The gate failed: demo.work is slower (+100%)."
    )
    (result,) = SavedGate.of_run(home, job.run_id).comparison.results
    profiled = 4  # Each side runs once to look for Python, and once under Callgrind.
    assert len((tmp_path / "runs").read_text()) == len(result.base) + len(result.head) + profiled
    with History(home) as history:
        (entry,) = history.entries(job.run_id)
    assert [measurement.samples for measurement in entry.outcome.measurements] == [result.head]
    command("accept", "--run", job.run_id, "--reason", "it checks more")
    assert "The CI gate would now pass" in (home / "report/index.html").read_text()


@pytest.mark.parametrize(
    ("verdict", "results"),
    [("passed", []), ("failed", []), ("inconclusive", []), ("failed", ["slower", "inconclusive"])],
)
def test_a_verdict_of_version_1_still_opens(home, verdict, results):
    found = {
        "name": "custom.a",
        "metric": "wall_time",
        "parameters": {},
        "size": "+9%",
        "detail": "",
    }
    stored = {
        "format_version": 1,
        "run_id": "run",
        "verdict": verdict,
        "headline": "Said.",
        "compared": ["custom_a"],
        "base": "a" * 40,
        "results": [found | {"verdict": word, "trailer": ""} for word in results],
    }
    (home / "gate").mkdir()
    (home / "gate/verdict.json").write_text(json.dumps(stored))
    comparison = SavedGate.of_run(home, "run").comparison
    assert comparison.verdict == verdict
    assert [result.message for result in comparison.results] == (
        ["+9%"] * len(results) or ["Said."]
    )
