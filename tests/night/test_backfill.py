"""Which commits a backfill measures, and where its points stand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.cli.backfill import app
from nightbench.compare.night.backfill import backfill_commits, coarse_to_fine, commits_in
from nightbench.errors import InputError
from nightbench.history.provenance import testbed_here as this_testbed
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings
from tests.support.nights import COUNTED, CountingRunner


def fill(team, span, steps=None):
    settings, repository = load_settings(), Repository.around(team.root)
    commits = commits_in(repository, span, steps)
    benchmarks = declared_benchmarks(settings)
    return list(
        backfill_commits(repository, commits, benchmarks, team.home, this_testbed(settings.history))
    )


def values(team):
    (assessment,) = team.review().assessments
    return assessment.points.values.tolist()


@given(st.integers(1, 200))
def test_every_commit_comes_once_and_the_ends_first(count):
    order = list(coarse_to_fine(count))
    assert sorted(order) == list(range(count))
    assert set(order[:2]) == {0, count - 1}


@pytest.mark.slow
def test_points_stand_among_the_nights_in_the_order_of_their_commits(team):
    team.settings(COUNTED)
    commits = []
    for cost in range(9, 2, -1):
        commits.append(team.cost("base", cost))
        if cost in (7, 4):
            team.measure()
    fill(team, f"{commits[0]}..{commits[6]}", steps=3)
    assert values(team) == [9, 7, 6, 4, 3]
    assert [found.is_new for found in fill(team, f"{commits[0]}..")].count(False) == 3
    assert values(team) == [9, 8, 7, 7, 6, 5, 4, 4, 3]


def test_old_commits_get_todays_suite_and_inputs_and_may_not_run(team):
    first = team.commit("Start", {"costs/base": "1\n", "costs/data": "10\n"})
    broken = team.cost("base", "broken")
    team.commit("Mend", {"costs/base": "2\n", "costs/data": "20\n"})
    team.repository.write({"costs/suite": "300\n"})
    team.settings(f'{COUNTED}\nsuite = ["costs/suite"]\ninputs = ["costs/data"]')
    team.measure()
    assert [found.commit.id for found in fill(team, f"{first}..main") if found.problem] == [broken]
    assert values(team) == [321, 322, 322]
    assert team.review().assessments[0].failures == []


@pytest.mark.slow
def test_a_step_that_was_since_fixed_is_found_and_is_not_open(team):
    team.settings(COUNTED)
    first, *_ = team.cost("base", 100), *team.harmless()
    slow, *_ = team.cost("base", 150), *team.harmless(2)
    team.cost("base", 100)
    fill(team, f"{first}..main")
    team.runner = CountingRunner()
    team.night()
    assert team.review().passed
    assert team.states() == [("fixed", slow)]


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ("main", "no range"),
        ("main~...main", "no range"),
        ("main..main~", "older commit first"),
        ("main..main", "older commit first"),
        ("--all..main", "no commit"),
    ],
)
def test_a_bad_range_is_refused(team, span, message):
    team.harmless(2)
    with pytest.raises(InputError, match=message):
        commits_in(Repository.around(team.root), span, None)


def test_a_backfill_hides_its_home_from_git(team, monkeypatch):
    monkeypatch.delenv("NIGHTBENCH_HOME")
    team.settings(f"investigate.enabled = false\n{COUNTED}")
    team.cost("base", 100)
    team.harmless()
    assert CliRunner().invoke(app, ["HEAD~..HEAD"]).exit_code == 0
    assert (team.root / ".nightbench/history.sqlite").exists()
    assert team.git("status", "--porcelain") == "?? nightbench.toml"


@pytest.mark.slow
def test_a_regression_outside_the_range_is_only_counted(counted):
    counted.harmless()
    slow = counted.cost("extra", 30)
    counted.night()
    outside, within = (
        CliRunner().invoke(app, [span]).output for span in ("HEAD~2..HEAD~", "HEAD~..HEAD")
    )
    assert slow[:10] not in outside
    assert "shows 1 cause outside this range" in outside
    assert f"Commit {slow[:10]}" in within
