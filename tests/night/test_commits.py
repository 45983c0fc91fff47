"""Which commits a night blames, and when it stops blaming them."""

import pytest

from nightbench.compare.night.agenda import Night
from nightbench.comparison.choosing import Choice
from nightbench.comparison.methods import Turns
from nightbench.history.review.deciding import acceptances
from nightbench.history.store.history import History
from tests.support.nights import COUNTED

pytestmark = pytest.mark.slow


def test_a_slow_commit_opens_a_regression_in_its_own_night(counted):
    counted.harmless(3)
    slow = counted.cost("extra", 30, "Check everything twice")
    counted.harmless(2)
    head = counted.git("rev-parse", "HEAD")
    assert counted.night().is_finished
    (finding,) = counted.findings()
    assert (finding.cause, finding.commit.subject) == ("commit", "Check everything twice")
    assert counted.blamed() == {slow: 30}
    assert not finding.unfinished
    assert not counted.review().passed
    assert counted.git("rev-parse", "HEAD") == head
    assert counted.git("status", "--porcelain") == "?? nightbench.toml"

    assert counted.night() == Night()
    counted.harmless()
    counted.night()
    assert counted.findings() == [finding]


def test_harmless_commits_are_compared_once_and_not_blamed(counted):
    assert counted.night() == Night()
    counted.harmless(2)
    assert counted.night() == Night(steps=1)
    assert counted.night() == Night()
    assert counted.review().passed


def test_a_machine_that_could_hide_a_slowdown_does_not_clear_the_commits(counted, monkeypatch):
    blind = Choice(Turns(is_timed=False), is_blind=True)
    monkeypatch.setattr("nightbench.comparison.rounds.choose_method", lambda *_: blind)
    counted.harmless()
    assert "too noisy to rule out a slowdown" in "".join(counted.night().warnings)


def test_two_slow_commits_are_both_named_and_each_closes_when_it_is_fixed(counted):
    first = counted.cost("one", 20)
    counted.harmless(2)
    second = counted.cost("two", 24)
    counted.night()
    assert counted.blamed() == {first: 20, second: 20}
    counted.cost("two", 0)
    counted.night()
    assert counted.blamed() == {first: 20}
    counted.cost("one", 0)
    counted.night()
    assert counted.review().passed


def test_a_slow_commit_is_found_inside_a_merge(counted):
    counted.git("switch", "--create", "feature")
    counted.cost("idle", 0)
    slow = counted.cost("extra", 40)
    counted.cost("other", 0)
    counted.git("switch", "main")
    counted.harmless(2)
    counted.git("merge", "--no-edit", "feature")
    counted.night()
    assert counted.blamed() == {slow: 40}


def test_commits_that_do_not_run_are_stepped_over(counted):
    counted.harmless()
    counted.cost("typo", "broken")
    counted.harmless()
    counted.cost("typo", 0)
    slow = counted.cost("extra", 40)
    counted.harmless()
    counted.night()
    assert counted.blamed() == {slow: 40}


def test_a_broken_commit_beside_the_change_leaves_suspects(counted):
    suspects = {counted.cost("extra", "broken"), counted.cost("extra", 40)}
    counted.night()
    (finding,) = counted.findings()
    assert finding.cause == "unknown"
    assert {each.id for each in finding.suspect_commits} == suspects


def test_small_steps_add_up_over_the_nights(counted):
    first = counted.cost("one", 4)
    counted.night()
    assert counted.review().passed
    second = counted.cost("two", 4)
    counted.night()
    assert counted.blamed() == {first: 4, second: 4}


def test_a_creeping_slowdown_is_open_and_blames_no_commit(counted):
    for number in range(3):
        counted.cost(f"part{number}", 2)
    counted.night()
    assert counted.blamed() == {"unknown": 6}
    assert "added up" in counted.findings()[0].summary
    assert counted.night() == Night()


def test_a_speed_up_moves_the_reference(counted):
    counted.cost("base", 50)
    counted.night()
    slow = counted.cost("base", 75)
    counted.night()
    assert counted.blamed() == {slow: 50}


def test_an_accepted_slowdown_closes_and_is_not_found_again(counted):
    counted.cost("extra", 30)
    counted.night()
    with History(counted.home) as history:
        for decision in acceptances(counted.review(), [], None, "It is needed"):
            history.merge(decision)
    counted.harmless()
    counted.night()
    assert counted.review().passed
    slow = counted.cost("more", 13)
    counted.night()
    assert counted.blamed() == {slow: 10}


@pytest.mark.parametrize("merged", [False, True])
def test_a_trailer_accepts_its_own_slowdown_and_no_other(counted, merged):
    careless = counted.cost("one", 20)
    counted.git("switch", "--create", "feature")
    counted.cost("two", 60)
    counted.commit("Explain\n\nNightbench-Accept: demo: it validates now")
    counted.git("switch", "main")
    counted.git("merge", "--no-edit", "--no-ff" if merged else "--ff-only", "feature")
    counted.night()
    assert counted.blamed() == {careless: 20}


def test_series_with_one_cause_are_one_finding(team):
    team.settings(f"{COUNTED}\nparameters = {{ size = [1, 2] }}")
    team.cost("base", 100)
    team.night()
    team.harmless(3)
    team.cost("extra", 30)
    team.harmless(3)
    team.night()
    (finding,) = team.findings()
    assert len({each.series_id for each in finding.effects}) == 2


def test_a_reference_that_no_longer_runs_gives_way_to_a_later_one(counted):
    counted.commit("Add a tool", {"tool": ""})
    counted.night()
    counted.settings(f'{COUNTED}\nsetup = "cat tool"')
    slow = counted.cost("extra", 30)
    assert "not compared" in counted.night().warnings[0]
    assert counted.blamed() == {slow: 30}
