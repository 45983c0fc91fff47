"""Which commits a night blames, and when it stops blaming them."""

import pytest

from nightbench.benchmarks.process_runner import ProcessRunner
from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME
from nightbench.compare.night.investigation import Night
from nightbench.history.review.acceptance import acceptances
from nightbench.history.store.history import History
from tests.support.fake_runner import FakeRunner
from tests.support.nights import COUNTED, CountingRunner

pytestmark = pytest.mark.slow


def test_a_slow_commit_opens_a_regression_in_its_own_night(counted):
    counted.harmless(3)
    slow = counted.cost("extra", 30, "Check everything twice")
    counted.harmless(2)
    head = counted.git("rev-parse", "HEAD")
    assert counted.night().is_finished
    (cause,) = counted.causes()
    assert (cause.kind, cause.commit.subject) == ("commit", "Check everything twice")
    assert counted.blamed() == {slow: 30}
    assert not cause.unfinished
    assert not counted.review().passed
    assert counted.git("rev-parse", "HEAD") == head
    assert counted.git("status", "--porcelain") == "?? nightbench.toml"

    assert counted.night() == Night()
    counted.harmless()
    counted.night()
    assert counted.causes() == [cause]


def test_harmless_commits_are_compared_once_and_not_blamed(counted):
    assert counted.night() == Night()
    counted.harmless(2)
    assert counted.night() == Night(steps=1)
    assert counted.night() == Night()
    assert counted.review().passed


def test_a_machine_that_could_hide_a_slowdown_does_not_clear_the_commits(counted):
    counted.runner = CountingRunner(may_hide_slowdown=True)
    counted.cost("idle", 0)
    assert "too noisy" in "".join(counted.night().warnings)
    assert counted.states() == [("suspected", None)]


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
    assert sorted(counted.states()) == sorted([("fixed", first), ("fixed", second)])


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
    (cause,) = counted.causes()
    assert cause.kind == "unknown"
    assert {commit.id for commit in cause.suspect_commits} == suspects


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
    assert "added up" in counted.causes()[0].summary
    assert counted.night() == Night()


def test_a_speed_up_moves_the_reference(counted):
    counted.cost("base", 50)
    counted.night()
    slow = counted.cost("base", 75)
    counted.night()
    assert counted.blamed() == {slow: 50}


def test_an_accepted_slowdown_closes_and_is_not_found_again(counted):
    needed = counted.cost("extra", 30)
    counted.night()
    with History(counted.home) as history:
        for decision in acceptances(counted.review(), [], None, "It is needed"):
            history.merge(decision)
    counted.harmless()
    counted.night()
    assert counted.review().passed
    assert counted.states() == [("accepted", needed)]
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


@pytest.mark.parametrize(("stated", "state"), [("10%", "confirmed"), ("50%", "accepted")])
def test_a_trailer_accepts_no_more_than_the_size_that_it_states(counted, stated, state):
    slow = counted.cost("extra", 50, f"Validate\n\nNightbench-Accept: demo: up to {stated} slower")
    counted.night()
    assert counted.states() == [(state, slow)]


def test_a_whole_suite_takes_one_comparison_and_one_bisection(team):
    team.settings(f"{COUNTED}\nparameters = {{ size = [1, 2, 3, 4, 5, 6] }}")
    team.cost("base", 100)
    team.night()
    team.cost("idle", 0)
    team.cost("base", 130)
    team.harmless()
    team.runner = CountingRunner()
    # The comparison, two probes, the confirmation, the profile, and one confirmation of the rest.
    assert team.night().steps <= 6
    ((_, regressions),) = team.review().causes
    assert len({regression.series.id for regression in regressions}) == 6


def test_what_a_commit_cannot_affect_is_cleared_and_stepped_over_without_timing(team):
    class Recording(ProcessRunner):
        def run_round(self, pairs, number):
            timed.update((pair.head.name, pair.head.revision.commit.id) for pair in pairs)
            return FakeRunner(cost).run_round(pairs, number)

    def cost(benchmark, _):
        return float((benchmark.revision.tree / "a.py").read_text().split()[-1])

    table = '[benchmarks.{0}]\nfunction = "{0}:work"\nrepeats = 1\ncalls = 1\n'
    team.settings(table.format("a") + table.format("b"))
    team.commit("Start", dict.fromkeys(["a.py", "b.py"], "def work():\n    return 1"))
    team.night()
    team.harmless(2)
    slow = team.commit("Slow down", {"a.py": "def work():\n    return 2"})
    timed = set()
    with Recording() as team.runner:
        team.night()
    assert (team.blamed(), team.review().suspected) == ({slow: 100}, [])
    assert timed == {("a", slow)}


def test_a_fixed_regression_closes_after_main_was_rewritten(counted):
    counted.harmless()
    counted.git("checkout", "--quiet", "--orphan", "rewritten")
    counted.commit("Start again")
    counted.git("checkout", "--quiet", "main")
    slow = counted.cost("base", 200)
    counted.night()
    counted.git("reset", "--hard", "rewritten")
    counted.git("reflog", "expire", "--expire=now", "--all")
    counted.git("gc", "--prune=now")
    counted.night()
    assert counted.states() == [("fixed", slow)]
    slower = counted.cost("base", 150)
    counted.night()
    assert counted.blamed() == {slower: 50}


def test_values_that_never_showed_a_slowdown_do_not_close_it(counted):
    slow = counted.cost("base", 200)
    counted.repository.write({"costs/base": "100\n"})  # As with a build that is out of date.
    counted.night()
    counted.commit("Break the build", {"costs/base": "broken\n"})
    counted.repository.write({"costs/base": "100\n"})
    counted.night()
    assert counted.states() == [("confirmed", slow)]


@pytest.mark.parametrize("part", [FIRST_CALL_TIME, MEAN_TIME])
def test_a_slower_first_or_mean_call_is_a_regression_of_the_wall_time(team, part):
    def times(benchmark, _):
        cost = int(benchmark.revision.path(team.root.resolve() / "costs/base").read_text())
        return {"wall_time": 0.01, FIRST_CALL_TIME: 1.0, MEAN_TIME: 1.0} | {part: cost / 100}

    team.settings('[benchmarks.demo]\ncommand = "true"\nrepeats = 1')
    team.runner = FakeRunner(times)
    team.cost("base", 100)
    team.night()
    team.cost("idle", 0)
    slow = team.cost("base", 300)
    team.cost("other", 0)
    team.night()
    assert team.blamed() == {slow: 200}
    assert [found.series.metric for found in team.review().regressions] == ["wall_time"]
    assert team.review().suspected == []


def test_a_reference_that_no_longer_runs_gives_way_to_a_later_one(counted):
    counted.runner = None
    counted.commit("Add a tool", {"tool": ""})
    counted.night()
    counted.settings(f'{COUNTED}\nsetup = "cat tool"')
    slow = counted.cost("extra", 30)
    assert "not compared" in counted.night().warnings[0]
    assert counted.blamed() == {slow: 30}
