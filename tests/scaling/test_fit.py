"""The model, its predictions, and the file that it is fitted to."""

import json
import resource
import shlex
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from nightbench.cells.scaling.figures import model_chart, scaling_figures
from nightbench.cells.scaling.model import MAX_POINTS, Curve, fit_results, forecast
from nightbench.cells.scaling.results import MAX_RESULT_ROWS, JobRow, read_results, write_results
from nightbench.cells.scaling.steps import check_sweep, model_scaling
from nightbench.errors import InputError
from nightbench.steps import Step
from tests.support.docs import code_blocks
from tests.support.running import nightbench, nightbench_process

TRUTH = Curve(a=20, b=1e-5, c=2e-3)
HEADER = "worker_cores,input_row_count,success,duration\n"


def jobs_on(curve):
    sizes = product([2, 8, 32, 128], [10**4, 10**5, 10**6])
    return [JobRow(c, r, success=True, duration=curve.seconds(r, c)) for c, r in sizes]


def saved(jobs):
    write_results(Path("results-1.csv"), jobs)
    return Path("results-1.csv")


def test_the_published_runs(real_data):
    done = nightbench("cells", "fit", real_data / "cells/published-scaling.csv", "--json")
    answer = json.loads(done.stdout)
    plain = answer["plain"]
    assert [plain[key] for key in "abc"] == pytest.approx([95.0, 7.20e-5, 0.01482], rel=1e-3)
    assert 0.185 < plain["leave_one_out_error"] < 0.195
    assert answer["with_grain"]["leave_one_out_error"] < 0.1
    assert Path(answer["chart"]).read_bytes().startswith(b"\x89PNG")


def test_a_fit_to_small_runs_underestimates_and_says_that_it_extrapolates(real_data):
    jobs = read_results(real_data / "cells/published-scaling.csv")
    model = fit_results(saved(job for job in jobs if job.input_row_count <= 10**6))
    assert model.plain.curve.seconds(10**7, 512) / jobs[-1].duration == pytest.approx(
        0.52, abs=0.01
    )
    assert "extrapolates" in forecast(model, 10**7, None).extrapolations[0]
    assert forecast(model, 10**6, None).extrapolations == []


def test_the_coefficients_are_recovered_and_failed_jobs_ignored():
    model = fit_results(saved([*jobs_on(TRUTH), JobRow(2, 10**7, error="=out of memory")]))
    curve = model.best.curve
    assert (curve.a, curve.b, curve.c, curve.grain) == pytest.approx((20, 1e-5, 2e-3, 0))
    assert model.best.leave_one_out_error < 1e-9


def test_a_grain_is_found_where_there_is_one():
    model = fit_results(saved(jobs_on(replace(TRUTH, c=0.02, grain=4000))))
    assert model.best.curve.grain == pytest.approx(4000, rel=0.15)
    assert model.best.leave_one_out_error < model.plain.leave_one_out_error / 2


@pytest.mark.parametrize("seed", range(5))
def test_noisy_repeats_agree_with_a_plain_bounded_solver(seed):
    noise = np.random.default_rng(seed)
    jobs = jobs_on(replace(TRUTH, b=0)) * 3
    jobs = [replace(job, duration=job.duration * noise.lognormal(0, 0.3)) for job in jobs]

    def solve(jobs):
        terms = [terms_of(job) / job.duration for job in jobs]
        return lsq_linear(terms, np.ones(len(jobs)), bounds=(0, np.inf), method="bvls").x

    def terms_of(job):
        return np.array(
            [1, job.input_row_count / 1e6, job.input_row_count / job.worker_cores / 1e6]
        )

    plain = fit_results(saved(jobs)).plain
    curve = plain.curve
    assert [curve.a, curve.b * 1e6, curve.c * 1e6] == pytest.approx(solve(jobs), abs=1e-6)
    errors = [
        terms_of(job) @ solve([other for other in jobs if other.name != job.name]) / job.duration
        - 1
        for job in jobs
    ]
    assert plain.leave_one_out_error == pytest.approx(np.mean(np.abs(errors)))


@given(st.integers(1, 10**8), st.floats(1, 10**5), st.sampled_from([0, 5000]))
def test_the_fewest_cores_meet_the_deadline_and_one_fewer_does_not(rows, deadline_s, grain):
    curve = replace(TRUTH, grain=grain)
    cores = curve.fewest_cores(rows, deadline_s)
    if cores is None:
        assert curve.seconds(rows, 10**12) >= deadline_s
    else:
        assert curve.seconds(rows, cores) <= deadline_s * (1 + 1e-12)
        assert cores == 1 or curve.seconds(rows, cores - 1) > deadline_s * (1 - 1e-12)


