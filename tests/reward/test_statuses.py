import pickle

import numpy as np
import pytest

from nightbench.errors import InputError
from nightbench.reward import DEFAULT_REWARDS, Score, Scorer
from nightbench.reward.execution.protocol import MAX_CHARACTERS
from tests.support.sql import content_of, make_database, statuses

NAMES = "SELECT name FROM item"
BROKEN_TEXT = "SELECT CAST(x'41ff42' AS TEXT)"


@pytest.mark.parametrize(
    ("prediction", "gold", "status"),
    [
        ("SELECT 'x;y'", "SELECT 'x' || char(59) || 'y'", "match"),
        (f"-- names\n/* all */ {NAMES}", NAMES, "match"),
        ("WITH i AS (SELECT * FROM item) SELECT name FROM i", NAMES, "match"),
        ("SELECT value FROM item WHERE id = 1", "SELECT 1.5", "match"),
        ('SELECT id FROM item WHERE name = "ink"', "SELECT 2", "match"),
        (f"{NAMES}; DROP TABLE item", f"{NAMES};", "match"),
        ("SELECT 1, 1.5", "SELECT 1.0, 1.5", "match"),
        ("SELECT value FROM item WHERE id = 3", "SELECT NULL", "match"),
        ("SELECT 0.1 + 0.2", "SELECT 0.3", "mismatch"),
        ("SELECT '1'", "SELECT 1", "mismatch"),
        ("SELECT 1, 2 WHERE 0", "SELECT * FROM nothing_yet", "match"),
        (f"{NAMES} ORDER BY id DESC", f"{NAMES} ORDER  BY id", "mismatch"),
        (f"{NAMES} ORDER BY id DESC", f"{NAMES} WHERE name != 'order by'", "match"),
        (f"{BROKEN_TEXT} AS other /* open", BROKEN_TEXT, "match"),
        ("SELECT 'AB'", BROKEN_TEXT, "mismatch"),
        ("SELECT 'A\ufffdB'", BROKEN_TEXT, "mismatch"),
        ("SELECT x'41ff42'", BROKEN_TEXT, "mismatch"),
        ("SELECT CAST(x'41fe42' AS TEXT)", BROKEN_TEXT, "mismatch"),
        ("SELECT price FROM item", NAMES, "error"),
        ("I do not know.", NAMES, "error"),
        ("SELECT ?", NAMES, "error"),
        ("SELECT 1\0", "SELECT 1", "error"),
        ("SELECT '\ud800'", NAMES, "error"),
        ("SELECT abs(-9223372036854775807 - 1)", NAMES, "error"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, NAMES, "error"),
        ("", "SELECT * FROM nothing_yet", "no_sql"),
        ("-- nothing\n/* here */;", "SELECT * FROM nothing_yet", "no_sql"),
        (NAMES, "SELECT price FROM item", "gold_error"),
        ("", "", "gold_error"),
        ("DELETE FROM item", "DELETE FROM item", "gold_error"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_status(scorer, shop, prediction, gold, status):
    (score,) = scorer.score([(prediction, shop, gold)])
    assert (score.status, score.reward) == (status, DEFAULT_REWARDS[status])
    assert bool(score.message) == (status != "match")


def test_scores_come_in_order_with_their_reasons(scorer, shop):
    rollouts = [
        ("SELECT x", shop, NAMES),
        ("", shop, "SELECT 1 WHERE 0"),
        ("SELECT 1", shop, NAMES),
    ]
    assert scorer.score(rollouts) == [
        Score("error", -0.2, "no such column: x", False),
        Score("no_sql", -1.0, "there is no statement", True),
        Score("mismatch", 0.0, "rows: 1, and the gold has 3", False),
    ]
    assert scorer.score([]) == []


def test_broken_text_keeps_its_order_and_its_neighbours(scorer, tmp_path):
    script = """CREATE TABLE t (id, name); INSERT INTO t VALUES
        (1, 'é'), (2, CAST(x'41ff42' AS TEXT)), (3, x'00'), (4, 1.5), (5, NULL)"""
    database = make_database(tmp_path / "t.db", script)
    predictions = ["SELECT name, id FROM t ORDER BY -id", "SELECT id, name FROM t"]
    gold = "SELECT * FROM t ORDER BY id DESC"
    assert statuses(scorer, database, predictions, gold) == ["match", "mismatch"]


def test_only_reading_is_allowed(scorer, tmp_path):
    database = make_database(tmp_path / "shop.db")
    before = content_of(tmp_path)
    writes = [
        "DELETE FROM item",
        "DELETE FROM no_such_table",
        "/* x */ drop table item",
        "DROP TABLE IF EXISTS no_such_table",
        "UPDATE item SET name = 'x' RETURNING name",
        "WITH x AS (SELECT 1) DELETE FROM item",
        "WITH x AS (SELECT 9) INSERT INTO item (id) SELECT * FROM x",
        f"ATTACH '{tmp_path}/new.db' AS new",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        "VACUUM",
        "PRAGMA case_sensitive_like = 1",
        "EXPLAIN PRAGMA case_sensitive_like = 1",
        "PRAGMA table_info(item)",
        "CREATE TEMP TABLE item (name)",
        "CREATE TEMP VIEW item AS SELECT 1 AS name",
        "BEGIN EXCLUSIVE",
        "COMMIT",
        "ANALYZE",
        "SELECT load_extension('x')",
        "SELECT * FROM pragma_optimize",
    ]
    for number, write in enumerate(writes):
        after = f"SELECT count(*) FROM item WHERE name LIKE 'P%' -- {number}"
        assert statuses(scorer, database, [write, after], "SELECT 2") == ["refused", "match"], write
    assert content_of(tmp_path) == before


def test_ordinary_reads_work(scorer, tmp_path):
    script = """
        CREATE TABLE t (n); INSERT INTO t VALUES (2); CREATE VIEW v AS SELECT n FROM t;
        CREATE VIRTUAL TABLE five USING fts5(body); INSERT INTO five VALUES ('a'), ('b');
        CREATE VIRTUAL TABLE four USING fts4(body); INSERT INTO four VALUES ('a'), ('b');
        CREATE VIRTUAL TABLE "a box" USING rtree(id, low, high);
        INSERT INTO "a box" VALUES (2, 0, 5);
    """
    reads = [
        "SELECT n FROM v",
        "VALUES (2)",
        "SELECT value FROM json_each('[2]')",
        "SELECT sum(n) OVER () FROM t",
        "SELECT rowid FROM five WHERE five MATCH 'b' ORDER BY rank",
        "SELECT rowid FROM four WHERE four MATCH 'b'",
        'SELECT id FROM "a box" WHERE low < 1',
        "SELECT count(*) + 1 FROM pragma_table_info('t')",
        "SELECT count(*) FROM sqlite_master WHERE name IN ('t', 'v')",
        "SELECT length(replace('a', 'a', 'bb'))",
    ]
    found = statuses(scorer, make_database(tmp_path / "t.db", script), reads, "SELECT 2")
    assert dict(zip(reads, found, strict=True)) == dict.fromkeys(reads, "match")


def test_size_limits(shop):
    too_large = [
        "SELECT 1 FROM number, number",
        "SELECT zeroblob(900000000)",
        "SELECT replace(hex(zeroblob(100000)), '0', hex(zeroblob(100000)))",
        "SELECT hex(zeroblob(450000)) LIKE hex(zeroblob(450000))",
        "SELECT zeroblob(1000000) FROM number",
        "SELECT 1 FROM number ORDER BY zeroblob(1000000 + n) || ''",
        "<sql>" + "'" * MAX_CHARACTERS + ";</sql>",
    ]
    with Scorer(workers=1, max_rows=3000, memory_bytes=2**28, timeout_s=30) as scorer:
        found = statuses(
            scorer, shop, [*too_large, "SELECT -n FROM number"], "SELECT 0 - n FROM number"
        )
    assert found == ["too_large"] * len(too_large) + ["match"]


def test_rewards_and_tolerance_can_be_set_and_survive_pickling(shop):
    with Scorer(rewards={"error": -3, "gold_error": 0}, float_tolerance=np.float64(1e-9)) as scorer:
        rollouts = [
            (np.str_("SELECT 0.1 + 0.2"), shop, np.str_("SELECT 0.3")),
            ("SELECT 0.31", shop, "SELECT 0.3"),
            ("x", shop, NAMES),
            (NAMES, shop, "x"),
        ]
        assert [score.reward for score in scorer.score(rollouts)] == [1, 0, -3, 0]
        with pickle.loads(pickle.dumps(scorer)) as copy:
            assert copy.score(rollouts) == scorer.score(rollouts)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "exact"},
        {"workers": 0},
        {"timeout_s": 0},
        {"timeout_s": float("nan")},
        {"max_rows": 1.5},
        {"memory_bytes": 2048},
        {"rewards": {"wrong": 0}},
        {"rewards": {"error": "low"}},
    ],
)
def test_bad_options(options):
    with pytest.raises(InputError):
        Scorer(**options)


@pytest.mark.parametrize(
    "bad", [("SELECT 1", "SELECT 1"), ("", None, ""), (5, "{}", ""), ("", "{}", None)]
)
def test_bad_rollouts_are_named(scorer, shop, bad):
    bad = tuple(shop if part == "{}" else part for part in bad)
    with pytest.raises(InputError, match=r"^rollout 1: "):
        scorer.score([(NAMES, shop, NAMES), bad])
