from datetime import UTC, datetime

import pytest

from nightbench.errors import InputError
from nightbench.history.records import Decision
from nightbench.history.review.decisions import choose_series
from nightbench.history.store.history import History
from nightbench.steps import Outcome
from tests.history.nights import (
    START,
    STEADY,
    add_nights,
    add_run,
    command,
    only_series,
    review,
    timed,
)

ON_A_BRANCH = {"branch": "topic", "feeds_baseline": False, "job": "ci_gate"}


@pytest.fixture
def slow_runs(home):
    return add_nights(home, [*STEADY, 2.0, 2.02, 1.98])[-3:]


def test_accept_makes_a_new_baseline_and_can_be_undone(home, slow_runs):
    (decision,) = command("accept", "--reason", "a safer sort", "--json")
    assert (decision["run_id"], decision["value"]) == (slow_runs[0].id, 2.0)
    assert (only_series(home).status, only_series(home).baseline) == ("ok", 2.0)
    add_nights(home, [2 * value for value in STEADY])
    command("check")
    assert "Nothing to accept" in command("accept", "--reason", "again")
    command("accept", "custom.sort", "--undo")
    command("check", expect=1)
    assert "a safer sort" in command("decisions")
    assert command("decisions", "--json")[0]["undone"]


def test_a_further_slowdown_right_after_accept_is_caught(home, slow_runs):
    command("accept", only_series(home).series.id[:8], "--reason", "intended")
    add_nights(home, [2.4] * 3)
    assert only_series(home).regression.change == pytest.approx(0.2)


def test_a_level_accepted_on_a_branch_may_arrive_later(home):
    add_nights(home, STEADY)
    (slow,) = add_nights(home, [2.0], **ON_A_BRANCH)
    add_nights(home, [1.0])
    command("accept", "--run", slow.id, "--reason", "intended")
    add_nights(home, STEADY)
    level = only_series(home).level
    assert (round(level.value, 2), level.allowed) == (1.0, 2.0)
    add_nights(home, [2.02] * 4)
    assert (only_series(home).status, only_series(home).baseline) == ("ok", 2.02)
    add_nights(home, [2.5] * 3)
    assert only_series(home).status == "regression"


def test_accept_leaves_other_series_alone(home):
    for value in [*STEADY, 2, 2, 2]:
        add_run(home, Outcome(measurements=[timed(value), timed(value, "custom.other")]))
    command("accept", "custom.sort:wall_time", "--reason", "intended")
    assert [regression.series.name for regression in review(home).regressions] == ["custom.other"]


@pytest.mark.parametrize("scope", [[], ["--series", "custom.*"]])
def test_exclude_drops_a_run_and_can_be_undone(home, slow_runs, scope):
    command("exclude", slow_runs[1].commit[:7], *scope, "--reason", "a backup ran")
    assert (only_series(home).status, len(only_series(home).points)) == ("ok", 23)
    assert command("runs", "--json")[-2]["excluded"] == (not scope)
    command("exclude", slow_runs[1].id, "--undo")
    assert only_series(home).status == "regression"


def test_mute_silences_until_its_date_and_can_be_undone(home, slow_runs):
    command("mute", "custom", "--until", "2999-01-01", "--reason", "being fixed")
    assert "1 muted" in command("check")
    command("mute", "custom", "--undo")
    command("check", expect=1)
    series_id, now = only_series(home).series.id, datetime.now(UTC)
    ended = Decision(id="x", kind="mute", time=START, reason="r", series_id=series_id, until=now)
    with History(home) as history:
        history.merge(ended)
    command("check", expect=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("accept", "needs a reason"),
        ("accept custom.srot -m r", "Did you mean custom.sort"),
        ("accept custom.sort --undo", "nothing to undo"),
        ("exclude nosuchrun -m r", "no run nosuchrun"),
        ("exclude 000001 -m r", "10 runs match"),
        ("mute custom -m r", "needs an end"),
        ("mute custom -m r --until 2001-01-01", "has passed"),
        ("mute custom -m r --until 01/02/2999", "either of two dates"),
    ],
)
def test_mistakes_are_explained(slow_runs, arguments, message):
    with pytest.raises(InputError, match=message):
        command(*arguments.split())
    assert command("decisions", "--json") == []


def test_a_suites_member_is_known_by_the_end_of_its_name(home):
    names = ["custom.asv.io.Reading.time_csv", "custom.core.tests/test_io.py::test_csv"]
    add_run(home, Outcome(measurements=[timed(1, name) for name in names]))
    chosen = choose_series(review(home), ["asv.time_csv", "core.test_csv:wall_time"])
    assert [assessment.series.name for assessment in chosen] == names
    with pytest.raises(InputError, match="no series"):
        choose_series(review(home), ["asv.csv"])
