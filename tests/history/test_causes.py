"""Which cause a regression gets, and what closes it."""

from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.history import record
from nightbench.history.findings import Finding, Reference, StoredRegression, StoredSpeedup
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Commit
from nightbench.render.report.page import report_page, write_report
from nightbench.settings.tables import ReportSettings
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
from tests.support.git import ScratchRepository


def test_two_steps_are_two_regressions_and_one_acceptance_closes_both(home):
    add_nights(home, [level * value for level in (1, 1.1, 2.2) for value in STEADY])
    found = [
        regression["regression"]
        for regression in command("check", "--json", expect=1)["regressions"]
    ]
    assert [
        (round(regression["change"], 1), regression["first_bad_commit"][:7]) for regression in found
    ] == [
        (0.1, "0000020"),
        (1.0, "0000040"),
    ]
    command("accept", "--reason", "it does more")
    assert "ok (accepted)" in command("list")


def test_series_that_step_in_the_same_run_are_one_step(home):
    for night, value in enumerate(STEADY):
        factors = {"a": 1 + (night >= 10), "b": 1 + 2 * (night >= 10), "c": 1 + (night >= 15)}
        add_run(home, Outcome(measurements=[timed(value * f, name) for name, f in factors.items()]))
    assert [[found.series.name for found in step] for step in review(home).steps] == [
        ["b", "a"],
        ["c"],
    ]


def add_finding(home, opens=True):
    good, bad = add_nights(home, [1.0, 1.3])
    series = only_series(home).series
    effect = StoredRegression(
        series_id=series.id,
        label=series.label,
        good_run_id=good.id,
        run_id=bad.id,
        change=0.15,
        opens=opens,
    )
    commit = Commit(bad.commit, "Sort twice")
    finding = Finding(
        id="f", time=START, testbed="lab", cause="commit", effects=[effect], commit=commit
    )
    with History(home) as history:
        history.merge(finding)
        history.merge(Reference(id=series.id, time=START, run_id=good.id, reason="faster"))
    return finding


@pytest.mark.parametrize("closing", [["accept"], ["exclude", "latest"]])
def test_a_slow_commit_opens_a_regression_without_a_baseline(home, closing):
    add_finding(home)
    assert "(Sort twice)" in command("check", expect=1)
    checked = command("check", "--json", expect=1)
    assert checked["regressions"][0]["regression"]["change"] == pytest.approx(0.15)
    assert checked["findings"][0]["cause"] == "commit"
    command(*closing, "--reason", "it is needed")
    assert command("check", "--json")["findings"] == []


def test_an_accepted_regression_keeps_its_cause_and_can_be_reopened(home):
    add_finding(home)
    command("accept", "--reason", "it is needed")
    (regression,) = command("list", "--json")[0]["regressions"]
    assert (regression["state"], regression["reason"]) == ("accepted", "it is needed")
    assert regression["cause"]["commit"]["subject"] == "Sort twice"
    assert "(Sort twice)" in write_report(home, Rules(), ReportSettings()).html
    command("accept", "sort", "--undo")
    assert "(Sort twice)" in command("check", expect=1)


def test_a_later_step_is_a_regression_of_its_own_beside_a_slow_commit(home):
    add_nights(home, STEADY)
    add_finding(home)
    add_nights(home, [1.15] * 12)
    assert [found.cause.kind for found in review(home).regressions] == ["commit"]
    add_nights(home, [3] * 6)
    assert [bool(found.cause) for found in review(home).regressions] == [True, False]


def test_a_regression_accepted_before_the_baseline_does_not_reopen(home):
    add_nights(home, [1.0, 1.0])
    add_finding(home)
    command("accept", "--reason", "it is needed")
    add_nights(home, [1.3] * 12)
    assert (only_series(home).status, only_series(home).baseline) == ("ok", pytest.approx(1.3))


def test_the_cause_of_a_step_that_is_gone_opens_nothing(home):
    add_finding(home, opens=False)
    assert command("check", "--json")["findings"] == []


def test_causes_travel_through_export_and_mongodb_and_the_newest_wins(home, tmp_path, database):
    finding = add_finding(home)
    command("push")
    command("pull", home=tmp_path / "pulled")
    faster = StoredSpeedup(series_id="s", good_run_id="a", run_id="b", change=-0.4)
    finding = finding.model_copy(update={"speedups": [faster]})
    for revision in (9, 10):
        finding = finding.model_copy(update={"revision": revision, "note": f"try {revision}"})
        with History(home) as history:
            history.merge(finding)
        command("push")
    command("export", "-o", "all.csv")
    command("pull", home=tmp_path / "pulled")
    command("import", "all.csv", home=tmp_path / "imported")
    for other in ("pulled", "imported"):
        with History(tmp_path / other) as history:
            assert (history.findings(), len(history.references())) == ([finding], 1)


