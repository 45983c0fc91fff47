"""What each release stored opens whole.

home-v1 holds what 7a5cf05 wrote for 14 imported nights, two decisions and one run. home-v2 holds
what 346c534 wrote for three nights and a failed ``ci_gate``: an open regression with its profile,
one that was fixed, one accepted by hand and one by a trailer, and a commit that was not cleared.
MongoDB was down for both. The JSON files are what each release printed. The formats of the
workloads, and alerts.json, have their old files beside their own tests.
"""

import json
import shutil
from pathlib import Path

import pytest

from nightbench.compare.ci_gate import SavedGate
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.report.page import write_report
from nightbench.settings.tables import ReportSettings
from nightbench.steps import ArtifactStore
from tests.history.nights import add_ratios, review
from tests.support.mongo import running_mongod
from tests.support.running import nightbench

V1, V2 = (Path(__file__).parent / f"home-v{version}" for version in (1, 2))
both_releases = pytest.mark.parametrize("stored", [V1, V2], ids=["7a5cf05", "346c534"])


def history(*arguments, expect=0):
    return json.loads(nightbench("history", *arguments, "--json", expect=expect).stdout)


def printed(name):
    return json.loads((V2 / name).read_text())


def assert_history_is_whole(stored):
    today = {series["id"]: series for series in history("list")}
    released = json.loads((stored / "list.json").read_text())
    assert set(today) == {series["id"] for series in released}
    for series in released:
        assert set(series) <= set(today[series["id"]])
        kept = ("name", "metric", "unit", "parameters", "testbed", "count", "latest", "status")
        assert [today[series["id"]][key] for key in kept] == [series[key] for key in kept]
    if stored == V1:
        reasons = {decision["reason"] for decision in history("decisions")}
        assert reasons == {"it validates now", "flaky disk"}
    else:
        assert history("decisions") == printed("decisions.json")
        assert_regressions_are_whole(today.values())


def assert_regressions_are_whole(every_series):
    assert_holds(history("check", expect=1)["findings"], printed("check.json")["findings"])
    states = {
        series["name"]: (found["state"], found["cause"]["commit"]["subject"], found["reason"])
        for series in every_series
        for found in series["regressions"]
        if found["state"] != "suspected"
    }
    assert states == {
        "custom.parse": ("confirmed", "Check each row", None),
        "custom.index": ("fixed", "Index twice", None),
        "custom.merge": ("accepted", "Merge in order", "it keeps the order"),
        "custom.sort": ("accepted", "Sort stably", "it is stable now"),
    }


def assert_holds(today, released):
    """Every released key has its released value. Today's JSON may have more keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(today[key], value)
    elif isinstance(released, list):
        for pair in zip(today, released, strict=True):
            assert_holds(*pair)
    else:
        assert today == released


@both_releases
def test_the_history_opens(home, stored):
    shutil.copy(stored / "history.sqlite", home)
    assert_history_is_whole(stored)


@both_releases
def test_an_upgraded_history_takes_ratios(home, stored):
    shutil.copy(stored / "history.sqlite", home)
    before = review(home)
    assert not any(found.trend for found in before.assessments)
    found = next(found for found in before.assessments if found.points.in_baseline.sum() > 1)
    first, second = map(before.runs.get, found.points.run_ids[found.points.in_baseline][:2])
    add_ratios(home, first, second, [(found.series, 1.25)])
    assert review(home).of(found.series).trend.ratios[:2] == pytest.approx([1, 1.25])


@both_releases
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_imports(stored, suffix):
    nightbench("history", "import", stored / f"export.{suffix}")
    assert_history_is_whole(stored)


@pytest.mark.slow
def test_the_outbox_is_delivered_and_its_documents_are_pulled(tmp_path, monkeypatch):
    with running_mongod(tmp_path) as mongod:
        for stored in (V1, V2):
            pushing = tmp_path / stored.name
            pushing.mkdir()
            shutil.copy(stored / "outbox.sqlite", pushing)
            monkeypatch.setenv("NIGHTBENCH_MONGO_URI", f"{mongod.uri}/{stored.name}")
            monkeypatch.setenv("NIGHTBENCH_HOME", str(pushing))
            nightbench("history", "push")
            monkeypatch.setenv("NIGHTBENCH_HOME", f"{pushing}-elsewhere")
            nightbench("history", "pull")
            assert_history_is_whole(stored)


def test_an_uncleared_commit_moves_from_the_cache_into_the_history(home):
    shutil.copytree(V2, home, dirs_exist_ok=True)
    released = printed("check.json")["warnings"]
    assert "is not ruled out" in released[0]
    assert history("check", expect=1)["warnings"] == released
    (home / "investigations.sqlite").unlink()
    assert history("check", expect=1)["warnings"] == released


def test_the_references_the_profile_and_the_gates_verdict_are_kept(home):
    shutil.copytree(V2, home, dirs_exist_ok=True)
    with History(home) as opened:
        assert len(opened.references()) == 4
        gate = opened.runs()[-1]
    assert SavedGate.of_run(home, gate.id).comparison.verdict == "failed"
    report = write_report(home, Rules(), ReportSettings())
    assert report.overview.headline == "The CI gate failed"
    assert "range(300000)" in report.html


def test_an_artifact_feeds_a_later_step(home):
    store = ArtifactStore(shutil.copytree(V1 / "artifacts", home / "artifacts"))
    with store.begin("later", "another-run", ["custom_nothing"]) as step:
        assert step.source.input_hash == ""
        assert (step.inputs["custom_nothing"] / "samples.json").is_file()
