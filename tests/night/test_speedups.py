"""The night names the commits that made a series faster."""

import pytest

from nightbench.cli.launcher import Launched
from nightbench.cli.run_summary import show_results
from nightbench.history.rules import rules_of
from nightbench.history.store.cache import FILE
from nightbench.history.store.history import History
from nightbench.render.report.page import write_report
from nightbench.settings.loading import load_settings
from tests.support.nights import COUNTED, CountingRunner

pytestmark = pytest.mark.slow


class RateRunner(CountingRunner):
    def _measure(self, benchmark, number, factor):
        measured = super()._measure(benchmark, number, factor)
        measured.measurements[0] = measured.measurements[0].model_copy(
            update={"lower_is_better": False}
        )
        return measured


class TradingRunner(CountingRunner):
    """The benchmark ``other`` pays for what ``demo`` saves."""

    def _measure(self, benchmark, number, factor):
        measured = super()._measure(benchmark, number, factor)
        if benchmark.name == "other":
            samples = measured.measurements[0].samples
            samples[0] = 200 - samples[0]
        return measured


def credited(team):
    return {
        cause.commit.id: round(100 * own.change)
        for change in team.review().changes
        for cause, own in change.speedups
    }


def report_of(team):
    settings = load_settings()
    return write_report(team.home, rules_of(settings), settings.report)


def summary_of(team, capsys):
    capsys.readouterr()
    launched = Launched(list(team.review().runs)[-1], True, 0.0, team.home / "log")
    show_results(launched, load_settings(), team.home, False)
    return " ".join(capsys.readouterr().out.split())


def test_a_speed_up_gets_its_commit_once_and_raises_no_alarm(counted, alerts, capsys):
    counted.harmless(2)
    fast = counted.cost("base", 60, "Cache it")
    counted.harmless(2)
    counted.night()
    assert credited(counted) == {fast: -40}
    assert (counted.states(), counted.review().passed, alerts()) == ([], True, [])
    named = f"Commit {fast[:10]} (Cache it)"
    report = report_of(counted)
    (card,) = report.overview.improvements
    assert (card.detail.split(" · ")[0], card.commits.after) == (named, fast)
    assert f'<p class="cause">{named}</p>' in report.html
    assert f'data-label="-40% ({fast[:7]})"' in report.html
    summary = summary_of(counted, capsys)
    assert f"custom.demo.work steps got better: -40% ± 0%. {named}" in summary
    assert "real" not in summary.split()

    (counted.home / FILE).unlink()
    assert counted.night().steps == 0
    assert credited(counted) == {fast: -40}
    assert named not in summary_of(counted, capsys)


def test_each_of_two_fast_commits_has_its_own_size(counted):
    first = counted.cost("base", 80)
    counted.harmless()
    second = counted.cost("base", 40)
    counted.night()
    assert credited(counted) == {first: -20, second: -50}
    (card,) = report_of(counted).overview.improvements
    assert f"to 40): -50%; Commit {first[:10]} (Set base to 80): -20%" in card.detail


def test_a_higher_rate_is_a_speed_up(team):
    team.settings(COUNTED.replace("$sum,true", "$sum,false"))
    team.runner = RateRunner()
    team.cost("base", 100)
    team.night()
    fast = team.cost("base", 150)
    team.harmless(2)
    team.night()
    assert credited(team) == {fast: 50}


def test_a_slowdown_comes_first_and_later_nights_finish_the_search(team, capsys):
    other = COUNTED.replace("demo", "other").replace("$sum,", "$((200 - sum)),")
    team.settings(f"[investigate]\nbudget_minutes = 1e-9\n{COUNTED}{other}")
    team.runner = TradingRunner()
    team.cost("base", 100)
    team.night()
    both = team.cost("base", 70, "Trade")
    nights = [team.night()]
    while not credited(team) and len(nights) < 10:
        nights.append(team.night())
    assert {night.steps for night in nights} == {1}
    assert [night.is_finished for night in nights[-3:]] == [False, False, True]
    assert (credited(team), team.blamed()) == ({both: -30}, {both: 30})
    with History(team.home) as history:
        named = [found for found in history.findings() if found.commit]
    assert [(len(one.effects), len(one.speedups)) for one in named] == [(1, 0), (0, 1)]
    assert f"got worse: +30% ± 0%. Commit {both[:10]} (Trade)" in summary_of(team, capsys)
