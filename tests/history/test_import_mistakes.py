"""Files that were once read wrongly, without a message."""

import logging
from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.history.importers import read_results
from tests.history.nights import command, review
from tests.history.result_files import DOCUMENTS, written


def values(content):
    found = read_results(written(content)).measurements
    return {(item.benchmark, item.metric): item.value for item in found}


def go_output(*names):
    return "".join(f"Benchmark{name} \t9\t130.0 ns/op\n" for name in names)


@pytest.mark.parametrize(
    ("printed", "read"),
    [
        ("A/n-64 A/n-64-2 A/n-2 A/n-2-2", "A/n-64:1 A/n-64:2 A/n-2:1 A/n-2:2"),
        ("A/n-64 A/n-512 B", "A/n-64:1 A/n-512:1 B:1"),
        ("A/utf A/utf-8 B", "A/utf:1 A/utf-8:1 B:1"),
        ("A/n-64 B/m-3", "A/n-64:1 B/m-3:1"),
        ("A/n-64 A/n-4096", "A/n-64:1 A/n-4096:1"),
        ("A/n-64-8 A/n-512-8", "A/n-64:8 A/n-512:8"),
        ("A/x A/x-2 A/y A/y-2", "A/x:1 A/x:2 A/y:1 A/y:2"),
        ("A/x-4 A/x-8 B-4 B-8", "A/x:4 A/x:8 B:4 B:8"),
        ("A/n-64-4 A/n-64-8", "A/n-64:4 A/n-64:8"),
    ],
)
def test_the_other_names_tell_whether_a_go_name_ends_in_a_number_of_cores(printed, read):
    found = read_results(written(go_output(*printed.split()))).measurements
    names = [f"{item.benchmark}:{item.parameters.get('procs', 1)}" for item in found]
    assert names == [f"Benchmark{name}" for name in read.split()]


def test_go_names_that_could_be_either_need_a_line_that_says():
    output = go_output("A/n-4", "A/n-8")
    with pytest.raises(InputError, match=r"`procs: 4,8` if .* else `procs: 1`"):
        values(output)
    assert [name for name, _ in values(f"procs: 1\n{output}")] == [
        "BenchmarkA/n-4",
        "BenchmarkA/n-8",
    ]
    assert [name for name, _ in values(f"procs: 4,8\n{output}")] == ["BenchmarkA/n"]


@pytest.mark.parametrize("name", ["A/größe-4", "A-4"])
@pytest.mark.parametrize("lines", [1, 50])
@pytest.mark.parametrize(
    "encodings", [("utf-8", "utf-16"), ("utf-8", "utf-16-le"), ("utf-16", "utf-8")]
)
def test_no_results_are_lost_in_a_part_with_another_encoding(name, lines, encodings):
    first, second = (go_output(name).encode(encoding) for encoding in encodings)
    Path("go.txt").write_bytes(first * lines + second)
    with pytest.raises(InputError, match=r"go\.txt"):
        read_results(Path("go.txt"))


def test_a_quoted_number_is_a_metric_unless_it_describes_the_run():
    labels = {"torch_version": "2.1", "python": "3.11", "run_id": "81", "commit": "1234567"}
    content = {"accuracy": "0.94", "loss": "0,25", "rows": 3} | labels
    assert values(content) == {("", "accuracy"): 0.94, ("", "loss"): 0.25, ("", "rows"): 3}
    with pytest.raises(InputError, match="rows: '1,234' is ambiguous"):
        values({"rows": "1,234"})


@pytest.mark.parametrize("absent", [None, "", "N/A", "94%", "failed", "NaN"])
@pytest.mark.parametrize("metric", ["accuracy", "widgets"])
def test_a_series_that_gets_no_number_has_failed(metric, absent):
    for day, value in enumerate([0.9, absent], 1):
        content = {"name": "a", "time": f"2026-03-0{day}", metric: value, "n": 1, "error": None}
        command("import", written(content))
    failing = {row["metric"]: row["failing"] for row in command("list", "--json")}
    assert failing == {metric: True, "n": False}


def test_a_null_that_may_be_no_metric_gets_a_warning(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("nightbench"), "propagate", True)
    outcome = read_results(written({"loss": None, "widgets": None, "error": None, "note": "x"}))
    assert [failure.message for failure in outcome.failures] == ["loss has no value"]
    assert ["widgets has no value" in message for message in caplog.messages] == [True]


def google_run(counter):
    row = {"name": "a", "real_time": 1, "cpu_time": 1, "hits": counter}
    return {"context": {}, "benchmarks": [row]}


def jmh_run(score):
    secondary = {"hits": {"score": score, "scoreUnit": "B/op"}}
    return [DOCUMENTS["jmh"][1] | {"secondaryMetrics": secondary}]


@pytest.mark.parametrize(
    ("make", "absent"),
    [
        (google_run, float("nan")),
        (google_run, None),
        (jmh_run, "NaN"),
        (lambda value: DOCUMENTS["vllm"] | {"date": "", "p99_itl_ms": value}, None),
        (lambda value: {"a": {"latency": {"value": 1}, "hits": {"value": value}}}, None),
    ],
)
def test_every_format_reports_a_metric_that_lost_its_value(make, absent):
    command("import", written(make("3")), "--time", "2026-03-01")
    command("import", written(make(absent)), "--time", "2026-03-02")
    (failing,) = [row["metric"] for row in command("list", "--json") if row["failing"]]
    assert failing in ("hits", "p99_itl")


def vllm_parameters(content):
    return set(read_results(written(content)).measurements[0].parameters)


def test_vllms_metadata_is_kept_unless_it_names_the_run():
    settings = dict.fromkeys(["shared_prefix_len", "runtime", "timeout", "think_time"], "512")
    settings |= {"build_type": "debug", "total_gpus": "8", "dry_run": "no", "dataset_version": "2"}
    of_the_run = dict.fromkeys(["run_id", "buildNumber", "job", "ci_run", "version"], "81")
    of_the_run |= {"git_sha": "abcdef1", "start_time": "02:00", "commit_date": "2025-01-01"}
    usual = vllm_parameters(DOCUMENTS["vllm"])
    assert vllm_parameters(DOCUMENTS["vllm"] | settings | of_the_run) == usual | {*settings}
    swept = {"spec_decode_num_drafts": 7, "run_number": 0, "max_num_seqs": 32}
    assert vllm_parameters(DOCUMENTS["vllm"] | swept) == usual | {"max_num_seqs"}


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("name,value\na,1\nb,2\nTotal,3\n", "a b"),
        ("name,value\nTOTAL,3\na,1\nb,2\nAverage,1.5\n", "a b"),
        ("name,value\na,1\nb,2\nTotal,\n", "a b"),
        ("name,value,time\na,1,2026-03-01\nb,2,2026-03-01\nTotal,3,2026-03-01\n", "a b"),
        ("name,value,time\na,1,2026-03-01\nGrand total,1,\n", "a"),
        ("time,name,value\n2026-03-01,a,1\nTotal,,1\n", "a"),
        ("name,value\na,1\nb,2\ntotal,9\n", "a b total"),
        ("name,value\na,1\nb,2\nsum,3\n", "a b sum"),
    ],
)
def test_a_row_that_sums_up_a_table_is_no_benchmark(home, table, names):
    command("import", written(table, "t.csv"), "--time", "2026-03-01")
    assert sorted(found.series.name for found in review(home).assessments) == names.split()
    assert command("check", "--json")["failures"] == []
