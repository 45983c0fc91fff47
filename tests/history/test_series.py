"""What tells one series from another, and in which order its points stand."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nightbench.history.provenance import describe_run
from nightbench.history.store.history import History
from nightbench.settings.tables import HistorySettings
from nightbench.steps import Outcome
from tests.history.nights import START, add_run, command, import_nights, only_series, timed
from tests.support.git import ScratchRepository


def changes(expect=1, **options):
    found = command("check", "--json", expect=expect, **options)["regressions"]
    return [round(row["regression"]["change"], 1) for row in found]


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [("900,us", "1.8,ms", 1.0), ("512,MiB", "1,GiB", 1.0), ("8000,ops/s", "4,ops/ms", -0.5)],
)
def test_another_prefix_continues_the_series_in_its_first_unit(before, after, change):
    import_nights("work", [before] * 6 + [after] * 3)
    (row,) = command("list", "--json")
    assert (row["count"], row["unit"], changes()) == (9, before.split(",")[1], [change])


def test_two_encodings_of_an_accent_are_one_name():
    import_nights("caf\u00e9", ["1,s"])
    import_nights("cafe\u0301", ["1,s"], first=1)
    assert [row["count"] for row in command("list", "--json")] == [2]


def test_a_corrected_direction_keeps_the_points_the_id_and_the_decisions():
    import_nights("widgets", ["10,"] * 6 + ["20,"] * 3)
    (before,) = command("list", "--json")
    command("mute", "widgets", "--until", "2999-01-01", "--reason", "being looked at")
    Path("more.csv").write_text("name,value,time,lower_is_better\nwidgets,20,2025-06-01,false")
    command("import", "more.csv")
    (after,) = command("list", "--json")
    assert (before["lower_is_better"], after["lower_is_better"]) == (None, False)
    assert (after["id"], after["count"], after["status"]) == (before["id"], 10, "muted")


def test_a_decision_reaches_a_home_that_met_the_series_in_another_unit(tmp_path):
    import_nights("work", ["900,us"] * 6)
    import_nights("work", ["1.8,ms"] * 3, first=6)
    command("accept", "--reason", "it checks more")
    command("export", "-o", "all.jsonl")
    import_nights("work", ["1.8,ms"], first=9, home=tmp_path)
    command("import", "all.jsonl", home=tmp_path)
    (row,) = command("list", "--json", home=tmp_path)
    assert (row["unit"], row["status"], row["baseline"]) == ("ms", "ok", pytest.approx(1.8))
    assert "at 1.8 ms" in command("decisions", home=tmp_path).replace("1,800 us", "1.8 ms")


def test_version_1_is_upgraded_with_its_split_series_joined_and_directions_corrected(home):
    with closing(sqlite3.connect(home / "history.sqlite")) as database:
        database.executescript((Path(__file__).parent / "fixtures/split-v1.sql").read_text())
    rows = {row["name"]: row for row in command("list", "--json")}
    assert {name: (row["count"], row["status"]) for name, row in rows.items()} == {
        "parse": (7, "muted"),
        "accuracy": (7, "regression"),
    }
    assert (rows["parse"]["latest"], rows["parse"]["unit"]) == (1800, "us")
    assert rows["accuracy"]["id"] == "273814992bd9b613"
    import_nights("accuracy", ["0.925,"] * 6 + ["0.729,"])
    assert {row["name"]: row for row in command("list", "--json")} == rows


def test_a_password_that_is_a_word_and_a_cache_key_rename_nothing(home, monkeypatch):
    commit = "0123456789abcdef" * 2
    outcome = Outcome(
        measurements=[timed(1, "postgres_insert", parameters={"db": "postgres"})],
        warnings=["logged in with postgres"],
    )
    add_run(home, outcome)
    for name, value in {
        "POSTGRES_PASSWORD": "postgres",
        "CACHE_KEY": commit,
        "A_TOKEN": commit,
    }.items():
        monkeypatch.setenv(name, value)
    run = add_run(home, outcome, commit=commit, branch="postgres", testbed="lab")
    assert len(only_series(home).points) == 2
    with History(home) as history:
        assert history.run(run.id) == run
        assert history.entries(run.id)[0].outcome.warnings == ["logged in with ***"]


def test_a_real_token_in_an_imported_name_is_masked(home, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "ghp_a1B2c3D4e5F6")
    import_nights("curl -u ghp_a1B2c3D4e5F6", ["1,s"])
    assert only_series(home).series.name == "curl -u ***"
    assert b"ghp_" not in (home / "history.sqlite").read_bytes()


def test_dates_in_the_future_hide_nothing_and_are_named(home):
    import_nights("sort", ["1,s"] * 10 + ["2,s"] * 11)
    import_nights("sort", ["1,s"] * 2, first=(datetime.now(UTC) - START).days + 3650)
    checked = command("check", "--json", expect=1)
    (row,) = checked["regressions"]
    assert (row["count"], row["latest"], row["regression"]["change"]) == (23, 2, 1)
    assert "2 runs are dated in the future" in checked["warnings"][0]
    command("exclude", "latest", "--reason", "a full disk")
    assert only_series(home).points.excluded[-1]


def test_commits_measured_newest_first_are_ordered_by_commit():
    for number in range(12):
        content = {
            "machine_info": {},
            "commit_info": {"id": f"{number:07}", "time": f"2025-02-{number + 1:02}T10:00:00Z"},
            "benchmarks": [{"name": "t", "fullname": "t", "stats": {"median": 1 + (number > 7)}}],
            "datetime": f"2025-03-01T10:{30 - number}:00Z",
        }
        Path(f"{number}.json").write_text(json.dumps(content))
    command("import", *Path().glob("*.json"))
    assert "0000007..0000008" in command("check", expect=1)
    command("accept", "--reason", "it checks more")
    assert changes(expect=0) == []


def test_old_commits_checked_out_by_hand_follow_the_commits_but_a_reset_branch_does_not(home):
    repository = ScratchRepository(Path.cwd())
    commits = [repository.commit(f"Step {n}", {"n": str(n)}) for n in range(3)]

    def measure(value, *git):
        repository.git(*git)
        run = describe_run("id", "nightly", {}, HistorySettings(), Path.cwd())
        fields = run.model_dump(include={"commit", "commit_time", "commit_depth", "branch", "job"})
        add_run(home, Outcome(measurements=[timed(value)]), **fields)
        return only_series(home).points.values.tolist()

    measure(3, "switch", "main")
    measure(2, "switch", "--detach", commits[1])
    assert measure(1, "switch", "--detach", commits[0]) == [1, 2, 3]
    assert measure(4, "switch", "-C", "main", commits[0]) == [1, 2, 3, 4]


def test_one_comma_decides_how_every_number_of_a_table_is_read():
    Path("x.csv").write_text('name,value,time\na,1.234,2025-01-01\nb,"0,5",2025-01-01\n')
    command("import", "x.csv")
    assert [row["latest"] for row in command("list", "--json")] == [1234, 0.5]
