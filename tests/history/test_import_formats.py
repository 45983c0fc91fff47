import json
import os
from pathlib import Path

import pytest

from nightbench.benchmarks.results import read_new_results, stamp
from nightbench.errors import InputError
from nightbench.history.importers import Importer, Results, read_results, recognition
from nightbench.history.importers.recognition import read_file
from nightbench.workloads import Workload
from tests.history.nights import command
from tests.history.result_files import DOCUMENTS, FILES, TEXTS, action_entry, written

LOWER, HIGHER, UNKNOWN = True, False, None
EXPECTED = {
    "go": (
        [
            ("BenchmarkSort", "wall_time", 3e-9, "s", LOWER),
            ("BenchmarkSort", "throughput", 5e6, "B/s", HIGHER),
            ("BenchmarkSort", "allocated_bytes", 16, "B", LOWER),
            ("BenchmarkChatty", "wall_time", 7e-9, "s", LOWER),
            ("BenchmarkChatty", "hits/op", 0.5, "hits", UNKNOWN),
        ],
        {"size": "10", "procs": 4, "pkg": "x/ring"},
        ["BenchmarkBroken", "x/other"],
    ),
    "go json": ([("BenchmarkA", "wall_time", 3e-9, "s", LOWER)], {"procs": 2}, []),
    "cargo": (
        [
            ("copy", "wall_time", 1200.5e-9, "s", LOWER),
            ("copy", "throughput", 30e6, "B/s", HIGHER),
            ("copy #2", "wall_time", 10e-9, "s", LOWER),
        ],
        {},
        ["broken"],
    ),
    "criterion": (
        [
            ("fib 20", "wall_time", 2e-6, "s", LOWER),
            ("a/name/that/is/very/long", "wall_time", 1e-3, "s", LOWER),
            ("a/name/that/is/very/long", "throughput", 2e6, "elem/s", HIGHER),
        ],
        {},
        ["crash"],
    ),
    "jmh": (
        [
            ("a.B.run", "throughput", 4000, "op/s", HIGHER),
            ("a.B.run", "wall_time", 4e-6, "s", LOWER),
            ("a.B.run", "gc.alloc.rate.norm", 16, "B", LOWER),
        ],
        {"size": "10", "mode": "thrpt", "threads": 2},
        [],
    ),
    "hyperfine 2": ([("nap", "wall_time", 2, "s", LOWER)], {"n": "1"}, ["false"]),
    "data.js": (
        [
            ("cached", "value", 2048, "B", HIGHER),
            ("parse", "throughput", 50, "iter/s", HIGHER),
            ("Fib", "wall_time", 3e-7, "s", LOWER),
        ],
        {"suite": "Web"},
        [],
    ),
    "vllm": (
        [
            ("vllm", "request_throughput", 1.5, "requests/s", HIGHER),
            ("vllm", "median_ttft", 0.02, "s", LOWER),
            ("vllm", "error_rate", 0.25, "", LOWER),
        ],
        {"backend": "vllm", "model_id": "tiny", "tp": "2", "num_prompts": 4, "request_rate": "inf"},
        [],
    ),
    "guidellm": (
        [
            ("guidellm", "error_rate", 0.25, "", LOWER),
            *[
                ("guidellm", f"{statistic}_{name}", value, "s", LOWER)
                for name, value in [("request_latency", 0.5), ("ttft", 0.02)]
                for statistic in ("mean", "median", "p99")
            ],
            ("guidellm", "requests_per_second", 7, "requests/s", HIGHER),
        ],
        {"model": "tiny", "strategy": "constant", "sweep_step": 0},
        ["guidellm"],
    ),
    "locust": (
        [
            ("GET /a", "error_rate", 0.25, "", LOWER),
            ("GET /a", "requests_per_second", 2, "requests/s", HIGHER),
            ("GET /a", "mean_response_time", 0.025, "s", LOWER),
            ("GET /a", "median_response_time", 0.01, "s", LOWER),
            ("GET /a", "p95_response_time", 0.07, "s", LOWER),
            ("GET /a", "p99_response_time", 0.07, "s", LOWER),
        ],
        {},
        ["PUT /a"],
    ),
    "locust table": (
        [
            ("GET /a", "error_rate", 0.25, "", LOWER),
            ("GET /a", "requests_per_second", 2, "requests/s", HIGHER),
            ("GET /a", "median_response_time", 0.01, "s", LOWER),
            ("GET /a", "p95_response_time", 0.07, "s", LOWER),
        ],
        {},
        ["Aggregated"],
    ),
    "asv 1": (
        [
            ("b.time_plain", "wall_time", 0.5, "s", LOWER),
            ("b.time_grid", "wall_time", 1, "s", LOWER),
        ],
        {"asv_env": "py2.7-numpy1.8"},
        ["b.mem_broken", "b.time_grid"],
    ),
    "asv 2": (
        [("b.C.peakmem_x", "peak_memory", value, "B", LOWER) for value in (7, 8)],
        {"param1": "a", "asv_env": "py3"},
        ["b.time_y"],
    ),
    "codspeed": (
        [
            ("tests/test_x.py::test_a[a/b]", "wall_time", 2e-6, "s", LOWER),
            ("test_y.py::test_a[a/b]", "wall_time", 2e-6, "s", LOWER),
        ],
        {},
        [],
    ),
    "bencher 0": (
        [
            ("results", "latency", 88e-9, "s", LOWER),
            ("results", "throughput", 5, "op/s", HIGHER),
            ("binary", "file_size", 42, "B", LOWER),
            ("binary", "build_time", 7, "s", LOWER),
            ("binary", "gas", 3, "", UNKNOWN),
        ],
        {},
        [],
    ),
    "bencher 1": (
        [("results", "latency", 42e-9, "s", LOWER), ("results", "p99_latency", 97e-9, "s", LOWER)],
        {"size": 16},
        [],
    ),
    "flat": (
        [("eval", "accuracy", 0.9, "", HIGHER), ("eval", "widgets", 3, "", UNKNOWN)],
        {},
        ["eval"],
    ),
}


