"""A small file of each format that can be imported, with that format's traps."""

import json
from pathlib import Path

LATENCY = {"latency": {"median_ms": 2.0}}
DOCUMENTS = {
    "pytest-benchmark": {
        "machine_info": {"cpu": {"count": 2}},
        "commit_info": {"id": "abc", "branch": "topic"},
        "datetime": "2025-01-01T00:00:00",
        "benchmarks": [
            {"fullname": "raw", "stats": {"median": 2, "data": [1, 2, 9]}},
            {"fullname": "saved", "stats": {"median": 3}},
        ],
    },
    "google": {
        "context": {"date": "2025-01-01T00:00:00+01:00", "num_cpus": 2},
        "benchmarks": [
            {"name": "a", "real_time": 1000, "cpu_time": 500, "time_unit": "us"},
            {"name": "a_mean", "real_time": 7, "cpu_time": 7, "time_unit": "us"},
            {"name": "b_median", "real_time": 2, "cpu_time": 1, "time_unit": "s"},
            {"name": "b_stddev", "real_time": 7, "cpu_time": 7, "time_unit": "s"},
            {"name": "c", "error_occurred": True, "error_message": "no input", "real_time": 0},
            {"name": "d", "run_type": "iteration", "skipped": True, "real_time": 0},
        ],
    },
    "hyperfine": {
        "results": [
            {"command": "ok", "mean": 4, "times": [1, 2, 9], "exit_codes": [0, 0, 0]},
            {"command": "flaky", "mean": 1, "times": [1, 1], "exit_codes": [0, None]},
        ]
    },
    "pyperf": {
        "version": "1.0",
        "metadata": {"unit": "byte", "name": "shared", "date": "2025-01-01 00:00:00.5"},
        "benchmarks": [
            {"runs": [{"warmups": [[1, 7]]}, {"values": [1, 2]}, {"values": [9]}]},
            {"metadata": {"name": "calibrated"}, "runs": [{"warmups": [[1, 7]]}]},
        ],
    },
    "smoke": {
        "status": "passed",
        "started_utc_epoch_s": 1735689600.5,
        "dataset": {"num_graphs": 9},
        **dict.fromkeys(["direct_cross_shard", "direct_random", "repeated_access"], LATENCY),
        "cross_shard_dataloader": {**LATENCY, "graphs_per_s": 50},
    },
    "failed smoke": {"status": "failed", "started_utc_epoch_s": 1735689600, "error": "empty"},
    "reward": {
        "with_cache": {"sequential_s": 2, "parallel_s": 1},
        "without_cache": {"sequential_s": 4, "parallel_s": 3},
    },
}


def distribution(mean):
    return {"successful": {"count": 3, "mean": mean, "median": mean, "percentiles": {"p99": mean}}}


def guidellm_step(rate, successful):
    return {
        "start_time": 1735689600.5,
        "config": {
            "strategy": {"type_": "constant", "rate": rate},
            "profile": {"kind": "sweep"},
            "backend": {"model": "tiny", "api_key": "hidden"},
        },
        "metrics": {
            "request_totals": {"successful": successful, "errored": 1},
            "request_latency": distribution(0.5),
            "time_to_first_token_ms": distribution(20),
            "requests_per_second": distribution(7),
        },
        "requests": {"successful": [{"output": "Once upon a time"}]},
    }


def hyperfine_run(seconds, exit_code=0):
    return {"time_wall_clock": {"value": seconds, "unit": "second"}, "exit_code": exit_code}


def action_entry(commit, day, tool, *benches):
    return {
        "commit": {"id": commit, "timestamp": f"2025-01-0{day}T00:00:00+01:00"},
        "date": 1735689600000 + day * 86400000,
        "tool": tool,
        "benches": [dict(zip(["name", "value", "unit"], each, strict=True)) for each in benches],
    }


