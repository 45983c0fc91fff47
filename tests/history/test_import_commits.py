"""The commit of an imported run: its date, its place in git's order, and its repository."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.history.store.history import History
from tests.history.nights import command, only_series
from tests.history.result_files import DOCUMENTS, FILES, action_entry, written

ADDRESS = "https://example.org/team/project"


def git(*arguments, date=""):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    environment = os.environ | {"GIT_COMMITTER_DATE": date}
    done = subprocess.run(
        ["git", *identity, *arguments], env=environment, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def commits_in(folder, *days):
    git("init", "-q", folder)
    for day in days:
        git("-C", folder, "commit", "--allow-empty", "-m", "a", date=f"2025-01-0{day}T00:00:00Z")
    return git("-C", folder, "rev-list", "--reverse", "HEAD").split()


def runs(home):
    with History(home) as history:
        return history.runs()


def pyperf(value, **metadata):
    benchmark = {"runs": [{"values": [value]}]}
    return {"version": "1.0", "metadata": {"name": "a", **metadata}, "benchmarks": [benchmark]}


def google(value, **context):
    row = {"name": "a", "real_time": value, "cpu_time": 0, "time_unit": "s"}
    return {"context": context, "benchmarks": [row]}


@pytest.mark.parametrize(
    "make",
    [
        lambda value, commit, date: pyperf(value, commit_id=commit, commit_date=date),
        lambda value, commit, date: google(value, git_commit=commit, commit_date=date),
        lambda value, commit, date: {"time_s": value, "sha": commit, "committed_at": date},
        lambda value, commit, date: {
            **{"completed": 1, "request_throughput": value},
            **{"git_sha": commit, "commit_date": date},
        },
        lambda value, commit, date: (
            f"commit: {commit}\ncommit-time: {date}\nBenchmarkA-2 \t1\t{value}000000000 ns/op\n"
        ),
        lambda value, commit, date: f"name,value,git_sha,commit_date\na,{value},{commit},{date}\n",
    ],
)
def test_commits_that_were_measured_newest_first_are_ordered_by_their_dates(home, make):
    for night, day in enumerate([3, 2, 1], 1):
        content = make(day, f"c{day}", f"2025-01-0{day}T00:00:00+01:00")
        command("import", written(content), "--time", f"2026-03-0{night}")
    assert [run.commit for run in runs(home)] == ["c3", "c2", "c1"]
    with History(home) as history:
        lines = [[point.value for point in history.points(series)] for series in history.series()]
    assert [line for line in lines if any(line)] == [[1, 2, 3]]


@pytest.mark.parametrize("days", [(1, 2, 3), (1, 1, 1), (3, 1, 2)])
def test_gits_order_outranks_every_date(home, days):
    first, second, third = commits_in(".", *days)
    git("tag", "-a", "-m", "a", "v1", second)
    for night, (value, commit) in enumerate([(3, third), (1, first[:7]), (2, "v1")], 1):
        dates = {"date": f"2026-03-0{night}", "commit_date": f"2024-01-0{night}"}
        command("import", written(pyperf(value, commit_id=commit, **dates)))
    assert only_series(home).points.values.tolist() == [1, 2, 3]
    assert {run.repository for run in runs(home)} == {None}


def test_a_file_in_another_clone_gets_that_clones_order_and_address(home):
    commits = commits_in("other", 1, 2)
    git("-C", "other", "remote", "add", "origin", "https://me:secret@example.org/team/project.git")
    for value in (2, 1):
        path = written({"name": "a", "loss": value}, "other/results/a.json")
        command("import", path, "--commit", commits[value - 1])
    assert only_series(home).points.values.tolist() == [1, 2]
    assert {run.repository for run in runs(home)} == {ADDRESS}


def test_each_suite_of_data_js_keeps_its_repository(home):
    entries = {
        name: [action_entry(name, day, "", ("a", 1, "s"))] for day, name in [(1, "a"), (2, "b")]
    }
    entries["a"][0]["commit"]["url"] = "https://example.org/team/first/commit/a"
    command("import", written({"lastUpdate": 1, "repoUrl": ADDRESS, "entries": entries}))
    assert [run.repository for run in runs(home)] == ["https://example.org/team/first", ADDRESS]


@pytest.mark.parametrize(
    "conf", [{"repo": ".", "show_commit_url": f"{ADDRESS}/commit/"}, {"repo": f"{ADDRESS}.git"}]
)
def test_asvs_settings_name_the_repository(home, conf):
    written(f"// A comment\n{json.dumps(conf)}", "asv.conf.json")
    command("import", written(FILES["asv 2"], ".asv/results/lab/abc.json"))
    assert [run.repository for run in runs(home)] == [ADDRESS]


def test_importing_again_adds_the_repository_to_the_same_run(home):
    path = written(DOCUMENTS["pytest-benchmark"])
    command("import", path)
    with pytest.raises(InputError, match="--repository"):
        command("import", path, "--repository", "javascript:alert(1)")
    output = command("import", path, "--repository", "git@example.org:team/project.git")
    assert "nothing new; updated 1 known run" in output
    assert command("import", path).strip().endswith("nothing new")
    assert [run.repository for run in runs(home)] == [ADDRESS]


def test_files_that_a_release_read_differently_stay_the_runs_that_it_stored(home):
    """Release 346c534 imported the folder's files, and wrote the export."""
    folder = Path(__file__).parent / "fixtures" / "imported-v2"
    command("import", folder.with_suffix(".jsonl"))
    before = [run.id for run in runs(home)]
    command("import", *folder.iterdir())
    assert [run.id for run in runs(home)] == before
    latest = {(row["name"], row["metric"]): row["latest"] for row in command("list", "--json")}
    assert (latest["t", "accuracy"], latest["g", "hits"]) == (0.9, 3)
    assert ("BenchmarkPush/size-64", "wall_time") in latest
    assert all(
        line.endswith("nothing new") for line in command("import", *folder.iterdir()).splitlines()
    )


def test_files_that_differ_only_in_a_quoted_number_are_two_runs(home):
    for content in [{"n": 1}, {"n": 1, "loss": "0.9"}, {"n": 1, "loss": "0.8"}]:
        command("import", written(content))
    assert [row["count"] for row in command("list", "--json") if row["metric"] == "loss"] == [2]
