"""What the first screen says, and what it says to do."""

import re
import subprocess
from itertools import pairwise

import pytest

from nightbench.compare.ci_gate import SavedGate
from nightbench.history.detection.alarms import Alarm, Step
from nightbench.history.records import BACKFILL_JOB, IMPORT_JOB, Entry
from nightbench.history.review.regressions import standing_steps
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Comparison, Interval, Result, Series
from nightbench.render.report.links import Links, remember_ui
from nightbench.render.report.page import build_report
from nightbench.runs import GATE_JOB
from nightbench.runtime.git import web_address
from nightbench.settings.tables import MetricSettings, ReportSettings
from nightbench.steps import Failure, Outcome
from tests.report.nights import (
    commit_of,
    decide,
    record,
    record_finding,
    record_values,
    run_of,
    time_of,
    timing,
)
from tests.report.test_page import STEADY, add_run, report_of, words


def record_nights(home, measure, nights):
    with History(home) as history, history.transaction():
        for night in range(nights):
            record(history, run_of(night), {"custom_all": measure(night)})


def test_series_that_step_together_are_one_card_and_a_halved_rate_outranks_70_percent(home):
    def measure(night):
        return [
            timing("custom.load", 1.7 if night > 5 else 1),
            timing("custom.serve", 500 if night > 5 else 1000, "throughput", "ops/s"),
            timing("custom.model", 0.729 if night > 6 else 0.925, "accuracy", ""),
        ]

    record_nights(home, measure, 8)
    together, accuracy = report_of(home).overview.cards
    assert [(member.words, member.change[:4]) for member in together.members] == [
        ("slower", "-50%"),
        ("slower", "+70%"),
    ]
    assert together.commands["Accept"] == (
        'nightbench history accept custom.serve:throughput custom.load:wall_time --reason "WHY"'
    )
    assert accuracy.members[0].words == "worse"


def test_each_of_two_steps_has_its_own_commits(home):
    record_values(home, [*STEADY, *[1.1] * 9, *[2.2] * 4])
    cards = report_of(home).overview.cards
    assert [(card.size[:5], card.commits.after) for card in cards] == [
        ("+100%", commit_of(29)),
        ("+10% ", commit_of(20)),
    ]


@pytest.mark.parametrize(
    ("levels", "standing"),
    [
        ([10, 12, 11.5, 30], [(0, 10, 11.5), (2, 11.5, 30)]),
        ([13, 10, 9.4, 9.9], [(0, 13, 10)]),
        ([10, 12, 13, 11], [(0, 10, 11)]),
        ([10, 9.9, 20], [(1, 9.9, 20)]),
        ([100, 102, 104, 106], [(0, 100, 106)]),
    ],
)
def test_a_step_that_was_undone_or_left_next_to_nothing_is_no_regression(levels, standing):
    steps = tuple(Step(index, *pair) for index, pair in enumerate(pairwise(levels)))
    found = standing_steps(Alarm(0, levels[0], levels[-1], steps), threshold=0.05)
    assert [(step.index, step.baseline, step.value) for step in found] == standing


def test_a_step_past_a_ceiling_names_it_and_offers_no_acceptance(home):
    record_values(home, [*STEADY, *[2.0] * 4])
    rules = Rules(metrics={"wall_time": MetricSettings(at_most=1.5)})
    with History(home) as history:
        report = build_report(history, rules, ReportSettings())
    assert report.overview.cards[0].detail.endswith("it must be at most 1.5 s")
    assert "history accept" not in report.html


def test_a_member_that_is_run_alone_settles_its_own_failure_and_no_other(home):
    broken = [Failure(benchmark=f"custom.s.{name}", message="It broke.") for name in "bc"]
    whole = Outcome(measurements=[timing("custom.s.a", 1)], failures=broken)
    add_run(home, run_of(0), {"custom_s": whole})
    alone = Outcome(measurements=[timing("custom.s.b", 1)], facts={"only": "s.b"})
    add_run(home, run_of(1, job="custom_benchmark"), {"custom_s": alone})
    assert [card.subject for card in report_of(home).overview.cards] == ["custom.s.c"]


