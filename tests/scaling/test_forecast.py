"""What ``fit`` refuses, and whether its intervals hold what they say."""

import json
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from nightbench.cells.scaling.model import (
    Curve,
    TooNoisyError,
    fit_results,
    forecast,
    interval,
    model_warnings,
)
from nightbench.cells.scaling.results import JobRow, read_results, write_results
from nightbench.cells.scaling.steps import model_scaling
from nightbench.errors import InputError
from nightbench.steps import Step
from tests.support.running import nightbench

FILE = Path("results-1.csv")
DEFAULT_SWEEP = list(product([1, 2], [5000, 50_000]))
LARGER_SWEEP = list(product([2, 8], [10**4, 10**5, 10**6]))
TRUTH = Curve(a=20, b=1e-5, c=2e-3)


def fitted(sizes, durations, **more):
    pairs = zip(sizes, durations, strict=True)
    write_results(FILE, (JobRow(*size, success=True, duration=s, **more) for size, s in pairs))
    return fit_results(FILE)


def simulated(sizes, noise, random):
    return fitted(sizes, [TRUTH.seconds(r, c) * random.lognormal(0, noise) for c, r in sizes])


def holds(model, job):
    low, high = interval(model, job.input_row_count, job.worker_cores)
    return low <= job.duration <= high


@pytest.mark.parametrize(
    "durations",
    [(2, 1.8, 1.5, 1.4), (1, 1.6, 0.9, 0.85), (1, 10, 3, 2.5), (2, 2.05, 1.9, 2)],
    ids=["more rows are faster", "on one cluster", "on one, wildly", "all start-up"],
)
def test_no_model_where_rows_do_not_measurably_cost_time(durations):
    with pytest.raises(InputError, match=r"^results-1\.csv: from 5,000 to 50,000 rows.*no model"):
        fitted(DEFAULT_SWEEP, durations)


@pytest.mark.slow
def test_the_command_refuses_and_the_asset_warns(tmp_path):
    with suppress(TooNoisyError):
        fitted(DEFAULT_SWEEP, [2, 1.8, 1.5, 1.4])
    done = nightbench("cells", "fit", FILE, "--rows", 10**6, expect=2)
    assert (done.stdout, "Sweep over larger rows" in done.stderr) == ("", True)
    outcome = model_scaling(Step(tmp_path, {"spark_scaling_table": Path.cwd()}, tmp_path))
    assert outcome.warnings[0].startswith("There is no model")
    assert (outcome.numbers, list(tmp_path.iterdir())) == ({"jobs": 4}, [])


def test_no_model_where_rows_and_cores_only_rise_together():
    with pytest.raises(InputError, match="cannot be told apart"):
        fitted([(1, 100), (2, 200), (4, 400)], [5, 6, 8])


def test_no_prediction_far_beyond_the_jobs():
    model = fitted(DEFAULT_SWEEP, [0.6, 2.1, 0.5, 1.35])
    low, high = forecast(model, 10**6, None).interval_by_cores[2]
    assert low < model.best.curve.seconds(10**6, 2) < high
    with pytest.raises(
        InputError, match=r"no prediction for 1,000,000,000 rows: .* could take from"
    ):
        forecast(model, 10**9, None)


def test_an_odd_job_and_missing_slots_are_named():
    sizes = list(product([2, 8, 32], [10**4, 10**5, 10**6]))
    durations = [TRUTH.seconds(rows, cores) for cores, rows in sizes]
    durations[6] *= 2
    warnings = " ".join(model_warnings(fitted(sizes, durations, slots=8)))
    assert "On 32 cores, 100,000 rows ran faster than 10,000" in warnings
    assert "A job on 32 cores had only 8 slots" in warnings


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "repeats"), [(0.1, 1), (0.15, 3)])
def test_nine_simulated_jobs_in_ten_end_within_the_interval(noise, repeats):
    random, inside, widths = np.random.default_rng(0), [], []
    for _ in range(100):
        model = simulated(LARGER_SWEEP * repeats, noise, random)
        low, high = interval(model, 300_000, 4)
        jobs = TRUTH.seconds(300_000, 4) * random.lognormal(0, noise, 100)
        inside.append(np.mean((low <= jobs) & (jobs <= high)))
        widths.append(np.log(high / low))
    assert 0.87 < np.mean(inside) < 0.98
    # Knowing the true curve and noise would give 3.29.
    assert np.median(widths) / noise < 5


def test_repeats_of_a_steady_job_narrow_the_interval():
    once, thrice = (
        interval(simulated(DEFAULT_SWEEP * repeats, 0.02, np.random.default_rng(0)), 50_000, 2)
        for repeats in (1, 3)
    )
    assert once[0] < thrice[0] < TRUTH.seconds(50_000, 2) < thrice[1] < once[1]


def test_the_intervals_hold_published_jobs_that_the_fit_has_not_seen(real_data):
    jobs = read_results(real_data / "cells/published-scaling.csv")

    def fit_without(unseen):
        write_results(FILE, [job for job in jobs if job not in unseen])
        return fit_results(FILE)

    assert sum(holds(fit_without([job]), job) for job in jobs) >= 13
    for unseen in (
        [job for job in jobs if job.input_row_count > 10**6],
        [job for job in jobs if job.worker_cores > 32],
    ):
        model = fit_without(unseen)
        assert all(holds(model, job) for job in unseen)


@pytest.mark.slow
def test_the_safe_cores_are_the_fewest_whose_interval_meets_the_deadline():
    model = simulated(list(product([2, 8, 128], [10**4, 10**6])), 0.05, np.random.default_rng(0))
    done = nightbench("cells", "fit", FILE, "--deadline", 100, "--json")
    answer = json.loads(done.stdout)["forecast"]
    safe = answer["safe_cores"]
    assert answer["fewest_cores"] < safe
    assert answer["interval_by_cores"][str(safe)][1] <= 100 < interval(model, 10**6, safe - 1)[1]
