import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from nightbench.errors import InputError
from nightbench.reward import Scorer
from nightbench.reward.databases import DatabaseFolder, find_databases
from nightbench.reward.execution.worker import MAX_CONNECTIONS
from tests.support.sql import content_of, make_database, statuses

VALUE = "SELECT n FROM t"


def holding(path, *numbers, journal="DELETE"):
    rows = ", ".join(f"({number})" for number in numbers)
    script = f"PRAGMA journal_mode = {journal}; CREATE TABLE t (n); INSERT INTO t VALUES {rows}"
    return make_database(path, script)


def value_in(scorer, database):
    return statuses(scorer, database, [f"SELECT {n}" for n in range(10)], VALUE).index("match")


@pytest.mark.parametrize("pause_s", [0, 0.05])
def test_a_changed_database_is_read_afresh(scorer, tmp_path, pause_s):
    database = holding(tmp_path / "t.db", 1)
    first = database.stat()

    def update():
        with closing(sqlite3.connect(database, timeout=0)) as connection, connection:
            connection.execute("UPDATE t SET n = 4")

    def overwrite_keeping_the_date():
        shutil.copyfile(holding(tmp_path / "three.db", 3), database)
        os.utime(database, ns=(first.st_atime_ns, first.st_mtime_ns))

    changes = {
        1: lambda: None,
        3: overwrite_keeping_the_date,
        2: lambda: holding(tmp_path / "two.db", 2).replace(database),
        4: update,
    }
    for value, change in changes.items():
        change()
        time.sleep(pause_s)
        assert value_in(scorer, database) == value


def test_a_write_ahead_log_is_read_and_no_file_is_made(scorer, tmp_path):
    database = holding(tmp_path / "live" / "t.db", 1, journal="WAL")
    assert value_in(scorer, database) == 1
    assert list(content_of(tmp_path)) == [database]
    with closing(sqlite3.connect(database, isolation_level=None)) as writer:
        for value in (2, 3):
            writer.execute("UPDATE t SET n = ?", [value])
            assert value_in(scorer, database) == value
        copy = tmp_path / "copy"
        shutil.copytree(database.parent, copy, ignore=shutil.ignore_patterns("*-shm"))
    assert value_in(scorer, database) == 3
    before = content_of(copy)
    with Scorer() as other:
        assert value_in(other, copy / "t.db") == 3
    assert content_of(copy) == before


@pytest.mark.parametrize(
    "name", ["a b", "what?mode=rw", "x#y", "50%25", "ü", os.fsdecode(b"\xff")], ids=ascii
)
def test_odd_paths(scorer, tmp_path, name):
    (tmp_path / name).mkdir()
    database = holding(tmp_path / "t.db", 5).rename(tmp_path / name / f"{name}.db")
    assert value_in(scorer, database) == 5
    assert list(content_of(tmp_path)) == [database]


def test_a_relative_path_follows_the_current_folder(scorer, tmp_path, monkeypatch):
    for value in (1, 2):
        monkeypatch.chdir(holding(tmp_path / str(value) / "t.db", value).parent)
        assert value_in(scorer, "t.db") == value


def test_a_missing_database_is_an_error_and_is_not_created(scorer, tmp_path):
    with pytest.raises(InputError, match=r"gone\.db: there is no such database"):
        scorer.score([(VALUE, tmp_path / "gone.db", VALUE)])
    assert not content_of(tmp_path)


def test_a_damaged_database_is_not_the_models_fault(scorer, tmp_path):
    (tmp_path / "t.db").write_text("not a database, but long enough to have a header" * 9)
    (score,) = scorer.score([(VALUE, tmp_path / "t.db", VALUE)])
    assert (score.status, score.message) == (
        "gold_error",
        "cannot read t.db: file is not a database",
    )


def test_a_column_name_that_is_not_utf_8_is_named_as_the_cause(scorer, tmp_path):
    database = make_database(tmp_path / "t.db", "CREATE TABLE t (nXme)")
    database.write_bytes(database.read_bytes().replace(b"nXme", b"n\xe4me"))
    (score,) = scorer.score([("SELECT 1", database, "SELECT * FROM t")])
    assert score.status == "gold_error"
    assert "column's name" in score.message


def test_more_databases_than_kept_connections(scorer, tmp_path):
    first = holding(tmp_path / "t.db", 1)
    copies = [shutil.copy(first, tmp_path / f"{n}.db") for n in range(MAX_CONNECTIONS + 5)]
    scores = scorer.score([(f"{VALUE} -- {n}", copy, VALUE) for n in range(2) for copy in copies])
    assert {score.status for score in scores} == {"match"}


@pytest.mark.parametrize("cache", [True, False])
def test_a_suite_needs_a_match_on_every_database(tmp_path, cache):
    holding(tmp_path / "t" / "t.sqlite", 1)
    holding(tmp_path / "t" / "a.sqlite", 1)
    holding(tmp_path / "t" / "b.sqlite", 2)
    suite = DatabaseFolder(tmp_path, test_suite=True).locate("t")
    predictions = ["SELECT 1", "SELECT max(n) FROM t", "SELECT 2", "SELECT 1"]
    with Scorer(cache=cache) as scorer:
        scores = scorer.score([(sql, suite, VALUE) for sql in predictions])
        assert [score.status for score in scores] == ["mismatch", "match", "mismatch", "mismatch"]
        assert scores[0].message.startswith("on b.sqlite: other values")
        assert value_in(scorer, DatabaseFolder(tmp_path).locate("t")) == 1


def test_layouts(tmp_path):
    paths = [
        holding(tmp_path / name, 1) for name in ["a/a.sqlite", "b.db", "c.sqlite3", "x/y/d.db"]
    ]
    (tmp_path / "x" / "loop").symlink_to(tmp_path)
    assert find_databases(tmp_path) == paths
    folder = DatabaseFolder(tmp_path)
    assert [folder.locate(name) for name in ["a", "b", "c", "x/y/d.db"]] == list(map(str, paths))
    assert DatabaseFolder(tmp_path, test_suite=True).locate("b") == str(paths[1])
    for name in ["d", "", "\0", "n" * 5000]:
        with pytest.raises(InputError, match="there is no database"):
            folder.locate(name)
