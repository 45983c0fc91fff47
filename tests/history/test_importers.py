import gzip
import json
import statistics
from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.history.importers import plain_files, read_results
from tests.history.nights import command, contents, only_series, review
from tests.history.result_files import DOCUMENTS


def read(path):
    outcome = read_results(path)
    values = [
        (measurement.benchmark, measurement.value, measurement.unit)
        for measurement in outcome.measurements
    ]
    return values, [failure.benchmark for failure in outcome.failures]


@pytest.mark.parametrize(
    ("name", "values", "failures"),
    [
        ("pytest-benchmark", [("raw", 2, "s"), ("saved", 3, "s")], []),
        ("google", [("a", 1e-3, "s"), ("a", 5e-4, "s"), ("b", 2, "s"), ("b", 1, "s")], ["c"]),
        ("hyperfine", [("ok", 2, "s")], ["flaky"]),
        ("pyperf", [("shared", 2, "B")], ["calibrated"]),
        ("failed smoke", [], ["graphs"]),
    ],
)
@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_each_tools_traps(name, values, failures, encode):
    Path("file").write_bytes(encode(json.dumps(DOCUMENTS[name], indent=1)))
    assert read(Path("file")) == (values, failures)


@pytest.mark.parametrize(
    ("name", "values"), [("smoke", [0.002, 0.002, 0.002, 50]), ("reward", [2, 1, 4, 3])]
)
def test_our_own_reports(name, values):
    Path("file").write_text(json.dumps(DOCUMENTS[name]))
    assert [value for _, value, _ in read(Path("file"))[0]] == values


def test_a_sweep_table_has_its_time_and_its_failures(home):
    Path("results-20250301-020000.csv").write_text(
        "worker_cores,input_row_count,input_path,output_path,success,duration\n"
        "2,1000,in,out,True,12.5\n4,1000,in,out,False,-1\n"
    )
    (added,) = command("import", "results-20250301-020000.csv", "--json")
    assert (added["measurements"], added["failures"], only_series(home).latest) == (1, 1, 12.5)
    assert command("runs", "--json")[0]["time"] == "2025-03-01T02:00:00Z"


def test_the_real_files_give_the_right_values_once(home, real_data):
    folder = real_data / "benchmark-formats"
    for name in ("pytest-benchmark.json", "pytest-benchmark-saved.json"):
        benchmarks = json.loads((folder / name).read_text())["benchmarks"]
        expected = [
            (benchmark["fullname"], benchmark["stats"]["median"], "s") for benchmark in benchmarks
        ]
        assert read(folder / name) == (expected, [])
    (pooled,) = json.loads((folder / "pyperf-single.json").read_text())["benchmarks"]
    median = statistics.median(value for run in pooled["runs"] for value in run.get("values", []))
    assert read(folder / "pyperf-single.json") == ([("timeit", median, "s")], [])
    assert read(folder / "hyperfine-failed-command.json") == ([], ["false"])
    assert read(folder / "google-benchmark.json")[1] == ["errored"]

    files = [*folder.glob("*p*.json"), folder / "google-benchmark.json"]
    files += [real_data / "trials/k_sparse_4_16_100.pb"]
    command("import", *files, real_data / "cells/published-scaling.csv")
    latest = {(row["name"], row["metric"]): row["latest"] for row in command("list", "--json")}
    assert latest["sum_n/64", "wall_time"] == pytest.approx(9076.53395645155e-9)
    assert latest["sort_ms", "cpu_time"] == pytest.approx(0.6989733478260868e-3)
    assert latest["sleep 0.03", "wall_time"] == pytest.approx(0.040714341)
    assert latest["join", "wall_time"] == pytest.approx(132.997e-6, rel=1e-4)
    assert latest["trials.throughput", "trials_per_second"] == pytest.approx(0.134, rel=0.01)
    assert len(review(home).assessments) == 16 + 3 + 1 + 16
    assert {failure["name"] for failure in command("check", "--json", expect=1)["failures"]} == {
        "errored",
        "false",
    }
    before = contents(home)
    assert command("import", *files).count("nothing new") == len(files)
    assert contents(home) == before


