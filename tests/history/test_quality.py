"""Directions, floors and words, and results that a script records."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nightbench.errors import InputError
from nightbench.history import record
from nightbench.model import Series
from nightbench.render.changes import describe_direction
from tests.history.jobs import check_of, reporting, run_job
from tests.history.nights import command, import_nights


def settings(text):
    Path("nightbench.toml").write_text(text)


def statuses():
    return {row["metric"]: row["status"] for row in command("list", "--json")}


@pytest.mark.parametrize(
    ("name", "before", "after", "exit_code"),
    [
        ("accuracy", "0.925,", "0.729,", 1),
        ("accuracy", "0.729,", "0.925,", 0),
        ("val_loss", "0.3,", "0.2,", 0),
        ("encode", "800,ops/ms", "400,ops/ms", 1),
        ("disk", "800,IOPS", "1600,IOPS", 0),
        ("widgets", "10,", "20,", 1),
        ("widgets", "10,", "5,", 1),
    ],
)
def test_a_steady_metric_is_judged_on_its_first_changed_night(name, before, after, exit_code):
    import_nights(name, [before] * 5 + [after])
    shown = command("check", expect=exit_code)
    assert (f'[metrics."{name}"]' in shown) == (name == "widgets")


def test_the_longest_pattern_sets_each_key():
    import_nights("model.widgets", ["10,"] * 5 + ["12,"])
    settings('[metrics."*"]\nbetter = "higher"\nthreshold = 0.5')
    assert "Warning" not in command("check")
    settings(
        '[metrics."*"]\nbetter = "higher"\nthreshold = 0.1\n[metrics.widgets]\nbetter = "lower"'
    )
    assert "+20%" in command("check", expect=1)
    settings("[metrics.widgets]\nthreshold = 0.5\n[metrics.wigdets]\nat_least = 99")
    assert '[metrics."wigdets"] matches no series' in command("check")
    settings("[history.thresholds]\nmodel = 0.5\nmodle = 0.01")
    assert re.findall(r'"(\w+)" in history.thresholds', command("check")) == ["modle"]


def test_a_floor_needs_no_baseline_and_closes_when_it_is_met():
    settings('[metrics."model:accuracy"]\nat_least = 0.9\n[metrics.loss]\nat_most = 1')
    record("model", {"accuracy": 0.8, "loss": 1})
    assert "0.8, and must be at least 0.9" in command("check", expect=1)
    assert "change that setting" in command("accept", "--reason", "good enough")
    record("model", {"accuracy": 0.9, "loss": 1.5})
    assert statuses() == {"accuracy": "no baseline yet", "loss": "regression"}


def test_a_floor_reaches_the_nightly_check_and_the_gate():
    given = {"metrics": {"size": {"at_least": 2}}, "benchmarks": {"own": reporting("echo 1")}}
    assert not check_of(run_job("custom_benchmark", given), "no_open_regression").passed
    gate = check_of(run_job("ci_gate", given), "ci_gate_passes")
    assert not gate.passed
    assert "must be at least 2" in gate.metadata["summary"].value


@pytest.mark.parametrize(
    ("metric", "unit", "lower", "value", "words", "rank"),
    [
        ("wall_time", "s", True, 1.12, "slower", 1.12),
        ("rate", "ops/s", False, 0.5, "slower", 2),
        ("rate", "ops/s", False, 3, "faster", 1 / 3),
        ("accuracy", "", False, 0.8, "worse", 1.25),
        ("peak_memory", "B", True, 1.05, "larger", 1.05),
        ("widgets", "", None, 0.5, "lower", 2),
    ],
)
def test_words_and_ranks_fit_the_metric(metric, unit, lower, value, words, rank):
    rest = {"parameters": {}, "input_hash": "", "sample": False, "testbed": "lab"}
    series = Series(name="b", metric=metric, unit=unit, lower_is_better=lower, **rest)
    assert (describe_direction(series, 1, value), series.severity(1, value)) == (
        words,
        pytest.approx(rank),
    )


def test_a_script_records_numpy_values_and_nan_is_a_failure():
    parameters = {"rate": np.float64(0.1), "layers": [2, 3]}
    record(
        "model",
        {"loss": np.float32(0.5), "step": np.array([1, 2, 9])},
        parameters,
        units={"step": "s"},
    )
    record("model", {"loss": float("nan"), "step": 2}, parameters, units={"step": "s"})
    loss, step = command("list", "--json")
    assert (loss["latest"], loss["status"], step["latest"], step["count"]) == (0.5, "failed", 2, 2)
    assert loss["parameters"] == {"rate": 0.1, "layers": "[2, 3]"}


def test_a_metric_that_was_never_a_number_is_a_failure_until_it_is():
    record("model", {"loss": float("nan"), "accuracy": 0.1})
    assert "loss is NaN" in command("check", expect=1)
    record("model", {"loss": 1, "accuracy": 0.1})
    assert "loss is NaN" not in command("check")


def test_a_failure_belongs_to_its_own_parameters():
    record("model", {"loss": 1}, {"batch": 8})
    record("model", {"loss": float("nan")}, {"batch": 512})
    assert statuses() == {"loss": "no baseline yet"}
    record("model", {"loss": 1}, {"batch": 8})
    assert "loss is NaN or infinite with batch=512" in command("check", expect=1)
    record("model", {"loss": 1}, {"batch": 512})
    assert "NaN" not in command("check")


@pytest.mark.parametrize(
    ("name", "metrics", "message"),
    [
        ("", {"a": 1}, "no name"),
        ("m", {}, "no metrics"),
        ("m", {"a": 1, "b": "0.5"}, "b of m is no"),
    ],
)
def test_a_bad_record_is_refused_whole(name, metrics, message):
    with pytest.raises(InputError, match=message):
        record(name, metrics)
    assert command("list", "--json") == []


@pytest.mark.slow
def test_many_processes_record_at_once_without_loading_numpy():
    script = (
        "import sys; from nightbench.history import record\n"
        "for n in range(5): record('model', {'loss': n})\n"
        "assert not {'numpy', 'pymongo', 'dagster'} & set(sys.modules)"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert command("list", "--json")[0]["count"] == 20
