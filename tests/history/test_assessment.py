from datetime import timedelta
from pathlib import Path

import pytest

from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.model import Series
from nightbench.runs import NIGHTLY_JOB
from nightbench.settings.loading import Settings
from nightbench.steps import Failure, Outcome, Source
from tests.history.nights import (
    STEADY,
    add_nights,
    add_run,
    command,
    machine,
    only_series,
    review,
    timed,
)
from tests.support.running import nightbench


@pytest.mark.slow
def test_check_names_the_size_the_commits_and_the_libraries(home):
    add_nights(home, STEADY, machine=machine(numpy="2.0", scipy="1.0"))
    assert command("check") == "No open regression in 1 series.\n"
    add_nights(home, [1.5] * 3, machine=machine(numpy="2.1", scipy="1.0"))
    text = nightbench("history", "check", expect=1).stdout
    for output in (text, command("check", "--format", "markdown", expect=1)):
        for part in [
            "custom.sort",
            "+50% (",
            "s to 1.5 s)",
            "0000019..0000020",
            "numpy 2.0 to 2.1",
        ]:
            assert part in output
        assert "scipy" not in output
    (found,) = command("check", "--json", expect=1)["regressions"]
    assert found["regression"]["change"] == pytest.approx(0.5, abs=0.01)
    assert found["regression"]["versions"] == {"numpy": ["2.0", "2.1"]}


def test_list_has_a_row_for_each_series(home):
    assert command("list", "--json") == []
    add_nights(home, [0.5, 0.25])
    (row,) = command("list", "--json")
    expected = {"name": "custom.sort", "metric": "wall_time", "unit": "s", "count": 2}
    assert row.items() >= {**expected, "latest": 0.25, "status": "no baseline yet"}.items()
    assert "250 ms" in command("list")


def test_a_missing_baseline_fails_only_if_a_setting_asks(home):
    add_nights(home, [1.0])
    command("check")
    Path("nightbench.toml").write_text("[history]\nrequire_baseline = true")
    assert "No baseline yet" in command("check", expect=1)


def test_a_regression_keeps_its_id_until_it_is_fixed(home):
    add_nights(home, [*STEADY, 2, 2, 2])
    first = only_series(home).regression.id
    add_nights(home, [2.1] * 9)
    assert only_series(home).regression.id == first
    add_nights(home, [*STEADY[:5], 2, 2, 2])
    assert only_series(home).regression.id != first


def test_other_branches_testbeds_and_inputs_leave_the_baseline_alone(home):
    add_nights(home, STEADY)
    before = review(home).assessments[0].baseline
    add_nights(home, [2] * 6, branch="topic", feeds_baseline=False)
    add_nights(home, [3] * 2, testbed="laptop")
    assert not review(home).assessments[0].retired
    add_run(home, Outcome(source=Source(input_hash="new"), measurements=[timed(4)]))
    old, laptop, new_input = review(home).assessments
    assert (old.status, old.baseline, old.latest, old.retired) == ("ok", before, 2, True)
    assert laptop.status == new_input.status == "no baseline yet"


def test_a_failure_is_an_event_of_the_series_that_it_left_without_a_value(home):
    both = Outcome(measurements=[timed(1), timed(1, "custom.sorted")])
    add_run(home, both)
    failure = Failure(benchmark="custom.sort", message="exit code 3")
    add_run(home, Outcome(measurements=[timed(1, "custom.sorted")], failures=[failure]))
    assert [assessment.failing for assessment in review(home).assessments] == [True, False]
    add_run(home, Outcome(), error="it crashed")
    assert [assessment.status for assessment in review(home).assessments] == ["failed", "failed"]
    assert "it crashed" in command("check", expect=1)
    add_run(home, both)
    after = [
        (assessment.failing, len(assessment.failures)) for assessment in review(home).assessments
    ]
    assert after == [(False, 2), (False, 1)]


def test_a_benchmark_that_never_worked_is_named_until_it_does(home):
    add_run(home, Outcome(), error="no such command")
    (failure,) = command("check", "--json", expect=1)["failures"]
    assert (failure["name"], failure["message"]) == ("custom_sort", "no such command")
    add_nights(home, [1])
    assert command("check", "--json")["failures"] == []


@pytest.mark.parametrize(
    ("name", "metric", "expected"),
    [
        ("custom.sort", "wall_time", 0.3),
        ("custom.sort.inner[1]", "wall_time", 0.4),
        ("custom.sort.other", "wall_time", 0.3),
        ("custom.sorted", "wall_time", 0.1),
        ("reward.parallel", "wall_time", 0.2),
        ("reward.parallel", "peak_memory", 0.2),
        ("graphs.loader", "peak_memory", 0.5),
    ],
)
def test_the_most_specific_pattern_sets_the_threshold(name, metric, expected):
    thresholds = {"reward": 0.2, "*:peak_memory": 0.5, "custom.sort.inner[1]": 0.4}
    settings = Settings.model_validate(
        {
            "history": {"threshold": 0.1, "thresholds": thresholds},
            "benchmarks": {"sort": {"command": "true", "threshold": 0.3}},
        }
    )
    rest = {
        "unit": "",
        "lower_is_better": True,
        "parameters": {},
        "input_hash": "",
        "sample": False,
    }
    assert (
        rules_of(settings).threshold(Series(name=name, metric=metric, testbed="", **rest))
        == expected
    )


def test_a_benchmarks_own_threshold_reaches_check(home):
    add_nights(home, [*STEADY, 1.2, 1.2, 1.2])
    command("check", expect=1)
    Path("nightbench.toml").write_text('[benchmarks.sort]\ncommand = "true"\nthreshold = 0.3')
    command("check")


def test_new_parameters_that_fail_beside_working_ones_are_named(home):
    add_nights(home, [1])
    failure = Failure(benchmark="custom.sort", message="sort (size=9): exit code 3")
    add_run(home, Outcome(measurements=[timed(1)], failures=[failure]))
    assert [failure["message"] for failure in command("check", "--json", expect=1)["failures"]] == [
        failure.message
    ]
    add_nights(home, [1])
    assert command("check", "--json")["failures"] == []


def test_a_benchmark_that_never_worked_is_forgotten_after_a_night_without_it(home):
    failed = add_run(home, Outcome(), error="no such command", job=NIGHTLY_JOB)
    night = failed.model_copy(update={"id": "next", "time": failed.time + timedelta(days=1)})
    for status, failures in [("unfinished", 1), ("passed", 0)]:
        with History(home) as history:
            history.save_run(night.model_copy(update={"status": status}))
        assert len(command("check", "--json", expect=failures)["failures"]) == failures


def test_a_pytest_module_stands_for_its_tests(home):
    module, other = "custom.suite.test_io.py", timed(1, "custom.suite.test_cpu.py::test_add")
    add_run(home, Outcome(measurements=[timed(1, f"{module}::test_read"), other]))
    failure = Failure(benchmark=module, message="it cannot be imported")
    add_run(home, Outcome(measurements=[other], failures=[failure]))
    (listed,) = command("list", "suite.test_io.py", "--json")
    assert (listed["name"], listed["status"]) == (f"{module}::test_read", "failed")
