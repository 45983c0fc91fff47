import gzip
import json
import math
from datetime import UTC, datetime
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.formats.tables import read_table, write_csv

COLUMNS = {"name": ["benchmark", "test"], "value": ["result"], "time": ["date"]}
CLEAN = "name,value,time\ncafé,1.5,2026-03-31T02:00:00Z\nsort,1234.25,2026-04-01T02:00:00Z\n"
EXPECTED = [
    ("café", 1.5, datetime(2026, 3, 31, 2, tzinfo=UTC)),
    ("sort", 1234.25, datetime(2026, 4, 1, 2, tzinfo=UTC)),
]
RECORDS = [{"name": n, "value": v, "time": t.isoformat()} for n, v, t in EXPECTED]


def rows(content):
    path = Path("table.csv")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_table(path, COLUMNS, ["name", "value"]))


def read(content):
    return [(row.text("name"), row.number("value"), row.time("time")) for row in rows(content)]


def parquet_bytes():
    sink = pyarrow.BufferOutputStream()
    records = [{"Name": n, "other": [1], "value": v, "time": t} for n, v, t in EXPECTED]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), sink)
    return sink.getvalue().to_pybytes()


UNTIDY = {
    "clean": CLEAN,
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "headings": CLEAN.replace("name,value,time", " Bench Mark,RESULT ,Date"),
    "title": 'Results, "March\nname\n\n,,\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n") + "# the end\n",
    "trailing commas": CLEAN.replace("Z\n", "Z,,\n"),
    "joined files": CLEAN.replace("sort", "\ufeffname,value,time\nsort"),
    "day first": "name,value,time\ncafé,1.5,31/03/2026 02:00\nsort,1234.25,01/04/2026 02:00\n",
    "month first": "name,value,time\ncafé,1.5,3/31/26 2:00 AM\nsort,1234.25,4/1/26 2:00 AM\n",
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "parquet": parquet_bytes(),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_an_untidy_table_reads_like_a_clean_one(kind):
    assert read(UNTIDY[kind]) == EXPECTED


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-04-01 02:00",
        "2026/04/01 02:00:00",
        "2026-04-01T04:00:00+02:00",
        "2026-04-01 04:00:00 UTC+2",
        "01.04.2026 02:00",
        "1 Apr 2026 2:00",
        "April 1, 2026 2:00 AM",
        "Wed, 01 Apr 2026 02:00:00 GMT",
        "Wed Apr 1 04:00:00 2026 +0200",
        "20260401020000",
        "1775008800",
        "1775008800000",
        "46113.0833333333",
    ],
)
def test_spellings_of_one_time(spelling):
    assert read(f'name,value,time\na,1,"{spelling}"')[0][2] == EXPECTED[1][2]


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ("name,value\na,1.234", [1.234]),
        ("name;value\na;1,234", [1.234]),
        ("name;value\na;1.234\nb;0.5", [1.234, 0.5]),
        ("name;value\na;1.234\nb;0,5", [1234, 0.5]),
        ('name,value\na,"1,234"\nb,"1,000,000"', [1234, 1e6]),
        ("name;value\na;1 234,5\nb;\u22122,5E-3", [1234.5, -0.0025]),
        ("name,value\na,inf", [math.inf]),
    ],
)
def test_the_rest_of_the_file_settles_a_number(table, values):
    assert [row.number("value") for row in rows(table)] == values


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name;value;time\na;1.234;2026-01-01", "line 2: value '1.234' is ambiguous"),
        ('name,value,time\na,"1,234",2026-01-01', "line 2: value '1,234' is ambiguous"),
        ("name,value,time\na,1,01/02/2026", "line 2: time '01/02/2026' is ambiguous"),
        ("name,value,time\na,1,March 2026", "is not a date"),
        ("name,value,time\na,1,2026-03-01 02:00 IST", "is not a date"),
        ("name,value,time\na,1,17", "is not a date"),
        ("name,value,time\n\na,fast,2026-01-01", "line 3: value 'fast' is not a number"),
        ("name,value,time\na,,2026-01-01", "line 2: value is empty"),
        ("name,value,time\na,1,5,2026-01-01", "line 2: the row has 4 cells"),
        ("name,value,time\na", "line 2: the row has 1 cell,"),
        ('name,value,time\n"a,1,2026-01-01\nb,2,2026-01-01', "line 2: this is not valid CSV"),
        ("name,speed\na,1", "no column value among 'name', 'speed'"),
        ("test,benchmark,value\na,b,1", "'test' and 'benchmark' could each be"),
        ("\n \n", "the file is empty"),
        (b"PK\x03\x04\x00\x00", "Save it as CSV"),
        ('{"name": "a", "value": 1}\n{"name": "b"}', "line 2, record 2: there is no column value"),
        ('[{"name": "a", "value": 1}', "closing bracket is missing"),
        ('{"name":' + "[" * 100_000, "nested too deeply"),
        (parquet_bytes()[:-20], "Parquet data is damaged"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_doubtful_table_is_refused_with_its_place(table, message):
    with pytest.raises(InputError, match=rf"^table\.csv.*{message}"):
        read(table)


def test_json_records_may_cross_the_blocks_that_are_read():
    records = [{"name": "é" * (index * 997 % 9001), "value": None} for index in range(200)]
    assert [dict(row.cells) for row in rows(json.dumps(records))] == records


def test_other_columns_are_kept_on_request():
    Path("table.csv").write_text("name,Host ,value\na,n1,2\n")
    (row,) = read_table(Path("table.csv"), COLUMNS, ["name"], keep_other_columns=True)
    assert (row.others, row.integer("value")) == ({"Host": "n1"}, 2)


@given(st.text("=+-@'\" \t\r\n,;#a", max_size=8))
def test_written_text_is_no_formula_and_reads_back(text):
    write_csv(Path("out.csv"), ["name", "value"], [[text, -1.5]])
    first_cell = Path("out.csv").read_bytes().decode().partition("\r\n")[2].removeprefix('"')
    assert first_cell[0] not in "=+-@\t\r"
    (row,) = read_table(Path("out.csv"), COLUMNS, ["name", "value"])
    assert (row.raw("name"), row.number("value")) == (text, -1.5)


@given(st.sampled_from(list(UNTIDY)), st.data())
def test_a_damaged_table_is_read_or_refused_by_name(kind, data):
    content = UNTIDY[kind].encode() if isinstance(UNTIDY[kind], str) else UNTIDY[kind]
    start = data.draw(st.integers(0, len(content)))
    damaged = content[:start] + data.draw(st.binary(max_size=4)) + content[start + 2 :]
    try:
        result = f"{len(read(damaged))} rows"
    except InputError as error:
        result = str(error)
    assert result.startswith(("table.csv", "0 rows", "1 rows", "2 rows"))
