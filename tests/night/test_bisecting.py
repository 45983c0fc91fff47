"""What ``compare --bisect`` says."""

import pytest

from nightbench.compare.night.bisecting import bisect
from nightbench.compare.night.bisection_wording import bisection_json, bisection_summary
from nightbench.errors import NightbenchError
from tests.support.nights import COUNTED

pytestmark = pytest.mark.slow


@pytest.fixture
def bisected(team):
    """Commits one cost after another, and bisects them all."""
    team.settings(COUNTED)

    def bisected(*costs):
        commits = [team.cost("base", cost) for cost in costs]
        return commits, bisect(*team.compare(commits[0], commits[-1], rounds=3))

    return bisected


@pytest.mark.parametrize(("fast", "slow"), [(1, 1), (1, 4), (4, 1)])
def test_the_first_slow_commit_may_be_at_either_end(bisected, fast, slow):
    commits, found = bisected(*[1] * fast, *[2] * slow)
    assert [commit.id for commit in found.suspects] == [commits[fast]]
    assert found.is_confirmed


def test_two_slow_commits_are_both_named_in_order(bisected):
    commits, found = bisected(10, 12, 12, 24)
    answer = bisection_json(found)
    assert answer["first_slow_commit"] == commits[1]
    assert [each["id"] for each in answer["slow_commits"]] == [commits[1], commits[3]]
    assert f"Another slow commit is {commits[3][:10]}" in bisection_summary(found)


def test_a_broken_commit_beside_the_change_leaves_several_suspects(bisected):
    commits, found = bisected(1, 1, "broken", 2, 2)
    assert {commit.id for commit in found.suspects} == set(commits[2:4])
    assert "one of" in bisection_summary(found)
    assert bisection_json(found)["first_slow_commit"] is None


def test_a_gradual_slowdown_blames_no_commit(bisected):
    _, found = bisected(100, 102, 104, 106)
    assert not found.is_confirmed
    assert "several commits" in bisection_summary(found)


def test_bisecting_backwards_is_refused(team):
    team.settings(COUNTED)
    older, newer = team.cost("base", 2), team.cost("base", 1)
    with pytest.raises(NightbenchError, match="older commit first"):
        bisect(*team.compare(newer, older, rounds=3))
