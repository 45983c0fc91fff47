"""A team's own experiment: how it is found and checked, and what its summary says."""

import csv
import json
from dataclasses import replace

import pytest
from scipy import stats

from nightbench.errors import InputError, NightbenchError
from nightbench.trials import read_trial_file
from nightbench.trials.plan import load_design
from nightbench.trials.runner import Execution, run_experiment
from nightbench.trials.summary import estimate_mean, estimate_rate, summarize, summary_charts
from tests.support.running import nightbench

VARIED = """
import numpy as np

def measure(seed, rate, layers, name):
    layers.append(0)
    draw = np.random.default_rng(seed).random()
    if name == "=bad" and rate > 1:
        raise SystemExit("gave up")
    return {"loss": np.float32(draw), "depth": len(layers), "ok": np.bool_(draw < 0.5),
            "kind": "low" if draw < 0.5 else "high", "nan": float("nan"), "none": None}

grid = {"rate": np.array([0.01, 10]), "layers": [[8, 8]], "name": ("good", "=bad")}
sweep = Experiment(measure, grid, repetitions=20)
"""


@pytest.mark.slow
def test_metrics_of_every_kind_are_stored_and_summarized(team_module, tmp_path):
    result = run_experiment(team_module(VARIED), tmp_path, Execution(workers=2))
    assert (result.path.name, result.trials, result.failed) == ("lab_sweep_20.pb", 80, 20)
    trials = list(read_trial_file(result.path).trials())
    assert dict(trials[20].cell) == {"rate": "0.01", "layers": "[8, 8]", "name": "=bad"}
    assert {trial.metrics["depth"] for trial in trials[:60]} == {3}
    assert (trials[60].outcome, trials[60].error) == ("failed", "SystemExit: gave up")

    done = nightbench("trials", "summary", result.path, "--json", "--csv", tmp_path / "cells.csv")
    first, *_, last = json.loads(done.stdout)["cells"]
    losses = [trial.metrics["loss"] for trial in trials[:20]]
    assert first["estimates"]["loss"]["value"] == pytest.approx(sum(losses) / 20)
    assert first["estimates"]["ok"] == first["estimates"]["kind=low"]
    assert first["estimates"]["ok"]["value"] == sum(loss < 0.5 for loss in losses) / 20
    assert (last["failed"], last["estimates"]) == (20, {})
    rows = list(csv.DictReader((tmp_path / "cells.csv").open()))
    assert [row["failed"] for row in rows] == ["0", "0", "0", "20"]
    assert not rows[1]["name"].startswith("=")
    assert "lab_sweep_20_loss.png" in done.stderr
    chart = summary_charts(summarize(read_trial_file(result.path)))["loss"]
    assert (chart.x_label, chart.log_x, chart.traces[0].x) == ("rate", True, [0.01, 10])


UNTIDY = """
import itertools
import numpy as np

print("loading the data")
calls = itertools.count()

def measure(seed, size, trials):
    return {"size": size + 1, "failed": True, "loss": [2.0, np.nan, 2.0, np.inf][next(calls)]}

sweep = Experiment(measure, {"size": [5], "trials": [7]}, repetitions=np.int64(4))
"""


@pytest.mark.slow
def test_an_untidy_experiment_gives_clean_json_and_an_honest_summary(team_module, tmp_path):
    team_module(UNTIDY)
    done = nightbench("trials", "run", "lab:sweep", "--workers", 1, "--json", cwd=tmp_path)
    result = tmp_path / json.loads(done.stdout)["path"]
    assert "loading the data" in done.stderr

    done = nightbench("trials", "summary", result, "--no-chart", "--csv", tmp_path / "cells.csv")
    assert "2 (2 to 2) from 2 of 4" in done.stdout
    assert "6 (6 to 6) from" not in done.stdout
    (row,) = csv.DictReader((tmp_path / "cells.csv").read_text().splitlines())
    expected = {
        **{"size": 5, "trials (parameter)": 7, "trials": 4, "failed": 0},
        **{"size (metric)": 6, "failed (metric)": 1, "loss": 2, "loss_count": 2},
    }
    assert {name: float(row[name]) for name in expected} == expected