def test_a_trailer_is_honoured_after_the_merge_for_its_series_alone():
    repository = ScratchRepository(Path.cwd())
    repository.commit("Start", {"n": "0"})
    for _ in range(5):
        record("sort", {"time": 1})
        record("parse", {"time": 1})
    accepting = repository.commit(
        "Be stable\n\n  Nightbench-Accept: sort: it is stable now", {"n": "1"}
    )
    repository.commit("Later\n\nNightbench-Accept: parse: ...", {"n": "2"})
    for _ in range(4):
        record("parse", {"time": 2})  # This run is the first to see the trailer.
        record("sort", {"time": 2})
    assert {row["name"]: row["status"] for row in command("list", "--json")} == {
        "parse": "regression",
        "sort": "ok",
    }
    (decision,) = command("decisions", "--json")
    assert (decision["reason"], decision["commit"]) == ("it is stable now", accepting)
    for _ in range(4):
        record("sort", {"time": 3})
    assert command("list", "sort", "--json")[0]["regression"]["change"] == pytest.approx(0.5)


def test_a_trailer_moves_the_baseline_no_further_than_the_size_that_it_states():
    repository = ScratchRepository(Path.cwd())
    repository.commit("Start", {"n": "0"})
    for _ in range(5):
        record("sort", {"time": 1})
    repository.commit("Be stable\n\nNightbench-Accept: sort: up to 10% slower", {"n": "1"})
    for _ in range(4):
        record("sort", {"time": 2})
    assert command("list", "--json")[0]["status"] == "regression"


def test_the_remotes_default_branch_feeds_the_baseline():
    repository = ScratchRepository(Path.cwd())
    repository.commit("Start")
    repository.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/develop")
    for branch in ("develop", "main", "topic"):
        repository.git("switch", "--force-create", branch)
        record("sort", {"time": 1})
    assert [run["feeds_baseline"] for run in command("runs", "--json")] == [True, False, False]


def test_a_regression_does_not_hide_a_failure(home):
    add_nights(home, [*STEADY, 2, 2, 2])
    add_run(home, Outcome(), error="Traceback\n  line 1\nKeyError: x")
    shown = command("check", expect=1)
    assert "1 open regression in 1 series; 1 failed" in shown
    assert "KeyError: x (Traceback" in shown


@pytest.mark.parametrize("values", [[], STEADY])
def test_a_deleted_benchmark_stops_failing(home, values):
    add_nights(home, values)
    add_run(home, Outcome(), error="it crashed")
    assert len(command("check", "--json", expect=1)["failures"]) == 1
    with History(home) as history:
        run = history.runs()[-1]
        later = {"id": "later", "time": run.time.replace(hour=1), "undeclared": ["custom_sort"]}
        history.save_run(run.model_copy(update=later))
    assert command("check", "--json")["failures"] == []


def test_measuring_part_of_a_suite_or_a_past_commit_retires_nothing(home):
    add_run(home, Outcome(measurements=[timed(1, "a"), timed(1, "b")]))
    add_run(home, Outcome(measurements=[timed(1, "a")], facts={"only": "a"}))
    add_run(home, Outcome(measurements=[timed(1, "a")]), job="backfill")
    add_run(home, Outcome(), error="it did not exist yet", job="backfill")
    assert [
        (assessment.retired, assessment.failing) for assessment in review(home).assessments
    ] == [(False, False)] * 2


def test_a_decision_needs_a_real_reason_and_brings_the_page_up_to_date(home):
    add_nights(home, [*STEADY, 2, 2, 2])
    page = write_report(home, Rules(), ReportSettings()).html
    for reason in ("...", "WHY", "…"):
        with pytest.raises(InputError, match="needs a reason"):
            command("accept", "--reason", reason)
    command("accept", "--reason", "a safer sort")
    assert "a safer sort" not in page
    assert "a safer sort" in report_page(home).read_text()


def test_kept_answers_follow_the_history_and_the_settings(home, monkeypatch):
    monkeypatch.setattr("nightbench.history.review.baselines._FEWEST_POINTS_KEPT", 0)
    runs = add_nights(home, [*STEADY, 1.2, 1.2, 1.2])
    first = only_series(home).level
    (kept,) = (home / "cache").iterdir()
    written = kept.stat().st_ino
    assert first.alarm
    assert (only_series(home).level, kept.stat().st_ino) == (first, written)
    assert only_series(home, threshold=0.5).status == "ok"
    kept.write_text("{")
    assert only_series(home).level == first
    for run in runs[-3:]:
        command("exclude", run.id, "--reason", "a busy machine")
    assert only_series(home).status == "ok"