def test_a_copy_of_a_file_without_a_time_adds_nothing(home):
    for name in ("first.json", "copy.json"):
        Path(name).write_text(json.dumps(DOCUMENTS["hyperfine"]))
        command("import", name)
    assert len(only_series(home).points) == 1


def test_options_outrank_what_a_file_says(home):
    Path("file").write_text(json.dumps(DOCUMENTS["pytest-benchmark"]))
    command("import", "file")
    command("import", "file", "--branch", "main", "--testbed", "lab")
    runs = [
        (run["branch"], run["feeds_baseline"], run["commit"]) for run in command("runs", "--json")
    ]
    # Both have the file's time, so they come in either order.
    assert sorted(runs) == [("main", True, "abc"), ("topic", False, "abc")]


def test_the_time_option_dates_only_what_has_no_time():
    Path("dated.csv").write_text("name,value,time\na,1,2025-01-01\na,2,2025-01-02\n")
    Path("undated.csv").write_text("name,value\na,3\n")
    command("import", "dated.csv", "undated.csv", "--time", "2025-01-03")
    assert [run["time"][8:10] for run in command("runs", "--json")] == ["01", "02", "03"]


def test_a_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(plain_files, "MAX_ROWS", 2)
    Path("t.csv").write_text("name,value,time\n" + "a,1,2025-01-01\n" * 3)
    with pytest.raises(InputError, match=r"line 4.*more than 2 rows"):
        command("import", "t.csv")


def test_a_table_that_grows_adds_only_its_new_rows_in_their_order(home):
    rows = [
        f"sort;{value};2025-01-31;ms;c{n}\n" for n, value in enumerate(["1,5"] * 6 + ["3,0"] * 3)
    ]
    for count in (5, 9):
        Path("t.csv").write_text("Name;Value;Time;Unit;Commit\n" + "".join(rows[:count]))
        command("import", "t.csv")
    assessment = only_series(home)
    assert assessment.points.values.tolist() == [1.5] * 6 + [3.0] * 3
    assert assessment.series.unit == "ms"
    assert "c5..c6" in command("check", expect=1)


def test_a_rate_is_better_when_higher_and_a_missing_value_is_a_failure(home):
    rows = ["a,5,2025-01-01,rows/s", "a,,2025-01-02,rows/s", "a,NaN,2025-01-03,rows/s"]
    Path("t.csv").write_text("\n".join(["name,value,time,unit", *rows]))
    command("import", "t.csv")
    assessment = only_series(home)
    assert not assessment.series.lower_is_better
    assert (assessment.status, len(assessment.failures), len(assessment.points)) == ("failed", 2, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("just some words\n", "no known format.*hyperfine.*Locust.*cells sweep"),
        ("name,time\na,2025-01-01\n", "no column value"),
        ('{"benchmarks": []}', "no known format"),
        ('{"results": [{"command": "a"', "not valid JSON"),
        ('{"results": [{"command": "a", "mean": NaN}]}', r"results\.0\.mean.*hyperfine"),
        ('Running ./bench\n{\n  "results": []\n}', "line 1.*not valid JSON"),
        ("name,value\na,1\n", "no column time"),
        ("name,value,time\na,1,2025-01-01\na,fast,2025-01-02\n", "line 3.*not a number"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_imported(home, content, message):
    Path("good.json").write_text(json.dumps(DOCUMENTS["hyperfine"]))
    Path("bad.txt").write_text(content)
    with pytest.raises(InputError, match=rf"bad\.txt.*{message}"):
        command("import", "good.json", "bad.txt")
    assert contents(home) == []


def test_a_corrected_table_adds_its_changes_and_a_copy_agrees(home, tmp_path):
    for value in range(1, 7):
        Path("t.csv").write_text(f"name,value,time\na,{value},2025-01-01\nb,9,2025-01-01\n")
        (added,) = command("import", "t.csv", "--json")
        assert added["measurements"] == (2 if value == 1 else 1)
    assert "nothing new" in command("import", "t.csv")
    assert [assessment.latest for assessment in review(home).assessments] == [6, 9]
    command("export", "-o", "all.csv")
    command("import", "all.csv", home=tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(home)
