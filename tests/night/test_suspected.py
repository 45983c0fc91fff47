"""What ``history check`` says when a night neither cleared a commit nor blamed it."""

import json
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from nightbench.cli.history.commands import app
from nightbench.cli.launcher import Launched
from nightbench.cli.run_summary import show_results
from nightbench.compare.series import Comparer, OutOfTime
from nightbench.history.rules import Rules
from nightbench.history.store.cache import FILE, InvestigationCache
from nightbench.history.store.history import History
from nightbench.render.report.page import write_report
from nightbench.settings.loading import load_settings
from nightbench.settings.tables import ReportSettings
from tests.support.nights import COUNTED
from tests.support.running import materialize

SCRIPT = 'printf "%s\\n" name,metric,value,lower_is_better work,steps,$(cat costs/base),true'
SCRIPTED = '[benchmarks.demo]\nbudget_s = 0.001\ncommand = "sh bench/new.sh > {results}"\n'


def check(*options, expect=0):
    done = CliRunner().invoke(app, ["check", *options], catch_exceptions=False)
    assert done.exit_code == expect
    return done.stdout


def warnings():
    return json.loads(check("--json"))["warnings"]


@pytest.fixture
def uncommitted(team):
    """The benchmark is a new file beside tracked ones, and the last commit is slow."""

    def nights(settings):
        team.commit("Start", {"bench/old.sh": "", "costs/base": "100"})
        team.repository.write({"nightbench.toml": settings, "bench/new.sh": SCRIPT})
        team.night()
        slow = team.cost("base", 150)
        team.night()
        return slow

    return nights


@pytest.mark.slow
def test_a_suite_need_not_be_committed(team, uncommitted):
    slow = uncommitted(SCRIPTED + 'suite = ["bench"]')
    assert team.blamed() == {slow: 50}
    assert "measured side by side" in check(expect=1)


def test_a_commit_that_could_not_be_compared_is_not_passed_in_silence(team, uncommitted):
    slow = uncommitted(SCRIPTED)
    team.night()
    (warning,) = warnings()
    assert f"custom.demo.work steps up to {slow[:10]} is not ruled out: not compared" in warning
    assert "bench/new.sh" in warning
    report = write_report(team.home, Rules(), ReportSettings())
    assert report.overview.headline == "Nothing broke; a slowdown is not ruled out"
    assert "bench/new.sh" in report.html
    result = materialize(["regressions"])
    assert [found.passed for found in result.get_asset_check_evaluations()] == [False]


def test_a_run_shows_the_suspicion_among_its_results(team, uncommitted, caplog):
    uncommitted(SCRIPTED)
    caplog.clear()
    show_results(Launched(None, True, 0.0, team.home / "log"), load_settings(), team.home, False)
    assert "is not ruled out" in caplog.text


def test_a_night_that_ran_out_of_time_leaves_a_suspicion_until_the_next(counted, monkeypatch):
    def give_up(*_):
        raise OutOfTime

    counted.harmless()
    with monkeypatch.context() as patched:
        patched.setattr(Comparer, "compare", give_up)
        counted.night()
    assert "ran out of time" in check()
    counted.night()
    assert warnings() == []


def test_deleting_the_cache_loses_no_suspicion(team, uncommitted):
    uncommitted(SCRIPTED)
    (team.home / FILE).unlink()
    assert team.states() == [("suspected", None)]


def test_a_failing_benchmark_fails_the_check_until_it_runs_again(counted):
    counted.settings(COUNTED.replace("true > {results}", "true > {results}; exit 1"))
    counted.measure()
    for output in ("text", "markdown"):
        assert "1 failed" in check("--format", output, expect=1)
    counted.settings(COUNTED)
    counted.measure()
    check()


def test_a_cache_of_version_1_keeps_its_steps(home):
    with History(home) as history:
        with InvestigationCache(history) as cache:
            cache.put({"probe": [1]})
        with closing(sqlite3.connect(home / FILE)) as file:
            file.execute("PRAGMA user_version = 1")
        with InvestigationCache(history) as cache:
            assert cache.get("probe") == [1]