DOCUMENTS |= {
    "hyperfine 2": {
        "schema_version": 2,
        "metadata": {"start_time": "2025-01-01T00:00:00Z"},
        "results": [
            {
                "command": "sleep 1",
                "name": "nap",
                "measurements": [hyperfine_run(1), hyperfine_run(2), hyperfine_run(9)],
                "parameters": {"n": {"value": "1"}},
            },
            {"command": "false", "measurements": [hyperfine_run(1, 1)]},
        ],
    },
    "jmh": [
        {
            "benchmark": "a.B.run",
            "mode": mode,
            "threads": 2,
            "params": {"size": "10"},
            "primaryMetric": {"score": 4, "scoreError": "NaN", "scoreUnit": unit},
            "secondaryMetrics": secondary,
        }
        for mode, unit, secondary in [
            ("thrpt", "ops/ms", {"gc.alloc.rate": {"score": 9, "scoreUnit": "MB/sec"}}),
            ("avgt", "us/op", {"·gc.alloc.rate.norm": {"score": 16, "scoreUnit": "B/op"}}),
        ]
    ],
    "vllm": {
        "date": "20250101-020000",
        "backend": "vllm",
        "model_id": "tiny",
        "tp": "2",
        "vllm_version": "0.9",
        "num_prompts": 4,
        "request_rate": "inf",
        "max_concurrency": None,
        "completed": 3,
        "request_throughput": 1.5,
        "request_goodput:": None,
        "median_ttft_ms": 20,
        "std_ttft_ms": 1,
        "generated_texts": ["Once upon a time"],
    },
    "guidellm": {"benchmarks": [guidellm_step(3.217, 3), guidellm_step(6.1, 0)]},
    "locust": [
        {
            "name": "/a",
            "method": method,
            "start_time": 100,
            "last_request_timestamp": 102,
            "num_requests": 4,
            "num_failures": failures,
            "total_response_time": 100,
            "response_times": {"70": 1, "10": 3},
        }
        for method, failures in [("GET", 1), ("PUT", 4)]
    ],
    "action": {
        "lastUpdate": 1,
        "entries": {
            "Benchmark": [
                action_entry("c2", 2, "pytest", ("parse", 50, "iter/sec")),
                action_entry("c3", 3, "go", ("Fib", 300, "ns/op\t 16 B/op")),
            ],
            "Web": [action_entry("c1", 1, "customBiggerIsBetter", ("cached", 2, "KiB"))],
        },
    },
    "asv 1": {
        "version": 1,
        "commit_hash": "abc",
        "date": 1735689600000,
        "python": "2.7",
        "requirements": {"numpy": "1.8"},
        "params": {"machine": "lab"},
        "results": {
            "b.time_plain": 0.5,
            "b.mem_broken": None,
            "b.time_grid": {"params": [["1", "2", "3"]], "result": [1, float("nan"), None]},
        },
    },
    "asv 2": {
        "version": 2,
        "commit_hash": "abc",
        "date": 1735689600000,
        "env_name": "py3",
        "params": {"machine": "lab"},
        "result_columns": ["result", "params", "version"],
        "results": {"b.C.peakmem_x": [[7, 8], [["'a'", "(1, 2)"]], "f00"], "b.time_y": [None, []]},
    },
    "codspeed": {
        "creator": {"name": "pytest-codspeed", "version": "5.1.0"},
        "instrument": {"type": "walltime"},
        "benchmarks": [
            {"name": "test_a", "uri": uri, "stats": {"median_ns": 2000, "iter_per_round": 10}}
            for uri in ["tests/test_x.py::test_a[a/b]", "/home/me/test_y.py::test_a[a/b]"]
        ],
    },
    "bencher 0": {
        "results-bencher-ignore": {
            "latency": {"value": 88, "lower_value": 87, "upper_value": 89},
            "throughput": {"value": 5},
        },
        "binary": {"File Size": {"value": 42}, "build-time": {"value": 7}, "gas": {"value": 3}},
    },
    "bencher 1": {
        "results": [
            {"parameters": {"size": 16.0}, "measures": {"latency": {"value": 42, "p99": 97}}}
        ]
    },
    "flat": {"accuracy": 0.9, "widgets": 3, "loss": float("nan"), "note": "text", "ok": True},
}

TEXTS = {
    "table": "name,value,time,unit\na,1.5,2025-01-01,s\nb,2e3,1735689600,ms\n",
    "go": """goos: linux
pkg: x/ring
cpu: Some CPU
BenchmarkSort/size=10-4 \t 100\t 2.0 ns/op\t 5.00 MB/s\t 16 B/op
BenchmarkSort/size=10-4 \t 100\t 4.0 ns/op\t 5.00 MB/s\t 16 B/op
BenchmarkChatty-4 \thello
 100\t 7 ns/op\t 0.5 hits/op
--- FAIL: BenchmarkBroken-4
FAIL\tx/ring\t2.7s
FAIL\tx/other [build failed]
""",
    "go json": "\n".join(
        json.dumps({"Action": "output", "Package": "x", "Output": output})
        for output in ["BenchmarkA-2 \t", "10\t 3 ns/op\n"]
    ),
    "cargo": """running 3 tests
test copy ... bench:       1,200.50 ns/iter (+/- 24) = 30 MB/s
test broken ... FAILED
test idle ... ignored
running 1 test
test copy ... bench:          10 ns/iter (+/- 1)
""",
    "criterion": """\x1b[32mfib 20\x1b[0m                  time:   [1.0 µs 2.0 µs 3.0 µs]
                        change: [-1.0% +0.5% +2.0%] (p = 0.5 > 0.05)
Benchmarking a/name/that/is/very/long: Analyzing
a/name/that/is/very/long
                        time:   [900.0 us 1.0 ms 1.1 ms]
                        thrpt:  [1.0 Melem/s 2.0 Melem/s 3.0 Melem/s]
                 change:
                        time:   [-1.0% +0.5% +2.0%] (p = 0.5 > 0.05)
                        thrpt:  [-2.0% -0.5% +1.0%]
Benchmarking crash: Warming up for 3.0000 s
thread 'main' panicked at src/lib.rs:1:1:
error: bench failed, to rerun pass `--bench b`
""",
    "locust table": "Type,Name,Request Count,Failure Count,Median Response Time,Requests/s,"
    "Failures/s,95%,99%,99.9%\nGET,/a,4,1,10,2.0,0.5,70,N/A,80\n,Aggregated,4,4,1,2,2,1,1,1\n",
    "data.js": f"window.BENCHMARK_DATA = {json.dumps(DOCUMENTS['action'], indent=2)}",
}
FILES = TEXTS | {name: json.dumps(document, indent=1) for name, document in DOCUMENTS.items()}


def written(content, name="eval-2025-01-01.json"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path
