"""All queries here, right or wrong, return the gold's rows on the real database."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlglot

from nightbench.reward import Scorer
from tests.support.running import nightbench
from tests.support.sql import make_database, statuses

STAFF = """
CREATE TABLE team (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE person (
    id INTEGER PRIMARY KEY, name TEXT, age INT, pay REAL, hired TEXT, email TEXT,
    team_id INT REFERENCES team, boss INT REFERENCES person (id)
);
INSERT INTO team VALUES (1, 'red', 'Oslo'), (2, 'blue', 'Oslo'), (3, 'green', 'Rome'),
    (4, 'grey', 'Oslo');
INSERT INTO person VALUES
    (1, 'Ann', 52, 30.1, '2018-03-04 09:00:00', 'a@x', 1, NULL),
    (2, 'Bob', 25, 10.2, '2020-06-07 10:00:00', NULL, 1, 1),
    (3, 'Cai', 41, 20.3, '2020-08-09 11:00:00', 'c@x', 1, 1),
    (4, 'Dee', 25, 10.2, '2022-10-11 12:00:00', NULL, 2, 3);
CREATE VIEW senior AS SELECT name, pay FROM person WHERE age > 40;
"""
BY_TEAM = "SELECT t.name FROM team t JOIN person p ON p.team_id = t.id GROUP BY t.id"
REPORTS = (
    "WITH RECURSIVE r(id) AS (SELECT id FROM person WHERE name = 'Cai' {} "
    "SELECT p.id FROM person p JOIN r ON p.boss = r.id) SELECT count(*) FROM r"
)
QUERIES = {
    "boundary": (
        "SELECT name FROM person WHERE age > 30",
        ["SELECT name FROM person WHERE age >= 31", "SELECT name FROM person WHERE NOT age <= 30"],
        ["SELECT name FROM person WHERE age >= 30", "SELECT name FROM person WHERE pay > 15"],
    ),
    "memorised answer": (
        "SELECT count(*) FROM person",
        ["SELECT count(name) FROM person", "SELECT count(DISTINCT id) FROM person"],
        ["SELECT 4", "SELECT count(*) FROM team", "SELECT max(id) FROM person"],
    ),
    "tie at a limit": (
        "SELECT name FROM person ORDER BY pay DESC LIMIT 1",
        ["SELECT name FROM person WHERE pay = (SELECT max(pay) FROM person)"],
        ["SELECT name FROM person ORDER BY age DESC LIMIT 1", "SELECT min(name) FROM person"],
    ),
    "tie at a maximum": (
        "SELECT name FROM person WHERE pay = (SELECT max(pay) FROM person)",
        ["SELECT name FROM person ORDER BY pay DESC LIMIT 1"],
        ["SELECT name FROM person WHERE boss IS NULL"],
    ),
    "order with ties": (
        "SELECT name FROM person WHERE name <> 'Dee' ORDER BY age",
        ["SELECT name FROM person WHERE name != 'Dee' ORDER BY age, id DESC"],
        ["SELECT name FROM person WHERE name <> 'Dee' ORDER BY pay"],
    ),
    "size of a group": (
        f"{BY_TEAM} HAVING count(*) > 2",
        ["SELECT name FROM team t WHERE (SELECT count(*) FROM person WHERE team_id = t.id) >= 3"],
        [f"{BY_TEAM} HAVING count(*) >= 2", f"{BY_TEAM} HAVING count(*) = 3"],
    ),
    "large group": (
        f"{BY_TEAM} HAVING count(*) < 40",
        [f"{BY_TEAM} HAVING count(p.id) <= 39"],
        [f"{BY_TEAM} HAVING count(*) <= 40", BY_TEAM],
    ),
    "duplicates": (
        "SELECT t.name FROM team t JOIN person p ON p.team_id = t.id WHERE p.age > 50",
        ["SELECT name FROM team WHERE id IN (SELECT team_id FROM person WHERE age > 50)"],
        ["SELECT name FROM team WHERE id = 1"],
    ),
    "distinct": (
        "SELECT DISTINCT age FROM person WHERE pay > 15",
        ["SELECT age FROM person WHERE pay > 15 GROUP BY age"],
        ["SELECT age FROM person WHERE pay > 15"],
    ),
    "dates as text": (
        "SELECT name FROM person WHERE strftime('%Y', hired) = '2020'",
        ["SELECT name FROM person WHERE hired >= '2020-01-01' AND hired < '2021-01-01'"],
        ["SELECT name FROM person WHERE hired BETWEEN '2020-01-01' AND '2020-12-31'"],
    ),
    "pattern in double quotes": (
        'SELECT age FROM person WHERE name LIKE "%Bo%"',
        ["SELECT age FROM person WHERE instr(lower(name), 'bo')"],
        ["SELECT age FROM person WHERE name LIKE 'Bo%'"],
    ),
    "null": (
        "SELECT count(email) FROM person",
        ["SELECT count(*) FROM person WHERE email IS NOT NULL"],
        ["SELECT count(*) / 2 FROM person"],
    ),
    "rounding": (
        "SELECT avg(pay) FROM person WHERE name = 'Ann' OR age > 90",
        ["SELECT sum(pay * 4) / 4 * (1.0 / count(*)) FROM person WHERE name = 'Ann' OR age > 90"],
        ["SELECT max(pay) FROM person WHERE name = 'Ann' OR age > 90"],
    ),
    "view": (
        "SELECT name FROM senior",
        ["SELECT name FROM person WHERE age > 40"],
        ["SELECT name FROM person WHERE age >= 40"],
    ),
    "recursion": (REPORTS.format("UNION ALL"), [REPORTS.format("UNION")], ["SELECT 2"]),
    "what the data never has": (
        "SELECT name FROM person GROUP BY name HAVING count(*) > 1",
        ["SELECT a.name FROM person a JOIN person b ON a.name = b.name AND a.id < b.id"],
        ["SELECT 1 WHERE 0"],
    ),
    "using": (
        "SELECT count(*) FROM person JOIN team USING (id)",
        ["SELECT count(*) FROM person WHERE id IN (SELECT id FROM team)"],
        ["SELECT count(*) FROM person"],
    ),
}
SCHEMAS = {
    "no declared keys": (
        """CREATE TABLE shops (id, town); CREATE TABLE sales (shop_id, sum);
        INSERT INTO shops VALUES (7, 'a'), (8, 'b'), (9, 'b');
        INSERT INTO sales VALUES (7, 5), (7, 50), (8, 70)""",
        "SELECT count(*) FROM sales WHERE sum > 10",
        "SELECT count(*) FROM sales JOIN shops ON id = shop_id WHERE sum > 10",
        "SELECT count(*) FROM sales WHERE sum >= 10",
    ),
    "a key that only the gold shows": (
        """CREATE TABLE a (k, town); CREATE TABLE b (x, n);
        INSERT INTO a VALUES (7, 'a'), (8, 'b'), (9, 'b');
        INSERT INTO b VALUES (7, 5), (7, 50), (8, 70)""",
        "SELECT sum(n) FROM a JOIN b ON k = x WHERE n > 10",
        "SELECT sum(n) FROM b WHERE n > 10",
        "SELECT sum(n) FROM a JOIN b ON k = x WHERE n >= 10",
    ),
    "composite keys": (
        """CREATE TABLE room (site, no, size, PRIMARY KEY (site, no)) WITHOUT ROWID;
        CREATE TABLE desk (site, no, FOREIGN KEY (site, no) REFERENCES room);
        INSERT INTO room VALUES ('n', 1, 9), ('n', 2, 20), ('s', 3, 20);
        INSERT INTO desk VALUES ('n', 1), ('n', 2), ('n', 2)""",
        "SELECT count(*) FROM desk JOIN room USING (site, no)",
        "SELECT count(*) FROM desk",
        "SELECT count(*) FROM room",
    ),
    "broken foreign keys": (
        """CREATE TABLE p (id INTEGER PRIMARY KEY);
        CREATE TABLE c (id REFERENCES gone (id), p REFERENCES p, q REFERENCES p (missing));
        INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (1, 1, 1), (2, 1, 1), (3, 9, 1)""",
        "SELECT id FROM c WHERE p NOT IN (SELECT id FROM p)",
        "SELECT c.id FROM c LEFT JOIN p ON p.id = c.p WHERE p.id IS NULL",
        "SELECT max(id) FROM c",
    ),
    "tables that refer to each other": (
        """CREATE TABLE a (id INTEGER PRIMARY KEY, b NOT NULL REFERENCES b, n);
        CREATE TABLE b (id INTEGER PRIMARY KEY, a NOT NULL REFERENCES a);
        INSERT INTO a VALUES (1, 5, 1), (2, 5, 9), (3, 6, 9);
        INSERT INTO b VALUES (5, 1), (6, 1)""",
        "SELECT a.id FROM a JOIN b ON a.b = b.id WHERE n > 4",
        "SELECT id FROM a WHERE n > 4",
        "SELECT id FROM a WHERE n > 5",
    ),
    "checks, triggers and generated columns": (
        """CREATE TABLE t (lo INT CHECK (lo >= 10), hi INT, span INT AS (hi - lo),
            CHECK (lo < hi)) STRICT;
        INSERT INTO t VALUES (10, 12), (20, 40), (20, 30);
        CREATE TRIGGER no BEFORE INSERT ON t BEGIN SELECT raise(ABORT, 'no'); END""",
        "SELECT hi FROM t WHERE lo <= 10 AND span > 0",
        "SELECT hi FROM t WHERE lo = 10",
        "SELECT hi FROM t WHERE lo <= 11",
    ),
    "empty tables": (
        "CREATE TABLE t (state TEXT NOT NULL CHECK (state IN ('on', 'off')), day DATE, n INT)",
        "SELECT day FROM t WHERE n > 3",
        "SELECT day FROM t WHERE n >= 4",
        "SELECT 1 WHERE 0",
    ),
    "odd names and affinities": (
        '''CREATE TABLE "it's a ""table""" ("select" TEXT, [größe (%)] WHATEVER, "" BLOB);
        INSERT INTO "it's a ""table""" VALUES ('5', 1.5, x'00'), ('7', 'n/a', NULL),
            (CAST(x'ff' AS TEXT), 9e999, x'01'), ('9', 8, 3)''',
        '''SELECT "" FROM "it's a ""table""" WHERE CAST("select" AS INT) > 6''',
        '''SELECT "" FROM "it's a ""table""" WHERE "select" + 0 >= 7''',
        '''SELECT "" FROM "it's a ""table""" WHERE "select" + 0 >= 6''',
    ),
    "a large table, with names that codes determine": (
        """PRAGMA encoding = 'UTF-16le'; CREATE TABLE t AS
        WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 30000)
        SELECT 2 * n AS n, n % 7 AS code, 'kind ' || (n % 7) AS kind FROM c""",
        "SELECT kind, count(*) FROM t WHERE n < 5001 GROUP BY code",
        "SELECT kind, count(*) FROM t WHERE n < 5001 GROUP BY kind",
        "SELECT kind, count(*) FROM t WHERE n <= 5001 GROUP BY code",
    ),
    "a code that stands for a name": (
        """CREATE TABLE land (code TEXT PRIMARY KEY, name); CREATE TABLE town (land, size);
        INSERT INTO land VALUES ('NO', 'Norway'), ('IT', 'Italy'), ('PE', 'Peru');
        INSERT INTO town VALUES ('NO', 5), ('NO', 5), ('IT', 7)""",
        "SELECT sum(size) FROM town JOIN land ON land = code WHERE name = 'Norway'",
        "SELECT sum(size) FROM town WHERE land = 'NO'",
        "SELECT sum(size) FROM town WHERE land <> 'IT'",
    ),
    "a limit that only many rows reach": (
        """CREATE TABLE t AS
        WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 200)
        SELECT n, n % 10 AS kind FROM c""",
        "SELECT n FROM t WHERE kind = 3",
        "SELECT n FROM t WHERE kind IN (3)",
        "SELECT n FROM t WHERE kind = 3 LIMIT 100",
    ),
    "virtual tables": (
        """CREATE VIRTUAL TABLE doc USING fts5(body, year);
        CREATE VIRTUAL TABLE box USING rtree(id, a, b);
        INSERT INTO doc VALUES ('red fox', 1), ('blue fox', 9), ('red hen', 9);
        INSERT INTO box VALUES (1, 0, 1)""",
        "SELECT body FROM doc WHERE doc MATCH 'fox' AND year > 5",
        "SELECT body FROM doc WHERE body LIKE '%fox' AND year > 5",
        "SELECT body FROM doc WHERE doc MATCH 'fox' AND year >= 5",
    ),
    "json": (
        """CREATE TABLE t (doc TEXT); INSERT INTO t VALUES ('{"n": 1}'), ('{"n": 7}')""",
        "SELECT count(*) FROM t WHERE doc ->> 'n' = 7",
        "SELECT count(*) FROM t WHERE json_extract(doc, '$.n') = 7",
        "SELECT count(*) FROM t WHERE doc ->> 'n' = 1",
    ),
    "no tables": ("PRAGMA user_version = 1", "SELECT 1 + 2", "SELECT 3", None),
}


@pytest.fixture(scope="module")
def strict_scorer():
    with Scorer(workers=1, extra_databases=16) as scorer:
        yield scorer


@pytest.fixture(scope="module")
def staff(tmp_path_factory):
    return make_database(tmp_path_factory.mktemp("staff") / "staff.sqlite", STAFF)


def check(scorer, strict_scorer, database, gold, right, wrong):
    assert set(statuses(scorer, database, right + wrong, gold)) == {"match"}
    scores = strict_scorer.score([(sql, database, gold) for sql in right + wrong])
    found = [(score.status, score.message.partition(" database")[0]) for score in scores]
    assert found == [("match", "")] * len(right) + [("mismatch", "on generated")] * len(wrong)


@pytest.mark.parametrize("name", QUERIES)
def test_queries(scorer, strict_scorer, staff, name):
    check(scorer, strict_scorer, staff, *QUERIES[name])


@pytest.mark.parametrize("name", SCHEMAS)
def test_schemas(scorer, strict_scorer, tmp_path, name):
    script, gold, right, wrong = SCHEMAS[name]
    database = make_database(tmp_path / "a.sqlite", script)
    check(scorer, strict_scorer, database, gold, [right], [wrong] if wrong else [])


ORDERS = """
CREATE TABLE buyer (id INTEGER PRIMARY KEY, land TEXT);
CREATE TABLE sale (id INTEGER PRIMARY KEY, buyer REFERENCES buyer, town, day, sum INT, paid INT);
WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 5000)
INSERT INTO sale SELECT n, 1 + n % 500, 'Town ' || (n % 700), datetime('2010-01-01', n || ' days'),
    1 + n % 900, n % 2 FROM c;
INSERT INTO buyer SELECT DISTINCT buyer, 'Land ' || (buyer % 50) FROM sale;
"""


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    return make_database(tmp_path_factory.mktemp("orders") / "orders.sqlite", ORDERS)


def test_a_prediction_is_tested_on_its_own_constants(scorer, strict_scorer, orders):
    gold = "SELECT max(sum) FROM sale WHERE paid = 1"
    right = ["sum > 0", "town <> ''", "town <> 'TOWN 7'", "paid > 0.5", "day < '2090-01-01'"]
    wrong = [
        "town <> 'Town 7'",
        '"town" != "Town 8"',
        "'Town 9' <> sale.town",
        "town NOT IN ('Nowhere', 'Town 11')",
        "town NOT LIKE '%n 333'",
        "buyer <> 77",
        "id <> 4321",
        "id <> 1",
        "sum NOT BETWEEN 400 AND 401",
        "date(day) <> '2015-05-05'",
    ]
    right, wrong = ([f"{gold} AND {added}" for added in listed] for listed in (right, wrong))
    check(scorer, strict_scorer, orders, gold, right, wrong)


def test_a_condition_added_to_one_of_two_uses_of_a_table(scorer, strict_scorer, orders):
    gold = (
        "SELECT land FROM buyer WHERE id IN (SELECT buyer FROM sale WHERE paid = 1)"
        " AND id NOT IN (SELECT buyer FROM sale WHERE sum > 890{})"
    )
    wrong = [gold.format(f" AND town <> 'Town {number}'") for number in (20, 30, 40)]
    check(scorer, strict_scorer, orders, gold.format(""), [], wrong)


def test_a_constant_of_a_prediction_is_not_stored_as_a_malformed_date(
    scorer, strict_scorer, orders
):
    query = "SELECT sum(sum) FROM sale WHERE "
    right = ["day LIKE '2015%'", "day BETWEEN '2015' AND '2015-12-32'", "day GLOB '2015-*'"]
    gold = query + "strftime('%Y', day) = '2015'"
    check(scorer, strict_scorer, orders, gold, [query + condition for condition in right], [])


@pytest.mark.slow
def test_explain_also_writes_the_databases_for_the_constants_of_a_prediction(orders):
    gold = "SELECT max(sum) FROM sale"
    arguments = ["--gold", gold, "--pred", f"{gold} WHERE id <> 4321", "-o", "out", "--json"]
    report = json.loads(nightbench("reward", "explain", "--database", orders, *arguments).stdout)
    assert report["difference"]["database"] in report["databases"][16:]
    with closing(sqlite3.connect(report["difference"]["database"])) as connection:
        left_out = connection.execute("SELECT sum FROM sale WHERE id = 4321").fetchall()
    assert report["difference"]["only_in_gold"] == [list(row) for row in left_out]


def test_a_gold_that_sqlglot_cannot_parse_is_still_tested_at_its_boundary(
    scorer, strict_scorer, staff
):
    gold = "SELECT CAST(name AS VARYING BIG CHARACTER) FROM person WHERE age > 30"
    with pytest.raises(sqlglot.ParseError):
        sqlglot.parse_one(gold, read="sqlite")
    right, wrong = (f"SELECT name FROM person WHERE age >= {age}" for age in (31, 30))
    check(scorer, strict_scorer, staff, gold, [right], [wrong])


def test_a_gold_that_fails_on_every_generated_database_passes_nothing(strict_scorer, tmp_path):
    database = make_database(tmp_path / "a.sqlite", "CREATE TABLE t (a PRIMARY KEY); ANALYZE")
    scores = strict_scorer.score(
        (sql, database, "SELECT count(*) FROM sqlite_stat1") for sql in ("SELECT 0", "SELECT 1")
    )
    assert [(score.status, score.reward) for score in scores] == [("gold_error", None)] * 2
    assert scores[0].message.startswith("the gold fails on every generated database: no such table")


def test_a_prediction_is_contained_on_generated_databases_too(staff):
    endless = (
        "WITH RECURSIVE c(n) AS (SELECT count(*) FROM person "
        "UNION ALL SELECT n FROM c WHERE n != 4) SELECT max(n) FROM c"
    )
    with Scorer(workers=1, extra_databases=4, timeout_s=0.05) as scorer:
        predictions = [endless, "SELECT count(id) FROM person"]
        found = statuses(scorer, staff, predictions, "SELECT count(*) FROM person")
    assert found == ["timeout", "match"]


def test_an_exposed_prediction_gets_no_full_partial_credit(staff):
    with Scorer(workers=1, extra_databases=4, rewards={"mismatch": "soft_f1"}) as scorer:
        (score,) = scorer.score([("SELECT 4", staff, "SELECT count(*) FROM person")])
    assert (score.status, score.reward) == ("mismatch", 0.0)


def cached(home):
    return {path: path.read_bytes() for path in home.glob("cache/generated-databases/*/*/*")}


@pytest.mark.slow
def test_the_cache_is_reused_repaired_and_made_anew_for_a_changed_database(
    home, tmp_path, monkeypatch
):
    database = make_database(tmp_path / "staff.sqlite", STAFF)

    def judge(hash_seed):
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        with Scorer(workers=1, extra_databases=4) as scorer:
            predictions = ["SELECT count(name) FROM person", "SELECT 4"]
            return statuses(scorer, database, predictions, "SELECT count(*) FROM person")

    time.sleep(0.05)  # A database that has only just changed is never trusted.
    assert judge("1") == ["match", "mismatch"]
    ((path, content),) = cached(home).items()
    inode = path.stat().st_ino
    assert judge("1") == ["match", "mismatch"]
    assert path.stat().st_ino == inode

    path.write_bytes(content[:-100])
    assert judge("2") == ["match", "mismatch"]
    assert cached(home) == {path: content}

    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE person SET name = 'Zed' || id")
    assert judge("1") == ["match", "mismatch"]
    assert b"Zed" in cached(home)[path]
    assert b"Ann" not in cached(home)[path]


@pytest.mark.slow
def test_scorers_that_race_for_the_cache_agree(home, staff):
    rollouts = [(wrong[0], staff, gold) for gold, _, wrong in list(QUERIES.values())[:3]]

    def judge(_):
        with Scorer(workers=1, extra_databases=8) as scorer:
            return scorer.score(rollouts)

    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(judge, range(3))
    assert [score.status for score in first] == ["mismatch"] * 3
    assert others == [first, first]
    assert len(cached(home)) == 3


def test_a_home_that_cannot_be_written_costs_only_time(staff, monkeypatch, capfd):
    monkeypatch.setenv("NIGHTBENCH_HOME", str(staff / "home"))
    with Scorer(workers=1, extra_databases=2) as scorer:
        assert statuses(scorer, staff, ["SELECT 4"], "SELECT count(*) FROM person") == ["mismatch"]
    assert "cannot be cached" in capfd.readouterr().err


@pytest.mark.slow
def test_explain_writes_sound_databases_and_shows_the_row_that_differs(staff):
    gold, _, (wrong, _) = QUERIES["boundary"]
    arguments = ["--database", str(staff), "--gold", gold, "--pred", wrong, "-o", "out", "--json"]
    report = json.loads(nightbench("reward", "explain", *arguments).stdout)
    assert (report["status"], len(report["databases"])) == ("mismatch", 16)
    for path in report["databases"]:
        with closing(sqlite3.connect(path)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    with closing(sqlite3.connect(report["difference"]["database"])) as connection:
        on_the_boundary = connection.execute("SELECT name FROM person WHERE age = 30").fetchall()
    assert on_the_boundary
    assert report["difference"]["only_in_prediction"] == [list(row) for row in on_the_boundary]
    assert report["difference"]["only_in_gold"] == []
