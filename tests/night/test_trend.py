"""What nights and backfill store for the paired trend."""

import numpy as np
import pytest

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.compare.night.backfill import backfill_commits
from nightbench.compare.night.investigation import Night, investigate
from nightbench.compare.night.queue import Scope
from nightbench.history.provenance import testbed_here as this_testbed
from nightbench.history.store.history import History
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings
from tests.support.nights import COUNTED, CountingRunner

pytestmark = pytest.mark.slow


class NoisyRunner(CountingRunner):
    def _measure(self, benchmark, number, factor):
        measured = super()._measure(benchmark, number, factor)
        (found,) = measured.measurements
        found.samples[0] *= factor
        return measured


def only(team):
    (assessment,) = team.review().assessments
    return assessment


def test_every_night_has_a_level_that_the_machine_does_not_move(counted, monkeypatch):
    for machine, cost in [(3, 0), (1, None), (2, 20), (5, None), (1, -40), (2, -40)]:
        monkeypatch.setenv("MACHINE", str(machine))
        if cost is not None:
            counted.cost("extra", cost)
        counted.night()
    found = only(counted)
    assert found.trend.ratios == pytest.approx([1, 1, 1, 1.2, 1.2, 0.6, 0.6])
    told = [(one.index, round(one.change, 2), bool(one.regression)) for one in found.changes]
    assert told == [(3, 0.2, True), (5, -0.5, False)]
    assert (found.changes[0].baseline, found.changes[0].value) == pytest.approx((100, 120))


def test_a_regression_is_marked_at_the_first_run_of_its_commit(counted):
    counted.harmless()
    counted.night()
    before = list(counted.review().runs)[-1]
    counted.cost("extra", 30)
    first = counted.measure()
    counted.night()
    (change,) = only(counted).changes
    assert (change.good_run_id, change.run_id) == (before, first.id)
    assert change.regression.run_id == first.id


def test_noisy_ratios_are_measured_again_and_each_reference_is_tied_to_the_first(counted):
    counted.settings(COUNTED.replace("0.001", "1000"))
    counted.runner = NoisyRunner(noise=0.03, round_s=0.01)
    truth = [1, 0.9, 0.8, 0.8]
    for level in truth[1:]:
        counted.cost("base", round(100 * level))
        counted.night()
    trend, runs = only(counted).trend, list(counted.review().runs)
    assert np.abs(trend.ratios / truth - 1).max() < 0.02
    assert trend.margins.max() < 0.015
    with History(counted.home) as history:
        assert (runs[0], runs[2]) in {
            (one.reference_run_id, one.run_id) for one in history.ratios()
        }
    assert counted.night() == Night()


def test_backfill_fills_the_trend_in_one_commit_at_a_time(team, monkeypatch):
    team.settings(COUNTED)
    commits = [team.cost("base", cost) for cost in (100, 101, 130, 70)]
    settings, repository = load_settings(), Repository.around(team.root)
    testbed, benchmarks = this_testbed(settings.history), declared_benchmarks(settings)
    # The machine's load hides the slow commit in the values.
    for at, machine in [(1, 3), (3, 1), (0, 2), (2, 1)]:
        monkeypatch.setenv("MACHINE", str(machine))
        list(backfill_commits(repository, [commits[at]], benchmarks, team.home, testbed))
        investigate(settings, team.home, Scope(testbed), CountingRunner())
    assert only(team).trend.ratios == pytest.approx([1, 1.01, 1.3, 0.7])
    assert [commit for _, commit in team.states()] == [commits[2]]


def test_backfilled_steps_that_were_investigated_alone_join_the_rest(team):
    team.settings(COUNTED)
    costs = [100, 120, 120, 120, 150, 150, 150, 200]
    commits = [team.cost("base", cost) for cost in costs]
    settings, repository = load_settings(), Repository.around(team.root)
    testbed = this_testbed(settings.history)
    list(backfill_commits(repository, commits, declared_benchmarks(settings), team.home, testbed))
    investigate(settings, team.home, Scope(testbed), CountingRunner())
    trend = only(team).trend
    assert len(set(trend.parts)) == 1
    assert 100 * trend.ratios == pytest.approx(costs)
