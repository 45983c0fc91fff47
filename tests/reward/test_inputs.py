import csv
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.reward import inputs
from nightbench.reward.inputs import read_records
from nightbench.reward.rollouts import ColumnNames

GOLD = "SELECT 1\ta\nSELECT\t2\tb\nSELECT 3\ta\n"
RECORDS = [("SELECT 'é'", "a", "SELECT 1"), ("", "b", "SELECT\t2"), ("SELECT 6", "a", "SELECT 3")]


def read(gold, predictions, name="predict.txt", encoding="utf-8"):
    Path("gold.txt").write_bytes(gold.encode(encoding))
    Path(name).write_bytes(predictions.encode(encoding))
    return list(read_records(Path("gold.txt"), Path(name), None))


def bird(*entries):
    return json.dumps({key: f"{sql}\t----- bird -----\t{db_id}" for key, sql, db_id in entries})


@pytest.mark.parametrize(
    ("gold", "predictions"),
    [
        (GOLD, "SELECT 'é'\n\nSELECT 6\n"),
        (GOLD + "\n\n", "SELECT 'é'\ta\r\n \r\nSELECT 6"),
        (GOLD.replace("SELECT\t2\tb", '"SELECT\t2"\t"b"'), "SELECT 'é'\n\nSELECT 6\n\n\n"),
        (GOLD.replace("b\n", "b \n\n"), "SELECT 'é'\n\n\nSELECT 6\n"),
        (GOLD, bird(("2", "SELECT 6", "a"), ("0", "SELECT 'é'", "a"), ("1", " ", "b"))),
        (GOLD, '\n{\n"0": "SELECT \'é\'",\n"1": null,\n"2": "SELECT 6"}'),
        (GOLD, '["SELECT \'é\'", "", "SELECT 6"]'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_gold_and_predictions(gold, predictions, encoding):
    assert read(gold, predictions, encoding=encoding) == RECORDS


@pytest.mark.parametrize("first", ["", "{", "[", '["x"] is my answer', "a\u2028b\x0cc"])
def test_any_first_and_last_line_is_a_prediction(first):
    assert [record.prediction for record in read(GOLD, f"{first}\nSELECT 1\n\n")] == [
        first,
        "SELECT 1",
        "",
    ]


@pytest.mark.parametrize(
    ("gold", "predictions", "message"),
    [
        (GOLD, "x\ny\n", "predict.txt: it has 2 lines, and gold.txt has 3"),
        (GOLD, "1\n2\n3\n4\n5\n", "it has 5 lines, and gold.txt has 3"),
        ("SELECT 1\ta\n\nSELECT 2\ta", "1\n2\n3", "gold.txt, line 2: the line is blank"),
        ("SELECT 1\n", "SELECT 1\ta", "gold.txt, line 1: there is no tab"),
        ("", "", "there are no rollouts"),
        (GOLD, bird(("0", "x", "a")), "it has 1 prediction, and gold.txt has 3"),
        ("SELECT 1\ta", bird(("1", "x", "a")), 'key "0": this key is missing'),
        ("SELECT 1\ta", bird(("0", "x", "b")), "is for 'b', and the gold for 'a'"),
        ("SELECT 1\ta", '{"0": ["x"]}', "this is not text"),
        ("SELECT 1\ta", '{"0": "x', "not valid JSON"),
        ("SELECT 1\ta", '{"pred": "x", "db_id": "a"}', "this is a table"),
    ],
)
def test_mistakes_are_named(gold, predictions, message):
    with pytest.raises(InputError, match=message):
        read(gold, predictions)


def test_birds_file_has_a_size_limit(monkeypatch):
    monkeypatch.setattr(inputs, "MAX_JSON_CHARACTERS", 20)
    with pytest.raises(InputError, match="more than 20 characters"):
        read("SELECT 1\ta", bird(("0", "SELECT 1", "a")))


@pytest.mark.parametrize(
    "names", [("pred", "db_id", "gold"), ("Predicted SQL", "database", "query")]
)
@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_tables(names, suffix):
    path = Path(f"rollouts.{suffix}")
    rows = [dict(zip(names, record, strict=True)) for record in RECORDS]
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif suffix == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([names, *RECORDS])
    else:
        path.write_text(json.dumps(rows) if suffix == "json" else "\n".join(map(json.dumps, rows)))
    assert list(read_records(None, None, path)) == RECORDS


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_messages_that_were_saved_as_text(spell):
    answer = "```sql\nSELECT 'a',\n\"b\"\n```"
    saved = spell([{"role": "user", "content": "?"}, {"role": "assistant", "content": answer}])
    with Path("a.csv").open("w", newline="") as file:
        rows = [[cell, "SELECT 1", "shop"] for cell in (saved, saved[:-1])]
        csv.writer(file).writerows([["completion", "gold", "db_id"], *rows])
    records = read_records(None, None, Path("a.csv"))
    assert [record.prediction for record in records] == [answer, saved[:-1]]


def test_a_table_may_hold_messages_but_needs_its_gold():
    row = {"completion": [{"role": "assistant", "content": "SELECT 1"}], "db": "a", "gold": "x"}
    Path("r.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(row | {'gold': None})}")
    records = read_records(None, None, Path("r.jsonl"))
    assert next(records) == ("SELECT 1", "a", "x")
    with pytest.raises(InputError, match=r"line 2.*gold is empty"):
        next(records)


TRUTH = {"gold": "SELECT 2", "db_id": "shop"}
USUAL_ROWS = {
    "verl's dump": {"input": "?", "output": "SELECT 1", "gts": TRUTH, "score": 0.0},
    "verl's dump with an id": {"output": "SELECT 1", "gts": "SELECT 2", "db_id": "shop"},
    "verl's data": {
        "responses": ["SELECT 1"],
        "reward_model": {"style": "rule", "ground_truth": "SELECT 2"},
        "extra_info": {"db_id": "shop", "index": 0},
    },
    "Spider's rows": {"pred": "SELECT 1", "query": "SELECT 2", "sql": {"a": 1}, "db_id": "shop"},
    "a label beside the gold": {
        "predict": "SELECT 1",
        "label": "x",
        "SQL": "SELECT 2",
        "db": "shop",
    },
}


@pytest.mark.parametrize("name", USUAL_ROWS)
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_files_as_trainers_write_them(name, suffix):
    path, row = Path(f"rows.{suffix}"), USUAL_ROWS[name]
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)
    else:
        path.write_text(json.dumps(row))
    assert list(read_records(None, None, path)) == [("SELECT 1", "shop", "SELECT 2")]


def test_a_mapping_that_pandas_saved_as_text():
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Output", "gts"], ["SELECT 1", repr(TRUTH)]])
    assert list(read_records(None, None, Path("a.csv"))) == [("SELECT 1", "shop", "SELECT 2")]


def test_named_columns():
    row = {"output": "SELECT 0", "response": "SELECT 1", "key": {"a": "SELECT 2"}, "Where": "shop"}
    path = Path("r.jsonl")
    path.write_text(json.dumps(row))
    records = read_records(None, None, path, ColumnNames("response", "key.a", "where"))
    assert list(records) == [("SELECT 1", "shop", "SELECT 2")]
    with pytest.raises(InputError, match=r"could each be the pred column.*--pred-column"):
        read_records(None, None, path)
    with pytest.raises(InputError, match=r"no column key\.b.*key\.a"):
        read_records(None, None, path, ColumnNames("response", "key.b", "where"))


def test_a_json_answer_never_passes_for_the_gold():
    Path("r.jsonl").write_text(json.dumps({"pred": '{"sql": "SELECT 1"}', "db_id": "shop"}))
    with pytest.raises(InputError, match=r"no column gold.*--gold-column"):
        read_records(None, None, Path("r.jsonl"))


def damaged(text):
    spots = st.integers(0, len(text))
    return st.builds(lambda a, b, new: text[:a] + new + text[b:], spots, spots, st.text(max_size=4))


@given(
    st.just(GOLD) | damaged(GOLD),
    damaged("a\nb\nc\n") | damaged(bird(("0", "x", "a"), ("1", "y", "b"), ("2", "z", "a"))),
)
def test_damaged_files_give_whole_records_or_a_clear_error(gold, predictions):
    try:
        records = read(gold, predictions)
    except InputError as error:
        message = str(error)
    else:
        assert all(record.db_id for record in records)
        return
    assert message.startswith(("gold.txt", "predict.txt"))
