"""What the report says of a history."""

import html
import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest
from markdown_it import MarkdownIt

from nightbench.figures import Table
from nightbench.formats.units import percent
from nightbench.history.records import IMPORT_JOB, Entry
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Measurement
from nightbench.render.report.page import build_report
from nightbench.render.report.workloads import problems_of
from nightbench.runs import GATE_JOB
from nightbench.settings.tables import ReportSettings
from nightbench.steps import Check, Failure, Outcome, Source
from tests.report.nights import (
    HOSTILE,
    commit_of,
    decide,
    record,
    record_sixty_nights,
    record_values,
    run_of,
    time_of,
    timing,
)

STEADY = [1.0, 1.001, 0.999, 1.0] * 5


def report_of(home, **options):
    with History(home) as history:
        return build_report(history, Rules(), ReportSettings(**options))


def words(page):
    body = re.sub(r"<(style|script).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def add_run(home, run, assets):
    with History(home) as history:
        record(history, run, assets)


@pytest.mark.parametrize(
    ("values", "headline"),
    [
        ([], "No results yet"),
        ([1.0], "Nothing broke; no baseline yet"),
        (STEADY, "Nothing got slower or broke"),
        ([2.0, 19.0, 1.0, 30.0, 5.0], "Nothing broke; 1 series too noisy to judge"),
        ([*STEADY, 0.5], "Nothing got slower or broke"),
        ([*STEADY, 1.5], "Nothing broke; 1 result to watch"),
        ([*STEADY, *[1.5] * 4], "1 regression"),
        ([1.0] * 5 + [1.5], "1 regression"),
        ([*STEADY, *[1.5] * 4, *[3.0] * 4], "2 regressions"),
        ([*STEADY, *[1.5] * 4, "It broke."], "1 regression and 1 failure"),
        ([*STEADY, "It broke."], "1 failure"),
        ([*STEADY, "It broke.", 1.0], "Nothing got slower or broke"),
        (["It broke."], "1 failure"),
    ],
)
def test_the_headline_answers_the_question(home, values, headline):
    record_values(home, values)
    report = report_of(home)
    assert f"<h1>{headline}</h1>" in report.html
    assert report.markdown.startswith(f"## {headline}\n")


def test_the_headline_does_not_deny_an_accepted_slowdown(home):
    record_values(home, [*STEADY, *[1.5] * 4])
    decide(home, "accept", reason="It validates", run_id="night-20", value=1.5, until=time_of(23))
    assert report_of(home).overview.headline == "Nothing broke; no regression is open"


@pytest.mark.parametrize(
    ("fraction", "text"), [(-1e-9, "0%"), (0.0, "0%"), (0.0006, "+0.1%"), (-0.82, "-82%")]
)
def test_a_change_that_rounds_to_nothing_has_no_sign(fraction, text):
    assert percent(fraction) == text


def test_a_change_comes_with_its_commits_versions_and_commands(home):
    record_sixty_nights(home)
    page = report_of(home).html
    text, good, bad = words(page), commit_of(51)[:7], commit_of(52)[:7]
    assert f"commits {good}..{bad} · numpy 2.3.5 to 2.4.0" in text
    assert f"nightbench compare {good} {bad} --bisect custom.tokenize" in text
    assert re.search(r"faster: -3\d% \(2.\d+ ms to 1.\d+ ms\)", text)
    assert re.findall(r' data-kind="(\w+)" ', page) == ["regression", "better"]


def test_accepted_and_muted_changes_are_shown_with_their_reasons(home):
    record_values(home, [*STEADY, *[2.0] * 5])
    decide(home, "mute", reason="Known", until=datetime.now(UTC) + timedelta(days=3))
    assert report_of(home).overview.headline == "Nothing broke; only muted series got slower"
    decide(home, "accept", reason="Safer", run_id="night-20", value=2.0, until=time_of(24))
    page = report_of(home).html
    assert "Accepted: Safer" in words(page)
    assert re.search(r"Muted until .*: Known", words(page))
    assert re.findall(r'data-label="([^"]+)"', page) == ["accepted +100%"]


def test_series_are_named_by_the_parameters_that_vary(home):
    sweep = [timing("cells.sweep", 1, parameters={"rows": 9, "cores": cores}) for cores in (1, 2)]
    add_run(home, run_of(0), {"cells_sweep": sweep})
    page = report_of(home).html
    names = [words(name) for name in re.findall(r'<span class="name">.*', page)]
    assert names == ["cells.sweep wall_time, cores=1", "cells.sweep wall_time, cores=2"]
    assert "rows=9" in words(page)


def test_numbers_are_shown_in_their_units(home):
    numbers = {"p95_ms": 4.88, "size_bytes": 2048, "graphs_per_s": 847, "peak_mib": 1536}
    numbers |= {"bytes_per_graph": 4096.0, "seconds": 0.0119, "load (n=1) [ns/op]": 2e6}
    table = Table(title="Files", columns=["name", "bytes"], rows=[["a", 2048], ["b", None]])
    add_run(home, run_of(0), {"graphs_report": Outcome(numbers=numbers, tables=[table])})
    assert (
        "p95 4.88 ms size 2 KiB graphs per s 847 peak 1.5 GiB "
        "size per graph 4 KiB time 11.9 ms load (n=1) 2 ms/op Files 2 rows name size a 2 KiB b"
    ) in words(report_of(home).html)


def test_an_imported_failure_is_on_the_first_screen(home):
    failed = Outcome(failures=[Failure(benchmark="sort", message="It exited with 1.")])
    add_run(home, run_of(0, job="import"), {"imported_a": [timing("sort", 1)]})
    add_run(home, run_of(1, job="import"), {"imported_a": failed})
    (finding,) = report_of(home).overview.cards
    assert (finding.subject, finding.detail) == ("sort", "It exited with 1.")


def test_new_hardware_starts_a_new_baseline_visibly(home):
    record_values(home, STEADY)
    add_run(home, run_of(20, testbed="bench-2"), {"custom_parse": [timing("custom.parse", 9)]})
    assert "New baseline. Earlier results had another testbed" in words(report_of(home).html)


def test_every_kind_of_failure_is_named_and_earlier_results_stay(home):
    add_run(home, run_of(0), {"reward_scores": Outcome(numbers={"rollouts": 4321})})
    checked = Outcome(checks=[Check(name="whole", passed=False, detail="Two are missing.")])
    partly = Outcome(failures=[Failure(benchmark="cells.big", message="It timed out.")])
    assets = {"reward_scores": "No such file.", "graphs_store": checked, "cells_sweep": partly}
    add_run(home, run_of(1), assets)
    report = report_of(home)
    assert [(card.subject, card.detail) for card in report.overview.cards] == [
        ("reward_scores", "No such file."),
        ("graphs_store", "The check whole failed. Two are missing."),
        ("cells.big", "It timed out."),
    ]
    assert re.search(r"Results of an earlier run, .* rollouts 4,321", words(report.html))


def test_the_headline_counts_failing_benchmarks_though_they_share_a_card(home):
    results = [
        Measurement(benchmark=f"custom.suite.{name}", metric="wall_time", unit="s", samples=[1.0])
        for name in "abc"
    ]
    add_run(home, run_of(0), {"custom_suite": results})
    add_run(home, run_of(1), {"custom_suite": "It broke."})
    overview = report_of(home).overview
    assert (overview.headline, len(overview.cards)) == ("3 failures", 1)


def test_a_failure_stays_until_its_asset_runs_again_or_is_removed(home):
    add_run(home, run_of(0), {"custom_old": "It broke."})
    add_run(home, run_of(1, job="reward_benchmark"), {"reward_scores": []})
    assert report_of(home).overview.headline == "1 failure"
    add_run(home, run_of(2), {"reward_scores": []})
    assert "custom_old" not in report_of(home).html


def test_an_excluded_run_leaves_the_first_screen(home):
    record_values(home, [*STEADY, "The disk was full."])
    decide(home, "exclude", reason="A fault of the machine", run_id="night-20", series_id=None)
    assert report_of(home).overview.headline == "Nothing got slower or broke"


def test_a_killed_run_is_not_taken_for_a_good_night(home):
    record_values(home, STEADY)
    add_run(home, run_of(20, status="unfinished"), {})
    assert [card.subject for card in report_of(home).overview.cards] == [
        "The last run did not finish"
    ]


def test_the_gates_report_shows_what_the_gate_confirmed(home):
    record_values(home, STEADY)
    run = run_of(20, job=GATE_JOB, branch="topic", feeds_baseline=False)
    add_run(home, run, {"custom_parse": [timing("custom.parse", 2)]})
    with History(home) as history:
        (first,) = history.entries(run.id)
        history.record(run, first.model_copy(update={"id": "z", "repeat": True}))
    report = report_of(home)
    assert report.overview.headline == "The CI gate failed"
    assert [(card.kind, card.size) for card in report.overview.cards] == [
        ("regression", "+100% (1 s to 2 s)")
    ]
    assert '<span class="change">+100%</span>' in report.html


@pytest.mark.parametrize("sample", [True, False])
def test_sample_data_is_marked(home, sample):
    source = Source(input_hash="a", sample=sample)
    outcome = Outcome(source=source, measurements=[timing("reward.serial", 1)])
    add_run(home, run_of(0), {"reward_timings": outcome})
    report = report_of(home)
    assert report.html.count('<span class="tag">sample data</span>') == (2 if sample else 0)
    assert ("sample data" in report.markdown) == sample


def test_a_hostile_name_stays_text(home):
    name = f"custom.{HOSTILE}"
    record_values(home, [*STEADY, *[2.0] * 4], name)
    outcome = Outcome(
        numbers={HOSTILE: 1},
        facts={HOSTILE: HOSTILE},
        tables=[Table(title=HOSTILE, columns=[HOSTILE], rows=[[HOSTILE]])],
        warnings=[HOSTILE],
        failures=[Failure(benchmark=HOSTILE, message=HOSTILE)],
        measurements=[timing(name, 1, HOSTILE, HOSTILE, parameters={HOSTILE: HOSTILE})],
    )
    run = run_of(24, job="custom_benchmark", branch=HOSTILE, dagster_run_id=f'"{HOSTILE}')
    add_run(home, run, {f"custom_{HOSTILE}": outcome})
    report = report_of(home)
    assert "<script>alert" not in report.html
    assert report.html.count("</script>") == 2
    bisect = re.search(r"<code>(nightbench compare[^<]*)", report.html)[1]
    assert shlex.split(html.unescape(bisect))[-1] == name
    rendered = MarkdownIt("commonmark").enable("table").render(report.markdown)
    assert f"<td>{html.escape(name)} wall_time</td>" in rendered
    assert "<script" not in rendered
    assert "<em>" not in rendered


def test_no_secret_reaches_the_page(home, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2-hunter2")
    record_values(home, ["It rejected hunter2-hunter2."])
    report = report_of(home)
    assert "It rejected ***." in report.html
    assert "hunter2" not in report.html + report.markdown


def test_a_check_that_repeats_a_failure_is_not_a_second_failure():
    outcome = Outcome(
        failures=[Failure(benchmark="custom.sort", message="exit code 3")],
        checks=[
            Check(name="ran", passed=False, detail="exit code 3"),
            Check(name="sorted", passed=False, detail="Out of order."),
        ],
    )
    entry = Entry(id="e", run_id="r", time=time_of(0), name="a", workload="a", outcome=outcome)
    assert [problem.message for problem in problems_of(entry)] == [
        "exit code 3",
        "The check sorted failed. Out of order.",
    ]


def test_an_import_is_never_said_to_have_a_log_in_dagster(home):
    run = run_of(0, job=IMPORT_JOB, dagster_run_id=None, status="failed")
    add_run(home, run, {"table": [timing("sort", 1.0)]})
    assert "The last run failed" not in words(report_of(home).html)