def measurements(path):
    return [
        measurement
        for run in read_file(path, "required")
        for measurement in run.pooled_measurements()
    ]


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_units_directions_parameters_and_failures(name, encoding):
    values, parameters, failures = EXPECTED[name]
    path = written("")
    path.write_text(FILES[name], encoding, newline="\r\n")
    found = measurements(path)
    assert [
        (
            measurement.benchmark,
            measurement.metric,
            float(f"{measurement.value:.9g}"),
            measurement.unit,
            measurement.lower_is_better,
        )
        for measurement in found
    ] == values
    assert found[0].parameters == parameters
    runs = read_file(path, "required")
    assert [failure.benchmark for run in runs for failure in run.failures] == failures
    assert "Once upon" not in repr(runs)


def test_the_public_samples_give_what_they_state(real_data):
    stated = {
        "go.txt": ("BenchmarkFib22", "wall_time", 31915e-9, 10),
        "go-two-packages.txt": ("BenchmarkUnmarshalitem", "throughput", 229.35e6, 16),
        "cargo-bench.txt": ("bench_fib_20", "wall_time", 18149e-9, 2),
        "criterion.txt": ("Adapter::Magic (Rust)", "wall_time", 14.726e-6, 4),
        "criterion-bencher-format.txt": ("For loop (Execution)", "wall_time", 12314e-9, 4),
        "google-benchmark.json": ("sum_n/64", "items_per_second", 50474266.92719287, 11),
    }
    for name, (benchmark, metric, value, count) in stated.items():
        found = measurements(real_data / "benchmark-formats" / name)
        values = {
            (measurement.benchmark, measurement.metric): measurement.value for measurement in found
        }
        assert (values[benchmark, metric], len(found)) == (pytest.approx(value, abs=0), count)
    assert measurements(real_data / "benchmark-formats/jmh.json")[0].value == 3.3762388731228185e9
    latency = measurements(real_data / "benchmark-formats/guidellm.json")[1]
    assert (latency.value, latency.parameters["rate"]) == (0.01978909969329834, 2.0)


def test_a_file_of_many_commits_keeps_their_dates_and_a_command_gives_its_last():
    path = written(FILES["data.js"])
    assert [
        (run.commit, run.time.day, run.commit_time.hour) for run in read_file(path, "required")
    ] == [
        ("c1", 2, 23),
        ("c2", 3, 23),
        ("c3", 4, 23),
    ]
    assert [measurement.benchmark for measurement in read_results(path).measurements] == ["Fib"]


