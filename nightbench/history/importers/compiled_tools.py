"""Reads the results of the benchmark tools of C++, Java and Rust.

These are the JSON of Google Benchmark and of JMH, the output of ``cargo bench``, and criterion's
folder.
"""

import math
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from nightbench.formats.json_files import read_json
from nightbench.history.importers.metadata import read_commit
from nightbench.history.importers.results import (
    LARGEST,
    Amount,
    Importer,
    Missing,
    ResultFile,
    Results,
    hardware_name,
    metric_of,
    parse,
)
from nightbench.model import Parameters

_GOOGLE = "Google Benchmark"
_PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}
_AGGREGATES = ("mean", "median", "stddev", "cv", "BigO", "RMS")
_RATES = {"bytes_per_second": "B/s", "items_per_second": "items/s"}
_BOOKKEEPING = ("iterations", "repetitions", "repetition_index", "threads", "label")


class _GoogleRow(BaseModel):
    name: str
    run_name: str | None = None
    run_type: str | None = None
    aggregate_name: str | None = None
    error_occurred: bool = False
    error_message: str = "it reported an error"
    skipped: bool = False
    family_index: int | None = None
    per_family_instance_index: int | None = None

    @property
    def identity(self) -> tuple[str, str | None]:
        """The benchmark and the aggregate. Before version 1.5, only the name told."""
        if self.run_type:
            return self.run_name or self.name, self.aggregate_name
        stem, _, ending = self.name.rpartition("_")
        return (stem, ending) if stem and ending in _AGGREGATES else (self.name, None)


class _GoogleTimes(BaseModel, extra="allow"):
    real_time: Amount
    cpu_time: Amount
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"

    @property
    def counters(self) -> dict[str, object]:
        return {
            name: value
            for name, value in (self.model_extra or {}).items()
            if name not in _BOOKKEEPING and name not in _GoogleRow.model_fields
        }


class _GoogleContext(BaseModel):
    date: str = ""
    num_cpus: int | None = None
    caches: Any = None


class _GoogleFile(BaseModel):
    context: _GoogleContext
    benchmarks: list[_GoogleRow]


def _read_google(source: ResultFile) -> list[Results]:
    file = source.parse(_GoogleFile, _GOOGLE)
    results = Results(
        _GOOGLE,
        time=source.time(file.context.date, "context.date"),
        # The clock rate that it reports moves with frequency scaling; the caches do not.
        testbed=hardware_name(file.context.num_cpus, file.context.caches),
    )
    errors = {row.identity[0]: row.error_message for row in file.benchmarks if row.error_occurred}
    rows: dict[tuple[str, object], dict[str | None, list[object]]] = {}
    for row, fields in zip(file.benchmarks, source.document["benchmarks"], strict=True):
        name, aggregate = row.identity
        if name not in errors and not row.skipped and aggregate in (None, "median", "mean"):
            registration = (row.family_index, row.per_family_instance_index)
            rows.setdefault((name, registration), {}).setdefault(aggregate, []).append(fields)
    for (registered, _), kinds in rows.items():
        name = results.distinct(registered)
        # With --benchmark_report_aggregates_only there are no repetitions.
        for fields in kinds.get(None) or kinds.get("median") or kinds["mean"]:
            timed = parse(_GoogleTimes, fields, source.path, f"{_GOOGLE} for {name}")
            results.add(name, "wall_time", "s", [timed.real_time / _PER_SECOND[timed.time_unit]])
            results.add(name, "cpu_time", "s", [timed.cpu_time / _PER_SECOND[timed.time_unit]])
            for counter, value in timed.counters.items():
                if (number := source.number(value, counter)) is None or not abs(number) < LARGEST:
                    results.missing += Missing.of(name, counter, value)
                else:
                    results.add(name, counter, _RATES.get(counter, ""), [number])
    for name, message in errors.items():
        results.fail(name, message)
    results.as_released = replace(results)
    read_commit(source, source.document["context"], results)  # From --benchmark_context.
    return [results]


GOOGLE_BENCHMARK = Importer(_GOOGLE, lambda file: file.has("benchmarks", "context"), _read_google)


_JMH = "JMH"


class _JmhMetric(BaseModel):
    score: float
    scoreUnit: str  # noqa: N815


class _JmhBenchmark(BaseModel):
    benchmark: str
    mode: str
    threads: int = 1
    params: Parameters = {}
    primaryMetric: _JmhMetric  # noqa: N815
    secondaryMetrics: dict[str, _JmhMetric] = {}  # noqa: N815


