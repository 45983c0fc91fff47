"""Rows for tools and for rewards of one's own, soft F1, votes, and spellings that run once."""

import json
import pickle
from pathlib import Path

import apsw
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from nightbench.errors import InputError
from nightbench.reward import QueryError, Scorer
from nightbench.reward.commands import app
from nightbench.reward.comparison import result_hash, results_match, soft_f1
from nightbench.reward.execution import engine
from nightbench.reward.statements import spelling_key
from tests.support.sql import ENDLESS, ONE_LONG_OPCODE, content_of, make_database, statuses


def test_execute_gives_rows_and_their_names(scorer, shop):
    rows = scorer.execute("```sql\nSELECT name, value AS price FROM item WHERE id > 1\n```", shop)
    assert (rows, rows.columns) == ([("ink", 4.0), ("pad", None)], ("name", "price"))
    nothing = scorer.execute("SELECT * FROM nothing_yet", shop)
    assert (nothing, nothing.columns) == ([], ("id",))
    assert scorer.execute("SELECT x'ff', CAST(x'ff' AS TEXT)", shop) == [(b"\xff", "\udcff")]
    with pytest.raises(InputError, match="no such database"):
        scorer.execute("SELECT 1", shop.with_name("gone.sqlite"))


def test_execute_is_contained(databases, shop):
    before = content_of(databases)
    expected = {
        "WITH t AS (SELECT 1) DELETE FROM item": "refused",
        f"VACUUM INTO '{databases}/copy.sqlite'": "refused",
        "SELECT load_extension('x')": "refused",
        "SELECT absent": "error",
        "-- nothing": "no_sql",
        "SELECT * FROM number": "too_large",
        ENDLESS: "timeout",
        ONE_LONG_OPCODE: "timeout",
    }
    with Scorer(workers=1, timeout_s=0.1, max_rows=100) as scorer:
        for sql, status in expected.items():
            with pytest.raises(QueryError) as caught:
                scorer.execute(sql, shop)
            assert pickle.loads(pickle.dumps(caught.value)).status == status
        assert scorer.execute("SELECT count(*) FROM item", shop) == [(3,)]
    assert content_of(databases) == before


def test_execute_hands_back_no_more_than_a_share_of_the_memory(shop):
    with Scorer(memory_bytes=2**28) as scorer, pytest.raises(QueryError, match="more than 32 MiB"):
        scorer.execute("SELECT zeroblob(12000) FROM number", shop)


@pytest.mark.parametrize(
    ("gold", "predicted", "expected"),
    [
        ([], [], 1),
        ([], [(1,)], 0),
        ([(1,)], [], 0),
        ([(1, "a")], [("a", 1.0), ("a", 1)], 1),
        ([(1,), (2,)], [(2,), (1,)], 0),
        ([(1, 2)], [(1, 2, 3)], 0.8),
        ([(1, 2), (3, 4)], [(1,)], 0.4),
        ([(1, 2)], [(1, 2), (3, 4), (5, 6)], 0.5),
        ([("a", 325), ("b", None), ("c", 119)], [(325, "a"), (191, "b"), (None, "c")], 2 / 3),
    ],
)
def test_soft_f1(gold, predicted, expected):
    assert soft_f1(gold, predicted) == pytest.approx(expected)


def test_soft_f1_as_a_metric_and_as_partial_credit(scorer, shop):
    predictions = ["SELECT 1, 2", "SELECT 1, 2, 3", "SELECT x"]
    rollouts = [*((sql, shop, "SELECT 1, 2") for sql in predictions), ("SELECT 1", shop, "x")]
    assert {score.soft_f1 for score in scorer.score(rollouts)} == {None}
    for options, credit in [({"soft_f1": True}, 0), ({"rewards": {"mismatch": "soft_f1"}}, 0.8)]:
        with Scorer("bird", **options) as own:
            found = [(score.soft_f1, score.reward) for score in own.score(rollouts)]
        assert found == [(1, 1), (0.8, credit), (0, -0.2), (None, None)]


def test_a_test_suite_gives_the_worst_f1_and_one_hash(tmp_path):
    for number in (1, 2):
        make_database(tmp_path / f"{number}.db", f"CREATE TABLE t AS SELECT {number} AS a")
    predictions = ["SELECT 0, a FROM t", "SELECT 1, 0", "SELECT 1.0, 0", "SELECT 2, 0"]
    with Scorer(workers=1, soft_f1=True, hash_results=True) as scorer:
        scores = scorer.score((sql, tmp_path, "SELECT a, 0 FROM t") for sql in predictions)
    assert [score.soft_f1 for score in scores] == [1, 0.5, 0.5, 0.5]
    hashes = [score.result_hash for score in scores]
    assert [hashes.index(digest) for digest in hashes] == [0, 1, 1, 3]


_ROWS = st.lists(st.tuples(st.sampled_from([1, 1.0, 2, None]), st.sampled_from("ab")), max_size=3)


@given(_ROWS, _ROWS, st.booleans(), st.sampled_from(["spider", "bird", "strict"]), st.booleans())
def test_hashes_agree_where_results_match(first, second, swapped, mode, ordered):
    second = [row[::-1] for row in second] if swapped else second
    same_hash = result_hash(first, mode, ordered) == result_hash(second, mode, ordered)
    assert same_hash == results_match(first, second, mode, ordered)