def test_an_asv_folder_has_machines_names_of_parameters_and_versions_of_benchmarks():
    about = {"param_names": ["shape"], "version": "f00"}
    written({"version": 2, "b.C.peakmem_x": about}, "results/benchmarks.json")
    for machine, version in [("lab", "f00"), ("old", "ba5")]:
        written({"machine": machine}, f"results/{machine}/machine.json")
        text = FILES["asv 2"].replace("lab", machine).replace("f00", version)
        written(text, f"results/{machine}/abc.json")
    found = {run.testbed: run.measurements[1].parameters for run in read_file(Path(), "required")}
    assert found == {
        "lab": {"shape": "(1, 2)", "asv_env": "py3"},
        "old": {"shape": "(1, 2)", "asv_env": "py3", "asv_version": "ba5"},
    }


def run_criterion(name):
    written({"full_id": name}, f"criterion/{name}/new/benchmark.json")
    estimates = {"mean": {"point_estimate": 9}, "slope": {"point_estimate": 8}}
    return written(estimates, f"criterion/{name}/new/estimates.json")


def test_criterions_folder_is_dated_by_its_results():
    os.utime(run_criterion("fib"), (0, 1735689600))
    command("import", "criterion")
    assert command("runs", "--json")[0]["time"].startswith("2025-01-01")


def test_what_an_earlier_run_left_in_criterions_folder_is_no_new_result():
    run_criterion("removed")
    before = stamp(Path("criterion"))
    while run_criterion("kept").stat().st_ctime_ns <= before[1]:
        pass  # Until the file system's clock has ticked.
    found = read_new_results(Path("criterion"), before, "rust", {})
    assert [measurement.benchmark for measurement in found.measurements] == ["rust.kept"]


def test_criterions_folder():
    run_criterion("fib/20")
    (found,) = measurements(Path("criterion"))
    assert (found.benchmark, found.value) == ("fib/20", 8e-9)
    with pytest.raises(InputError, match=r"this folder is of no known format.*name the files"):
        measurements(Path("criterion/fib/20"))


def test_a_server_that_answered_nothing_is_not_fast():
    outcome = read_results(written(DOCUMENTS["vllm"] | {"completed": 0}))
    assert outcome.measurements == []
    assert outcome.failures[0].message.startswith("no request succeeded with backend=vllm")


def test_a_load_that_failed_stays_a_failure_and_leaves_other_loads_alone():
    for day, (rate, completed) in enumerate([(1, 3), (9, 0), (5, 3)], 1):
        load = {"date": f"2025010{day}-000000", "request_rate": rate, "completed": completed}
        command("import", written(DOCUMENTS["vllm"] | load))
    (failure,) = command("check", "--json", expect=1)["failures"]
    assert "request_rate=9" in failure["message"]
    assert not any(row["failing"] for row in command("list", "--json"))


def test_a_failure_in_one_asv_environment_leaves_the_other_alone():
    for day, (environment, value) in enumerate([("a", 1), ("b", 1), ("b", None)]):
        run = {"date": 1735689600 + 86400 * day, "env_name": environment}
        command("import", written(DOCUMENTS["asv 1"] | run | {"results": {"b.time_x": value}}))
    failing = {row["parameters"]["asv_env"]: row["failing"] for row in command("list", "--json")}
    assert failing == {"a": False, "b": True}


GO_WITH_TROUBLES = """goos: linux
.BenchmarkDots-2   \t...   26455\t  512.6 ns/op
BenchmarkDots-2   \tready1000000000\t  0.5 ns/op
--- FAIL: BenchmarkSum/n=1
BenchmarkSum/n=2-2 \t 100\t 2 ns/op
--- FAIL: BenchmarkSum
BenchmarkPanic-2 \t 0\t NaN ns/op\t 0 B/op
"""


@pytest.mark.parametrize("as_events", [False, True])
def test_go_loses_nothing_to_prints_panics_and_packages_that_do_not_build(as_events):
    events = [
        {"ImportPath": "x/c.test", "Action": "build-fail"},
        {"Action": "output", "Package": "x/a", "Output": GO_WITH_TROUBLES},
    ]
    path = written("\n".join(map(json.dumps, events)) if as_events else GO_WITH_TROUBLES)
    assert [(measurement.benchmark, measurement.samples) for measurement in measurements(path)] == [
        ("BenchmarkDots", [512.6e-9, 0.5e-9]),
        ("BenchmarkSum", [2e-9]),
    ]
    command("import", path)
    assert {failure["message"] for failure in command("check", "--json", expect=1)["failures"]} == {
        "--- FAIL: BenchmarkSum/n=1",
        "BenchmarkPanic-2 ended before its first iteration",
    }