def test_one_bad_night_of_many_series_is_one_card_that_points_to_the_machine(home):
    def measure(night):
        return [timing(f"custom.{name}", [*STEADY, 1.5][night]) for name in "abcde"]

    record_nights(home, measure, 21)
    (card,) = report_of(home).overview.cards
    assert "5 of 5 series were slower in one run, which points to the machine" in card.detail
    assert card.commands["Exclude"].startswith("nightbench history exclude night-20")


def test_a_finding_needs_no_baseline_and_takes_the_place_of_its_series(home):
    record_values(home, [1.0, 2.0])
    record_finding(home, 1)
    report = report_of(home)
    (card,) = report.overview.cards
    assert (card.size, card.detail) == (
        "+100% ± 10%",
        f"Commit {commit_of(1)[:10]} (Sort twice)",
    )
    assert 'id="finding-f1"' in report.html
    assert 'href="#finding-f1"' in report.html


def test_a_mark_names_a_cause_that_is_no_commit(home):
    record_values(home, [1.0, 2.0])
    record_finding(home, 1, cause="machine", commit=None)
    assert 'data-label="regression (machine) +100%"' in report_of(home).html


def test_nothing_is_called_fine_while_some_series_cannot_be_judged(home):
    record_values(home, STEADY)
    add_run(home, run_of(20), {"custom_parse": [timing("custom.parse", 1), timing("custom.b", 1)]})
    assert report_of(home).overview.headline == "Nothing broke; no baseline yet for 1 of 2 series"


def test_quality_gets_worse_and_not_slower(home):
    record_nights(home, lambda _: [timing("custom.model", 0.9, "accuracy", "")], 6)
    assert report_of(home).overview.headline == "Nothing got worse or broke"


@pytest.mark.parametrize("between", ["\n", " | "])
def test_a_failure_has_its_own_name_and_its_last_line_first_until_it_is_deleted(home, between):
    error = between.join(["the command exited with 1: Traceback", "File b.py", "KeyError: 'rows'"])
    run = run_of(0, job="custom_benchmark", status="failed")
    fields = {"name": "custom_a_b_3f2a1c", "title": "a/b", "workload": "custom", "error": error}
    with History(home) as history:
        history.record(run, Entry(id="e", run_id=run.id, time=run.time, **fields))
    report = report_of(home)
    (card,) = report.overview.cards
    assert (card.subject, card.commands) == ("a/b", {"Run": "nightbench run custom"})
    assert card.detail.startswith("KeyError: 'rows'")
    assert "3f2a1c" not in words(report.html)
    later = run_of(1, job="custom_benchmark", undeclared=["custom_a_b_3f2a1c"])
    add_run(home, later, {"custom_c": [timing("custom.c", 1)]})
    assert report_of(home).overview.cards == []


def test_a_backfilled_run_is_never_the_last_run(home):
    record_values(home, STEADY)
    add_run(home, run_of(30, job=BACKFILL_JOB), {"custom_parse": "It does not build."})
    overview = report_of(home).overview
    assert (overview.run.time, overview.cards) == (time_of(19), [])


def save_gate(home, run, result):
    comparison = Comparison(results=[result])
    SavedGate(run_id=run.id, assets=["custom_parse"], comparison=comparison).save(home)


@pytest.mark.parametrize(
    ("result", "headline", "status"),
    [
        ("slower", "The CI gate failed", "regression"),
        ("inconclusive", "The CI gate was inconclusive", "inconclusive"),
    ],
)
def test_a_gate_beside_its_base_decides_the_headline_and_the_row(home, result, headline, status):
    record_values(home, STEADY)
    run = run_of(20, job=GATE_JOB, branch="topic", feeds_baseline=False)
    add_run(home, run, {"custom_parse": [timing("custom.parse", 1)]})
    values = {"base": [1.0], "head": [1.09], "change": Interval(0.09, 0.0, 0.18)}
    series = Series.of(timing("custom.parse", 1))
    save_gate(home, run, Result(benchmark="parse", series=series, verdict=result, **values))
    report = report_of(home)
    assert report.overview.headline == headline
    assert "parse" in report.overview.notes[0]
    assert f'data-status="{status}"' in report.html
    assert report.overview.cards[0].size.startswith("+9.4%")
    assert '<span class="change">+9.4% <small>side by side' in report.html