def _read_jmh(source: ResultFile) -> list[Results]:
    item = source.parse(_JmhBenchmark, _JMH)
    results, primary = Results(_JMH), item.primaryMetric
    harness: Parameters = {"mode": item.mode, "threads": item.threads}
    parameters = item.params | {
        f"jmh.{key}" if key in item.params else key: value for key, value in harness.items()
    }
    metrics = {metric_of(primary.scoreUnit): primary}
    for name, metric in item.secondaryMetrics.items():
        # A profiler's totals and rates, such as gc.count, rise when the benchmark gets faster.
        is_per_call = metric.scoreUnit == primary.scoreUnit or metric.scoreUnit.endswith("/op")
        plain_name = name.replace("\N{MIDDLE DOT}", " ").strip()
        if is_per_call and math.isfinite(metric.score):
            metrics[plain_name] = metric
        elif is_per_call:
            results.missing.append(Missing(item.benchmark, plain_name, str(metric.score)))
    for name, metric in metrics.items():
        results.add_value(
            item.benchmark,
            name,
            metric.score,
            metric.scoreUnit,
            lower_is_better=metric.scoreUnit.endswith("/op") or None,
            parameters=parameters,
        )
    return [results]


JMH = Importer(_JMH, lambda file: file.has("benchmark", "primaryMetric"), _read_jmh)


_CARGO = "cargo bench"
_CARGO_NUMBER = r"\d[\d,]*(?:\.\d+)?"
_CARGO_OUTPUT = re.compile(
    r"^running \d+ tests?$|bench: +[\d,.]+ \S+/iter|time: +\[[\d.]+ ", re.MULTILINE
)
_TEST = re.compile(r"test (\S.*?) \.\.\. ?(.*)")
_BENCH = re.compile(rf"bench: +({_CARGO_NUMBER}) (\S+)/iter(?: \(.*\) = ({_CARGO_NUMBER}) (\S+))?")
# Of the lower bound, the estimate and the upper bound, the middle one. A change has no such units.
_ESTIMATE = re.compile(
    rf"(time|thrpt): +\[{_CARGO_NUMBER} +\S+ +({_CARGO_NUMBER}) +(\S+) +{_CARGO_NUMBER} +\S+\]"
)
_STARTED = re.compile(r"Benchmarking (.+?)(?:: (?:Warming up|Collecting|Analyzing).*)?")
_PANIC = re.compile(r"thread '.*panicked at|error: bench failed")
_RATE_PREFIXES = {"K": 1e3, "M": 1e6, "G": 1e9}


class _Estimate(BaseModel):
    point_estimate: Amount


class _Estimates(BaseModel):
    mean: _Estimate
    slope: _Estimate | None = None


class _Identity(BaseModel):
    full_id: str


def _read_cargo(source: ResultFile) -> list[Results]:
    results = Results(_CARGO)
    if source.path.is_dir():
        _read_criterion_folder(source, results)
    else:
        lines = [line.strip() for line in source.text.splitlines() if line.strip()]
        _read_harness(lines, results)
        _read_criterion(lines, results)
    return [results]


def _read_criterion_folder(source: ResultFile, results: Results) -> None:
    """Read the files that changed, since criterion keeps every benchmark that it ever ran."""
    files = _estimate_files(source.path)
    results.written = datetime.fromtimestamp(max(file.stat().st_mtime for file in files), UTC)
    for file in files:
        if file.stat().st_ctime_ns > source.changed_after_ns:
            about = file.with_name("benchmark.json")
            name = parse(_Identity, read_json(about), about, "criterion").full_id
            estimates = parse(_Estimates, read_json(file), file, "criterion")
            typical = estimates.slope or estimates.mean
            results.add_value(name, "wall_time", typical.point_estimate, "ns")


def _read_harness(lines: list[str], results: Results) -> None:
    test = None
    for line in lines:
        # Warnings may come between a name and its outcome.
        if found := _TEST.fullmatch(line):
            test, line = found[1].strip(), found[2]
        if test and line == "FAILED":
            results.fail(test, "it failed")
        elif test and (found := _BENCH.match(line)):
            name, test = results.distinct(test), None
            results.add_value(name, metric_of(found[2]), _number(found[1]), found[2])
            if found[3]:
                results.add_value(name, "throughput", _number(found[3]), found[4])


def _read_criterion(lines: list[str], results: Results) -> None:
    name = started = above = ""
    for line in lines:
        if found := _ESTIMATE.search(line):
            value, unit = _number(found[2]), found[3]
            if found[1] == "time":
                # A long name has a line of its own.
                name, started = results.distinct(line[: found.start()].strip() or above), ""
            elif unit[1:] == "elem/s" and unit[0] in _RATE_PREFIXES:
                value, unit = value * _RATE_PREFIXES[unit[0]], unit[1:]
            results.add_value(name, metric_of(unit), value, unit)
        elif found := _STARTED.fullmatch(line):
            started = above = found[1]
        elif _PANIC.match(line) and (started or not results.failures):
            results.fail(started or _CARGO, line)
            started = ""
        else:
            above = line


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _estimate_files(folder: Path) -> list[Path]:
    return sorted(
        file for depth in (1, 2, 3) for file in folder.glob("*/" * depth + "new/estimates.json")
    )


def _is_cargo(file: ResultFile) -> object:
    return _estimate_files(file.path) if file.path.is_dir() else _CARGO_OUTPUT.search(file.text)


CARGO = Importer(f"{_CARGO} and criterion", _is_cargo, _read_cargo)