def test_a_run_in_which_every_trial_fails_is_a_failure(team_module, tmp_path):
    choice = team_module("sweep = Experiment(lambda seed: {'curve': [[1, 2]]}, repetitions=2)")
    (tmp_path / "lab_sweep_2.pb").write_text("an earlier result")
    with pytest.raises(NightbenchError, match=r"2 of 2 trials failed.*curve holds a list"):
        run_experiment(choice, tmp_path, Execution())
    assert (tmp_path / "lab_sweep_2.pb").read_text() == "an earlier result"
    assert len(read_trial_file(tmp_path / "lab_sweep_2.failed.pb")) == 2


def test_a_grid_that_differs_between_processes_is_noticed(team_module, tmp_path):
    choice = team_module("import os\nsweep = Experiment(lambda seed, a: {}, {'a': [os.getpid()]})")
    with pytest.raises(NightbenchError, match="differs from what was submitted"):
        run_experiment(choice, tmp_path, Execution(retries=0))


def test_seeds_follow_the_cell_so_that_a_grid_can_grow(team_module):
    def seeds(values, **options):
        source = f"sweep = Experiment(lambda seed, a: {{}}, {{'a': {values}}})"
        design = load_design(team_module(source, **options))
        return {(design.cell(place)["a"], design.seed(place)) for place in range(design.total)}

    small = seeds([2, 3], trials=5)
    assert len({seed for _, seed in small}) == 10
    assert small < seeds([1, 2, 3], trials=6)
    assert not small & seeds([2, 3], trials=5, seed=43)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("", r"lab\.py: sweep is missing"),
        ("sweep = print", "is not an Experiment"),
        ("1 / 0", r"lab\.py, line 2: importing lab failed \(ZeroDivisionError"),
        ("import absent_package", "importing lab failed.*absent_package"),
        ("def (", "SyntaxError.*line 2"),
        ("sweep = Experiment(lambda a: {}, {'a': [1]})", "by name: seed, a"),
        ("sweep = Experiment(dict, [1])", "not a dict"),
        ("sweep = Experiment(dict, {'a': 'text'})", "parameter a: its values are a str"),
        ("sweep = Experiment(dict, {'a': {1, 2}})", "are a set"),
        ("sweep = Experiment(dict, {'a': []})", "from 1 to"),
        ("sweep = Experiment(dict, {'a': range(10**15)})", "from 1 to"),
        ("sweep = Experiment(dict, {'a': [1, 1]})", "twice"),
        ("sweep = Experiment(dict, {'a': [print]})", "cannot be stored"),
        ("sweep = Experiment(dict, {'seed': [1]})", "seed is taken"),
        ("sweep = Experiment(dict, dict.fromkeys('abcdefghij', range(99)))", "over the limit"),
        ("sweep = Experiment(dict, repetitions=1.5)", "whole number"),
    ],
)
def test_a_wrong_experiment_is_explained(team_module, source, problem):
    with pytest.raises(InputError, match=problem):
        load_design(team_module(source))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"experiment": "nowhere.lab:sweep"}, "there is no module nowhere.lab in"),
        ({"experiment": "lab.py:sweep"}, "not of the form"),
        ({"n_max": 8}, "do not apply"),
    ],
)
def test_a_wrong_choice_is_explained(team_module, change, problem):
    with pytest.raises(InputError, match=problem):
        load_design(replace(team_module(""), **change))


@pytest.mark.parametrize("successes", [0, 1, 13, 20])
def test_rates_get_wilsons_interval(successes):
    estimate = estimate_rate([1] * successes + [0] * (20 - successes))
    expected = stats.binomtest(successes, 20).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


def test_means_get_students_interval():
    values = [1.0, 2.5, 2.0, 7.0]
    estimate, expected = estimate_mean(values), stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))
    assert estimate_mean([3.0]).low is None
    assert estimate_mean([1e308, -1e308]).low is None


def test_the_summary_shows_correctness_beside_acceptance(real_data):
    summary = summarize(read_trial_file(real_data / "trials/noise_sweep_4_16_100.pb"))
    last = summary.cells[-1]
    assert (len(summary.cells), last.cell, last.trials) == (169, {"n": "16", "eta": "0.48"}, 100)
    assert {name: estimate.value for name, estimate in last.estimates.items()} == {
        "accepted": 1,
        "correct": 0,
    }