def test_a_gate_without_a_baseline_is_inconclusive(home):
    add_run(home, run_of(0, job=GATE_JOB), {"custom_parse": [timing("custom.parse", 1)]})
    overview = report_of(home).overview
    assert overview.headline == "The CI gate was inconclusive"
    assert "more runs of the baseline branch" in overview.cards[0].advice


def test_a_gate_that_could_not_compare_stays_failed_whatever_was_accepted_before(home):
    record_values(home, [*STEADY, *[2.0] * 4])
    decide(home, "accept", reason="Safer", run_id="night-20", value=2.0, until=time_of(23))
    run = run_of(24, job=GATE_JOB, status="failed")
    add_run(home, run, {"custom_parse": [timing("custom.parse", 2)]})
    why, name = "the base does not build", "the comparison"
    save_gate(
        home, run, Result(benchmark=name, series=Series.named(name), verdict="failed", message=why)
    )
    overview = report_of(home).overview
    assert overview.headline == "The CI gate failed"
    assert "the comparison failed" in overview.cards[0].detail


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("git@example.org:team/lib.git", "https://example.org/team/lib"),
        ("ssh://git@example.org:2222/a/b/lib.git/", "https://example.org/a/b/lib"),
        ("https://me:s3cr@t@example.org:8443/team/lib.git", "https://example.org:8443/team/lib"),
        ("https://example.org/team/lib?token=secret", ""),
        ("/srv/git/lib.git", ""),
        ("javascript:alert(1)", ""),
    ],
)
def test_a_remote_gives_its_web_page_and_no_password(remote, address):
    assert web_address(remote) == address


def test_links_follow_the_origin_and_the_port_of_the_ui_unless_they_are_set(home):
    subprocess.run(
        "git init -q && git remote add origin git@example.org:t/l", shell=True, check=True
    )
    remember_ui(home, 4567)
    links = Links.find(home, ReportSettings())
    assert links.run("a") == "http://127.0.0.1:4567/runs/a"
    assert links.commits("a" * 7, "b" * 7) == "https://example.org/t/l/compare/aaaaaaa...bbbbbbb"
    assert links.commits(None, "v1/../x") is None
    links = Links.find(home, ReportSettings(dagster_url="https://d.example.org", repository_url=""))
    assert (links.run("a"), links.commits(None, "b" * 7)) == ("https://d.example.org/runs/a", None)


@pytest.mark.parametrize(
    ("fields", "repository_url", "root"),
    [
        ({"repository": "https://example.org/theirs"}, None, "https://example.org/theirs"),
        ({"repository": "javascript:alert(1)"}, None, None),
        ({}, None, None),
        ({"commit_depth": 5}, None, "https://example.org/ours"),
        ({}, "https://example.org/ours", "https://example.org/ours"),
    ],
)
def test_an_import_links_to_its_own_repository_and_never_to_a_guess(fields, repository_url, root):
    links = Links(ReportSettings(repository_url=repository_url), "https://example.org/ours")
    address = links.commit(run_of(0, job=IMPORT_JOB, **fields))
    assert address == (root and f"{root}/commit/{commit_of(0)}")


def test_a_recent_speed_up_has_a_card_and_an_old_one_has_none(home):
    record_values(home, [*STEADY, *[0.5] * 10])
    report = report_of(home)
    commits = f"{commit_of(19)[:7]}..{commit_of(20)[:7]}"
    assert re.search(rf"\| faster \| custom.parse .* -50% .* commits {commits}", report.markdown)
    assert report.overview.cards == []
    record_values(home, [0.5] * 10, first_night=30)
    assert report_of(home).overview.improvements == []
