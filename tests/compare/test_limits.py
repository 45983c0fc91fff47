"""The job ``ci_gate``, where results are held to the history's limits."""

import re
from pathlib import Path

import numpy as np
import pytest

from nightbench.compare.ci_gate import comparison_of_run
from nightbench.history.detection.alarms import find_baseline
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.comparison import comparison_document, headline
from nightbench.render.markdown import to_markdown
from nightbench.settings.tables import HistorySettings
from nightbench.steps import Outcome
from tests.history.jobs import check_of, definitions, reporting, run_job
from tests.history.nights import STEADY, add_nights, add_run, command, timed
from tests.support.running import materialize


def test_a_fresh_runner_repeats_only_a_suspect_and_passes_if_the_repeat_disagrees(
    home, monkeypatch
):
    Path("values").write_text("10\n10\n10\n20\n10\n10\n")
    settings = {
        "history": {"baseline_runs": 3},
        "benchmarks": {"own": reporting("head -1 values; sed -i 1d values")},
    }
    for _ in range(3):
        materialize(["custom_own"], settings)
    command("export", "-o", "history.jsonl")
    monkeypatch.setenv("NIGHTBENCH_HOME", str(home / "runner"))
    command("import", "history.jsonl")
    assert run_job("ci_gate", settings).success
    assert "not confirmed" in (home / "runner/gate/summary.md").read_text()
    result = run_job("ci_gate", settings)
    assert "no slowdown in 1 series" in check_of(result, "ci_gate_passes").description
    assert Path("values").read_text() == ""


def verdict(home, first, repeat, **settings):
    run = add_run(home, Outcome(measurements=[timed(first)]), job="ci_gate")
    with History(home) as history:
        (entry,) = history.entries(run.id)
        again = {
            "id": f"{run.id}-again",
            "repeat": True,
            "outcome": Outcome(measurements=[timed(repeat)]),
        }
        history.record(run, entry.model_copy(update=again))
        return comparison_of_run(history, run.id, Rules(HistorySettings(**settings)))


def summary(comparison):
    return to_markdown(comparison_document(comparison))


def test_a_change_must_pass_both_the_threshold_and_the_noise(home, tmp_path):
    add_nights(home, STEADY)
    assert verdict(home, 1.2, 1.2, threshold=0.3).passed
    assert not verdict(home, 1.2, 1.2).passed
    add_nights(tmp_path, [1.0, 1.2, 0.9, 1.1, 0.8] * 4)
    assert verdict(tmp_path, 1.2, 1.2).verdict == "inconclusive"
    assert verdict(tmp_path, 2, 2).verdict == "failed"


def test_a_pass_says_when_the_noise_would_hide_a_large_change(home, tmp_path):
    add_nights(home, STEADY)
    assert "Too noisy" not in summary(verdict(home, 1, 1))
    add_nights(tmp_path, [1.0, 1.2, 0.9, 1.1, 0.8] * 4)
    assert "Too noisy" in summary(verdict(tmp_path, 1, 1))


def test_a_limit_covers_its_own_baseline_and_a_wide_one_is_inconclusive(home):
    add_nights(home, [3.48, 3.51, 5.79, 6.03, 3.45])
    judged = verdict(home, 5.9, 5.9)
    assert (judged.verdict, judged.passed) == ("inconclusive", False)
    assert "no slowdown" not in summary(judged).lower()
    assert verdict(home, 20, 20).verdict == "failed"


def test_only_a_gate_that_could_see_says_that_it_saw_no_regression(home):
    blind = verdict(home, 1, 1)
    assert (blind.verdict, "no slowdown" in summary(blind).lower()) == ("inconclusive", False)
    add_nights(home, STEADY)
    assert headline(verdict(home, 1, 1)) == "The gate passed: no slowdown in 1 series."


def test_failing_on_the_baseline_branch_never_wears_the_gate_down(home):
    add_nights(home, STEADY[:5])
    verdicts = [verdict(home, 2, 2) for _ in range(30)]
    assert not any(found.passed for found in verdicts)
    assert "last within its limit at 0000004" in summary(verdicts[-1])
    command("mute", "custom.sort", "--until", "2999-01-01", "--reason", "being fixed")
    assert verdict(home, 2, 2).passed


def test_one_failed_run_on_the_baseline_branch_can_be_accepted(home):
    add_nights(home, STEADY)
    assert not verdict(home, 2, 2).passed
    command("accept", "--reason", "intended")
    assert all(verdict(home, 2 * value, 2 * value).verdict != "failed" for value in STEADY)
    assert not verdict(home, 3, 3).passed


def test_no_baseline_fails_only_if_a_setting_asks(home):
    assert "has no baseline yet" in summary(verdict(home, 1, 1))
    assert verdict(home, 1, 1).verdict == "inconclusive"
    assert verdict(home, 1, 1, require_baseline=True).verdict == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(("nights", "most"), [(5, 0.02), (40, 0.005)])
def test_noise_rarely_passes_the_limit_even_if_the_repeat_shares_it(nights, most):
    values = np.exp(np.random.default_rng(0).normal(0, 0.05, (1500, nights + 1)))
    beyond = [row[-1] > find_baseline(row[:-1], True, 0.05).limit for row in values]
    assert np.mean(beyond) <= most


@pytest.mark.parametrize(
    ("chosen", "inside", "outside"),
    [
        ([], {"custom_a", "custom_b"}, {"rollouts"}),
        (["a", "reward_timings"], {"custom_a", "reward_timings", "rollouts"}, {"custom_b"}),
        (["trials"], {"trial_shards"}, {"custom_a"}),
    ],
)
def test_the_settings_choose_what_is_measured(chosen, inside, outside):
    declared = {name: {"command": "true"} for name in "ab"}
    job = definitions({"gate": {"benchmarks": chosen}, "benchmarks": declared}).resolve_job_def(
        "ci_gate"
    )
    steps = {node.name for node in job.nodes}
    assert steps >= {*inside, "benchmark_history", "benchmark_report"}
    assert steps.isdisjoint(outside)


def test_an_unknown_choice_is_explained():
    job = definitions({"gate": {"benchmarks": ["rewrad"]}}).resolve_job_def("ci_gate")
    assert re.search(r"will fail: .*gate\.benchmarks.*Did you mean reward\?", job.description)