def test_data_js_gives_the_time_of_a_go_benchmark_once():
    benches = [("A", 3, "ns/op\t 8 B/op"), ("A - ns/op", 3, "ns/op"), ("A - B/op", 8, "B/op")]
    path = written({"lastUpdate": 1, "entries": {"Go": [action_entry("c1", 1, "go", *benches)]}})
    assert [measurement.benchmark for measurement in measurements(path)] == ["A", "A - B/op"]


@pytest.mark.parametrize(
    "content",
    [
        {"results": [{"command": "a", "mean": value} for value in (9, 1)]},
        {
            "machine_info": {},
            "benchmarks": [{"fullname": "a", "stats": {"median": value}} for value in (9, 1)],
        },
        {
            "version": "1.0",
            "metadata": {"name": "a"},
            "benchmarks": [{"runs": [{"values": [value]}] * 2} for value in (9, 1)],
        },
        {
            "context": {},
            "benchmarks": [
                {"name": "a", "family_index": value, "time_unit": "s"}
                | {"real_time": value, "cpu_time": 0}
                for value in (9, 9, 1)
            ],
        },
    ],
)
def test_two_results_of_one_name_are_two_series(content):
    found = [
        measurement
        for measurement in measurements(written(content))
        if measurement.metric == "wall_time"
    ]
    assert [(measurement.benchmark, measurement.value) for measurement in found] == [
        ("a", 9),
        ("a #2", 1),
    ]


@pytest.mark.parametrize(
    ("date", "message"),
    [("03/07/26 02:00:00", "2026-07-03 .day first. or 2026-03-07"), ("soon", "not a date")],
)
def test_an_unclear_date_is_not_replaced_by_the_files(date, message):
    for content in [DOCUMENTS["google"] | {"context": {"date": date}}, {"date": date, "loss": 1}]:
        path = written(content)
        with pytest.raises(InputError, match=message):
            command("import", path)
        assert read_results(path).measurements
        command("import", path, "--time", "2026-03-07")
    assert {run["time"][:10] for run in command("runs", "--json")} == {"2026-03-07"}


def test_numbers_saved_as_text_are_no_settings():
    as_text = {"median_ttft_ms": "20", "completed": "3", "std_ttft_ms": "1"}
    expected = measurements(written(DOCUMENTS["vllm"]))
    assert measurements(written(DOCUMENTS["vllm"] | as_text)) == expected


def test_control_characters_make_no_log_a_trial_file():
    assert len(measurements(written(f"Compiling\b\b\n{TEXTS['cargo']}", "log"))) == 3
    Path("picture").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff")
    with pytest.raises(InputError, match="no known format"):
        measurements(Path("picture"))


def test_the_repeats_of_a_sweep_are_samples_of_one_series():
    rows = "worker_cores,input_row_count,success,duration,repeat\n2,9,True,1,1\n2,9,True,3,2\n"
    assert [measurement.samples for measurement in measurements(written(rows, "sweep.csv"))] == [
        [1, 3]
    ]


def test_nan_is_named_as_the_cause():
    with pytest.raises(InputError, match=r"results\.0\.mean: hyperfine wrote inf"):
        read_results(written({"results": [{"command": "a", "mean": float("inf")}]}))


def test_the_lines_of_a_training_log_are_not_pooled():
    with pytest.raises(InputError, match="no known format"):
        read_results(written('{"loss": 9}\n{"loss": 1}\n'))


def _read_laps(file):
    results = Results("laps")
    results.add("lap", "wall_time", "s", file.document["laps"])
    return [results]


LAP_IMPORTERS = [Importer("laps", lambda file: file.has("laps"), _read_laps)]


def test_an_outside_workload_adds_a_format(monkeypatch):
    workload = Workload("racing", "Laps.", importers=f"{__name__}:LAP_IMPORTERS")
    monkeypatch.setattr(recognition, "known_workloads", lambda: {"racing": workload})
    assert read_results(written({"laps": [1, 2, 9]})).measurements[0].value == 2
    with pytest.raises(InputError, match=r"These are read: .*Locust, laps"):
        read_results(written({"rounds": [1]}))


def test_codspeeds_file_is_dated_by_its_name_and_needs_the_walltime_mode():
    command("import", written(DOCUMENTS["codspeed"], "results_1735689600000.json"))
    assert command("runs", "--json")[0]["time"].startswith("2025-01-01")
    with pytest.raises(InputError, match="--codspeed-mode walltime"):
        read_results(written({"creator": {}, "instrument": {"type": "analysis"}}))
