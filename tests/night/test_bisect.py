"""What ``compare --bisect`` says."""

import json

import pytest

from nightbench.errors import NightbenchError
from nightbench.render.bisection import bisection_json, with_bisection
from nightbench.render.document import Document
from nightbench.render.markdown import to_markdown
from tests.support.nights import COUNTED, CountingRunner
from tests.support.running import nightbench

pytestmark = pytest.mark.slow


def bisection_summary(bisection):
    return to_markdown(with_bisection(Document("", ""), bisection))


@pytest.fixture
def bisected(team):
    """Commits one cost after another, and bisects them all."""
    team.settings(COUNTED)
    team.runner = CountingRunner()

    def bisected(*costs):
        commits = [team.cost("base", cost) for cost in costs]
        return commits, team.bisect(commits[0], commits[-1])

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
    assert [commit["id"] for commit in answer["slow_commits"]] == [commits[1], commits[3]]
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
    team.runner = CountingRunner()
    older, newer = team.cost("base", 2), team.cost("base", 1)
    with pytest.raises(NightbenchError, match="older commit first"):
        team.bisect(newer, older)


def test_the_command_names_the_commit_in_text_and_in_json(team):
    team.settings(COUNTED)
    first, *_ = team.cost("base", 100), *team.harmless()
    slow, *_ = team.cost("base", 150), *team.harmless()
    arguments = ("compare", first, "HEAD", "--bisect", "demo")
    assert f"The first slow commit is {slow[:10]}" in nightbench(*arguments, expect=1).stdout
    answer = json.loads(nightbench(*arguments, "--json", expect=1).stdout)["bisect"]
    assert answer["first_slow_commit"] == slow
    assert answer["from_parent"]["ratio"] == pytest.approx(1.5)
