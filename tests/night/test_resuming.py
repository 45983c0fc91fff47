"""Work that is cut short, by its budget or by ``kill -9``, goes on where it stopped."""

import json
import shutil
import signal
import subprocess

import pytest

from nightbench.history.records import BACKFILL_JOB
from tests.support.nights import COUNTED
from tests.support.running import NIGHTBENCH, nightbench

pytestmark = pytest.mark.slow

# Each comparison and each backfilled commit is set up first, so this can count and kill them.
WATCHED = f"""{COUNTED}
setup = '''
git rev-parse HEAD >> "$SET_UPS"
if [ "$(git rev-parse HEAD)" = "$FATAL" ]; then kill -9 "$(cat "$SET_UPS.pid")"; sleep 60; fi
'''
"""


def killed_at(commit, set_ups, monkeypatch, *arguments):
    with monkeypatch.context() as patch:
        patch.setenv("FATAL", commit)
        script = 'echo $$ > "$SET_UPS.pid"; exec "$@"'
        done = subprocess.run(
            ["sh", "-c", script, "sh", *NIGHTBENCH, *arguments], capture_output=True
        )
    assert done.returncode == -signal.SIGKILL, done.stderr
    before = set_ups.read_text().split()
    set_ups.write_text("")
    return before


def test_a_budget_opens_the_regression_and_later_nights_finish_the_search(counted, alerts):
    counted.settings(f"[investigate]\nbudget_minutes = 1e-9\n{COUNTED}")
    counted.harmless(2)
    slow = counted.cost("extra", 30)
    counted.harmless()
    night = counted.night()
    assert (night.steps, night.is_finished) == (1, False)
    (cause,) = counted.causes()
    assert (cause.kind, cause.unfinished) == ("unknown", True)
    assert "not finished" in alerts()[0]

    counted.harmless()
    nights = [counted.night() for _ in range(7)]
    # Two probes, the confirmation, the profile, and two looks at the newest commit.
    assert [night.steps for night in nights] == [1, 1, 1, 1, 1, 1, 0]
    assert counted.blamed() == {slow: 30}
    assert not counted.causes()[0].unfinished
    (alert,) = alerts()
    assert slow[:10] in alert


def test_a_killed_investigation_loses_only_the_step_under_way(team, tmp_path, monkeypatch):
    monkeypatch.setenv("SET_UPS", str(set_ups := tmp_path / "set-ups"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    team.settings(WATCHED)
    team.cost("base", 100)
    team.measure()
    commits = [*team.harmless(5), team.cost("extra", 30), *team.harmless(2)]
    team.measure()
    first_probe, slow, head = commits[3], commits[5], commits[7]
    assert first_probe in killed_at(slow, set_ups, monkeypatch, "investigate")
    assert team.blamed() == {"unknown": 30}

    answer = json.loads(nightbench("investigate", "custom.demo", "--json", expect=1).stdout)
    assert [cause["commit"]["id"] for cause in answer["findings"]] == [slow]
    assert not {first_probe, head} & set(set_ups.read_text().split())


def test_a_killed_backfill_goes_on_coarse_to_fine_and_finds_the_step(team, tmp_path, monkeypatch):
    monkeypatch.setenv("SET_UPS", str(set_ups := tmp_path / "set-ups"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    team.settings(WATCHED)
    commits = [team.cost("base", 100), *team.harmless(4), team.cost("extra", 30), *team.harmless(3)]
    arguments = ["backfill", f"{commits[0]}..main", "--steps", "5", "--json"]
    measured = killed_at(commits[2], set_ups, monkeypatch, *arguments)
    assert measured == [commits[at] for at in (0, 8, 4, 2)]

    answer = json.loads(nightbench(*arguments).stdout)
    assert (answer["known"], answer["measured"]) == (3, 2)
    assert set_ups.read_text().split()[:2] == [commits[2], commits[6]]
    review = team.review()
    runs = [review.runs[run_id] for run_id in review.assessments[0].points.run_ids]
    assert [(run.job, run.commit) for run in runs] == [
        (BACKFILL_JOB, commit) for commit in commits[::2]
    ]
    assert team.blamed() == {commits[5]: 30}


def test_without_its_cache_an_unfinished_search_starts_again(counted):
    counted.settings(f"[investigate]\nbudget_minutes = 1e-9\n{COUNTED}")
    slow = counted.cost("extra", 30)
    counted.night()
    shutil.move(counted.home / "investigations.sqlite", counted.home / "lost")
    counted.settings(COUNTED)
    counted.night()
    assert counted.blamed() == {slow: 30}


@pytest.mark.parametrize("key", ["suite", "untracked"])
def test_steps_taken_with_an_uncommitted_benchmark_end_with_its_edit(team, key):
    table = f"""[benchmarks.demo]
        budget_s = 0.001
        command = "sh bench/cost.sh > {{results}}"
        {key} = ["bench"]"""
    script = 'printf "%s\\n" name,metric,value,lower_is_better work,steps,$(({})),true'
    team.settings(f"[investigate]\nbudget_minutes = 1e-9\n{table}")
    team.repository.write({"bench/cost.sh": script.format("$(cat costs/base)")})
    team.cost("base", 100)
    team.night()
    slow = team.cost("base", 150)
    assert not team.night().is_finished

    team.settings(table)
    team.repository.write({"bench/cost.sh": script.format("$(cat costs/base) + 100")})
    team.night()
    assert team.blamed() == {slow: 25}