@pytest.mark.slow
def test_the_manuals_command_names_the_cores_or_says_that_none_do():
    file = saved(jobs_on(TRUTH))
    options = shlex.split(code_blocks("scaling.md", "sh")[0].splitlines()[-1])[4:]
    done = nightbench("cells", "fit", file, *options, "--chart", "model.svg")
    assert "1,000,000 rows within 60 s: 67." in done.stdout
    assert "<svg" in Path("model.svg").read_text()
    verdict = forecast(fit_results(file), 10**6, 25).deadline_answer()
    assert verdict.startswith("No number of cores")
    assert verdict.endswith("takes 30 s.")
    nightbench("cells", "fit", file, "--deadline", "nan", expect=2)


def test_the_chart_has_the_points_and_the_model_of_each_cluster():
    points, line, *others = model_chart(fit_results(saved(jobs_on(TRUTH)))).traces
    assert (points.style, line.style, line.label, len(others)) == ("points", "dashed", "2 cores", 6)
    assert points.y == pytest.approx([30.1, 121, 1030])
    assert [line.y[0], line.y[-1]] == pytest.approx([30.1, 1030])


def test_the_asset_stores_its_model(tmp_path):
    saved(jobs_on(TRUTH))
    outcome = model_scaling(Step(tmp_path, {"spark_scaling_table": Path.cwd()}, tmp_path))
    assert outcome.numbers["c"] == pytest.approx(2e-3)
    stored = json.loads((tmp_path / "model.json").read_text())
    assert stored == {"format_version": 1, **outcome.numbers}


def test_speed_up_is_against_the_smallest_cluster_that_finished():
    jobs = [JobRow(1, 800), JobRow(2, 800, success=True, duration=30)]
    jobs.append(JobRow(8, 800, success=True, duration=10))
    figures = {"speed_up": 3, "efficiency": 0.75, "rows_per_core_second": 10}
    assert scaling_figures(jobs[2], jobs) == figures
    assert scaling_figures(jobs[0], jobs) == dict.fromkeys(figures)


def test_the_checks_can_fail():
    first = JobRow(1, 10, success=True, duration=1, genes_hash="a")
    differing = [first, replace(first, worker_cores=2, genes_hash="b")]
    assert [check.passed for check in check_sweep(differing)] == [True, False]
    assert [check.passed for check in check_sweep([JobRow(1, 10)])] == [False, True]


def test_an_untidy_file_reads_like_a_clean_one():
    text = "Our runs\r\n\r\nCores;Rows;Duration\r\n2;10000;133,5\r\n8;10000;-1\r\n"
    Path("runs.csv").write_text(text, encoding="utf-16")
    expected = [JobRow(2, 10000, success=True, duration=133.5), JobRow(8, 10000)]
    assert read_results(Path("runs.csv")) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER, "these have 0"),
        (HEADER + "2,10,True,1\n2,20,True,2\n2,30,True,3\n", "two sizes of cluster"),
        (HEADER + "0,10,True,1\n", "line 2: worker_cores is 0"),
        (HEADER + "2,10,True,-1\n", "line 2: a job cannot succeed in -1"),
        (HEADER + "2,10,True,nan\n", "line 2"),
        ("worker_cores,duration\n2,1\n", "input_row_count"),
        ("cores,rows,duration,format_version\n2,10,1,2\n", "newer Nightbench"),
        (
            HEADER + "".join(f"{n + 1},10,True,1\n" for n in range(MAX_POINTS + 1)),
            "more than 1,000",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_a_file_that_cannot_be_fitted_is_named(content, message):
    Path("runs.csv").write_text(content)
    with pytest.raises(InputError, match=rf"^runs\.csv.*{message}"):
        fit_results(Path("runs.csv"))


@pytest.mark.slow
def test_too_many_jobs_are_refused_in_little_memory(monkeypatch):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    Path("runs.csv").write_text(HEADER + "2,10,True,1\n" * MAX_RESULT_ROWS * 50)
    done = nightbench_process("cells", "fit", "runs.csv", expect=2, preexec_fn=cap_memory)
    assert "more than 100,000 jobs" in done.stderr


@pytest.mark.slow
@given(st.integers(0, 900), st.integers(0, 12), st.binary(max_size=6) | st.just(b"e308"))
def test_a_damaged_file_gives_a_model_or_a_clear_error(start, length, damage):
    file = saved(jobs_on(TRUTH)[:7])
    content = file.read_bytes()
    file.write_bytes(content[:start] + damage + content[start + length :])
    with suppress(InputError):
        assert np.isfinite(list(fit_results(file).best.numbers().values())).all()