@pytest.mark.parametrize("operator", ["! =", "> =", "< ="])
def test_spaced_operators_are_joined_as_spider_does(scorer, shop, operator):
    spaced = f"SELECT id, '{operator}' FROM item WHERE id {operator} 2"
    usual = f"SELECT id, '{operator}' FROM item WHERE id {operator[::2]} 2"
    assert statuses(scorer, shop, [usual, usual.replace(operator, operator[::2])], spaced) == [
        "match",
        "mismatch",
    ]
    assert statuses(scorer, shop, [spaced], usual) == ["match"]
    with Scorer("bird") as bird:
        assert statuses(bird, shop, [usual, spaced], usual) == ["match", "error"]


def test_other_spellings_share_a_verdict_only_where_they_mean_the_same(scorer, shop):
    expected = {
        "select  ID ,name from ITEM where name = 'pen'": "match",
        "SELECT id, name FROM item WHERE name = 'PEN'": "mismatch",
        'SELECT id, name FROM item WHERE name = "pen"': "match",
        'SELECT id, name FROM item WHERE name = "Pen"': "mismatch",
        "SELECT \"0 + 1\", 'pen' FROM (SELECT 0 + 1)": "match",
        "SELECT \"0 + 1\", 'pen' FROM (SELECT 0  + 1)": "mismatch",
    }
    gold = "SELECT id, name FROM item WHERE name = 'pen'"
    assert statuses(scorer, shop, expected, gold) == list(expected.values())
    scores = scorer.score((f"SELECT {name}", shop, gold) for name in "xX")
    assert [score.message for score in scores] == ["no such column: x", "no such column: X"]
    assert spelling_key(gold) == spelling_key(next(iter(expected)))


_PIECES = ["a", "A", "1", "'", '"', ",", " ", "--", "/*", "*/", "\n", "||", "\xe9", "\xc9"]


@given(st.lists(st.sampled_from(_PIECES), max_size=7).map("".join))
def test_statements_with_one_key_give_the_same_rows(text):
    def outcome(sql):
        try:
            return apsw.Connection(":memory:").execute(sql).fetchall()
        except apsw.Error:
            return "error"

    sql = f"SELECT {text}\nFROM json_each('[1]') AS a"
    for other in (sql.swapcase(), sql.replace(" ", "  "), sql.replace(",", " , ")):
        if spelling_key(other) == spelling_key(sql):
            assert outcome(other) == outcome(sql)


@pytest.mark.parametrize(("ranks", "workers"), [("", 16), ("4", 4), ("32", 1), ("0", 16)])
def test_ranks_divide_the_cores(monkeypatch, ranks, workers):
    monkeypatch.setattr(engine, "usable_cores", lambda: 16)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert (Scorer().workers, Scorer(workers=8).workers) == (workers, 8)


SAMPLES = {
    # The right result wins, though the wrong text is the commonest.
    ("easy", "a"): ["SELECT 3", "SELECT 3.0", "SELECT 1 + 2", "SELECT 4", "SELECT 4"],
    ("hard", "b"): ["SELECT 3", "SELECT 4", "SELECT 2 + 2", "SELECT x", "SELECT x", "SELECT x"],
    ("hard", "c"): ["SELECT 3", "SELECT 5"],
    ("hard", "d"): ["SELECT x", "SELECT x"],
}


def score(databases, *arguments):
    rows = [
        {"pred": sql, "gold": "SELECT 3", "db_id": "shop", "level": level, "question": question}
        | {"status": "raw", "logp": float("nan")}
        for (level, question), predictions in SAMPLES.items()
        for sql in predictions
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "rollouts.parquet")
    command = ["score", "--rollouts", "rollouts.parquet", "--databases", str(databases), *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def test_the_command_keeps_columns_groups_by_them_and_votes(databases, caplog):
    arguments = ["--group-by", "level", "--pass-at", "2", "--pass-at", "5", "--soft-f1"]
    summary = json.loads(score(databases, *arguments, "-o", "scores.jsonl", "--json"))
    assert json.loads(Path("scores.jsonl").read_text().splitlines()[0]) == {
        **{"index": 0, "db_id": "shop", "status": "match", "reward": 1, "message": ""},
        **{"empty_gold": False, "soft_f1": 1, "level": "easy", "question": "a"},
        **{"input_status": "raw", "logp": None},
    }
    assert summary["pass@2"] == pytest.approx((9 / 10 + 5 / 15 + 1 + 0) / 4)
    assert summary["pass@5"] == pytest.approx((1 + 5 / 6) / 2)
    assert summary["majority_vote"] == (1 + 0 + 0.5 + 0) / 4
    assert "pass@5 leaves out 2 questions" in caplog.text
    hard = summary["by_column"]["level"]["hard"]
    assert (hard["questions"], hard["accuracy"], hard["soft_f1"]) == (3, 0.2, 0.2)
    printed = score(databases, "--question", "level", "--group-by", "question")
    assert all(line in printed for line in ["By question", "pass@1: 40.00%", "majority vote: 75"])
    with pytest.raises(InputError, match=r"no column levels to group by\. Did you mean level"):
        score(databases, "--group-by", "levels")


def test_a_heading_may_be_spelled_otherwise(databases):
    rows = "1,a,shop,SELECT 3,SELECT 3\n2,b,shop,SELECT 3,SELECT 4\n"
    Path("a.csv").write_text(f"Question ID,MODEL,DB ID,Gold,Pred\n{rows}")
    flags = ["--pass-at", "1", "--group-by", "model", "--group-by", "DB ID", "--json"]
    command = ["score", "--rollouts", "a.csv", "--databases", str(databases), *flags]
    summary = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert summary["questions"] == 2
    groups = {column: list(totals) for column, totals in summary["by_column"].items()}
    assert groups == {"model": ["a", "b"], "DB ID": ["shop"]}
