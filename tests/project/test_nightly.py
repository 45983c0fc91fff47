"""One home, and the runs that a new user makes in it, on small sample data.

These nights find no Java, which halves their time. The night on real data runs on Spark.
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from nightbench.history.review.assessment import assess
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from tests.support.running import DAGSTER, SMALL_NIGHT, nightbench

WORKLOADS = {"reward", "graphs", "cells", "trials"}
pytestmark = pytest.mark.timeout(1800)


@dataclass
class Stage:
    done: subprocess.CompletedProcess
    assessments: list
    entries: list
    report: str


def stage(home, done):
    with History(home) as history:
        assessments = assess(history, Rules()).assessments
        entries = history.entries(history.runs()[-1].id)
    return Stage(done, assessments, entries, (home / "report/index.html").read_text())


def dagster(home, *arguments, **variables):
    command = [*DAGSTER, *arguments, "-m", "dagster_project.definitions"]
    environment = {**os.environ, "NIGHTBENCH_HOME": str(home), **variables}
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    return stage(home, done)


@pytest.fixture(scope="module")
def used_home(tmp_path_factory):
    return tmp_path_factory.mktemp("used-home")


@pytest.fixture(scope="module")
def first(used_home, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    for package in ("assets", "resources", "jobs"):
        (project / package).mkdir()
        (project / package / "__init__.py").write_text("raise SystemExit('not ours')")
    (project / "nightbench.toml").write_text(SMALL_NIGHT)
    environment = {**os.environ, "NIGHTBENCH_HOME": str(used_home), "JAVA_HOME": str(used_home)}
    return stage(used_home, nightbench("run", cwd=project, env=environment))


@pytest.fixture(scope="module")
def broken(first, used_home):
    settings = used_home / "broken.toml"
    settings.write_text(SMALL_NIGHT.replace("[reward]", '[reward]\ndatabases = "no-such-folder"'))
    job = ["job", "execute", "-j", "nightly_benchmarks"]
    return dagster(used_home, *job, NIGHTBENCH_CONFIG=str(settings), JAVA_HOME=str(used_home))


@pytest.fixture(scope="module")
def alone(broken, used_home):
    (used_home / "nightbench.toml").write_text(SMALL_NIGHT)
    return dagster(used_home, "asset", "materialize", "--select", "reward_timings")


def test_a_run_ends_with_a_table_and_the_reports_path(first, used_home):
    lines = first.done.stdout.splitlines()
    assert {line.split(".")[0] for line in lines if " sample" in line} == WORKLOADS
    assert lines[-1] == f"Report: {used_home}/report/index.html"
    assert "trial_summary: finished" in first.done.stderr


def test_sample_data_is_marked(first):
    assert {assessment.series.sample for assessment in first.assessments} == {True}
    assert {assessment.workload for assessment in first.assessments} == WORKLOADS


def test_every_asset_has_numbers_and_a_table_and_each_workload_a_chart_and_a_check(first):
    outcomes = {entry.name: entry.outcome for entry in first.entries}
    assert len(outcomes) == 15
    assert [
        name for name, outcome in outcomes.items() if not (outcome.numbers and outcome.tables)
    ] == []
    assert {entry.workload for entry in first.entries if entry.outcome.charts} == WORKLOADS
    assert {entry.workload for entry in first.entries if entry.outcome.checks} == WORKLOADS


def test_a_broken_workload_costs_the_others_nothing(broken):
    assert broken.done.returncode != 0
    assert {entry.workload for entry in broken.entries if entry.failed} == {"reward"}
    counts = {(assessment.workload, len(assessment.points)) for assessment in broken.assessments}
    assert counts == {("reward", 1), ("graphs", 2), ("cells", 2), ("trials", 2)}
    assert "no-such-folder" in broken.report
    assert [
        assessment.series.name
        for assessment in broken.assessments
        if assessment.series.name not in broken.report
    ] == []


def test_one_asset_alone_adds_the_second_point_to_its_series(first, alone):
    assert alone.done.returncode == 0, alone.done.stderr
    assert [entry.name for entry in alone.entries] == ["reward_timings"]
    assert len(alone.assessments) == len(first.assessments)
    behind = [(assessment.series.name, len(assessment.points)) for assessment in alone.assessments]
    assert [assessment for assessment in behind if assessment[1] != 2] == [("reward.scores", 1)]


@pytest.fixture
def own_instance(tmp_path, monkeypatch):
    """With an instance of the user's own, the command need not start Dagster to set one up."""
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))


def test_several_workloads_can_be_chosen_and_bad_input_exits_2(home, own_instance):
    Path("nightbench.toml").write_text(
        '[graphs]\nsystems = "nowhere"\n[benchmarks.nothing]\ncommand = "true"\nrepeats = 1\n'
    )
    done = nightbench("run", "graphs", "custom", expect=2)
    assert "custom.nothing" in done.stdout
    assert f"error: docking_systems: {Path.cwd() / 'nowhere'}" in done.stderr
    assert {entry.workload for entry in stage(home, done).entries} == {"graphs", "custom"}


def test_a_mistake_that_only_the_definitions_show_is_one_message(own_instance):
    Path("nightbench.toml").write_text('schedule.cron = "a b c d e"')
    (message,) = nightbench("run", expect=2).stderr.splitlines()
    assert message.startswith(f"error: {Path.cwd() / 'nightbench.toml'}, schedule: ")


def test_an_unknown_workload_is_refused():
    assert "Choose from reward, graphs" in nightbench("run", "rewards", expect=2).stderr


@pytest.mark.drill
@pytest.mark.parametrize(
    "job", ["nightly_benchmarks", *sorted(f"{w}_benchmark" for w in WORKLOADS)]
)
def test_each_job_succeeds_from_nothing(home, job):
    result = dagster(home, "job", "execute", "-j", job)
    assert result.done.returncode == 0, result.done.stderr
    expected = WORKLOADS if job == "nightly_benchmarks" else {job.removesuffix("_benchmark")}
    assert {assessment.workload for assessment in result.assessments} == expected
