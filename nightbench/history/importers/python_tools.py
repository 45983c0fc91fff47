"""Reads the JSON of pytest-benchmark, of pytest-codspeed and of pyperf."""

import re
from typing import Any, Literal

from pydantic import BaseModel

from nightbench.errors import InputError
from nightbench.formats.rows import time_readings
from nightbench.history.importers.results import (
    Amount,
    Importer,
    ResultFile,
    Results,
    hardware_name,
    parse,
)
from nightbench.history.records import UtcTime

_PYTEST = "pytest-benchmark"
_UNKNOWN = {"unversioned", "unknown", "(unknown)", ""}


class _Statistics(BaseModel):
    median: Amount
    data: list[Amount] | None = None


class _PytestBenchmark(BaseModel):
    fullname: str
    stats: _Statistics


class _Commit(BaseModel):
    id: str | None = None
    branch: str | None = None
    time: Any = None


class _Machine(BaseModel):
    machine: str | None = None
    system: str | None = None
    cpu: dict[str, Any] = {}


class _PytestFile(BaseModel):
    benchmarks: list[_PytestBenchmark]
    datetime: UtcTime | None = None
    commit_info: _Commit = _Commit()
    machine_info: _Machine = _Machine()


def _read_pytest(source: ResultFile) -> list[Results]:
    file = source.parse(_PytestFile, _PYTEST)
    machine, commit = file.machine_info, file.commit_info
    processor = machine.cpu.get("brand_raw") or machine.cpu.get("brand")
    results = Results(
        _PYTEST,
        time=file.datetime,
        commit_time=next(iter(time_readings(str(commit.time)).values()), None),
        commit=None if commit.id in _UNKNOWN else commit.id,
        branch=None if commit.branch in {*_UNKNOWN, "(detached head)"} else commit.branch,
        testbed=hardware_name(machine.cpu.get("count"), processor, machine.machine, machine.system),
    )
    for benchmark in file.benchmarks:
        # A saved run has the statistics only.
        samples = benchmark.stats.data or [benchmark.stats.median]
        results.add(results.distinct(benchmark.fullname), "wall_time", "s", samples)
    return [results]


PYTEST_BENCHMARK = Importer(
    _PYTEST,
    lambda file: file.has("benchmarks") and (file.has("machine_info") or file.has("commit_info")),
    _read_pytest,
)


_CODSPEED = "pytest-codspeed"
_CODSPEED_FILE = re.compile(r"results_(\d{13})\.json")
_ABSOLUTE_FOLDER = re.compile(r"^(/|[A-Za-z]:[/\\])([^:]*[/\\])?")


class _CodspeedStatistics(BaseModel):
    median_ns: Amount
    """The time of one call."""


class _CodspeedBenchmark(BaseModel):
    name: str
    uri: str | None = None
    stats: _CodspeedStatistics


class _CodspeedFile(BaseModel):
    benchmarks: list[_CodspeedBenchmark]


def _read_codspeed(source: ResultFile) -> list[Results]:
    if not source.has("benchmarks"):
        raise InputError(
            f"{_CODSPEED} saves results only in its walltime mode, and this file has none",
            path=source.path,
            remedy="Run pytest with --codspeed --codspeed-mode walltime.",
        )
    results = Results(_CODSPEED)
    if stamp := _CODSPEED_FILE.match(source.path.name):  # Only the name tells the time.
        results.written = source.time(stamp[1], "its name")
    for benchmark in source.parse(_CodspeedFile, _CODSPEED).benchmarks:
        # Outside a git repository, the test's path is absolute, and differs between machines.
        name = results.distinct(_ABSOLUTE_FOLDER.sub("", benchmark.uri or benchmark.name))
        results.add_value(name, "wall_time", benchmark.stats.median_ns, "ns")
    return [results]


CODSPEED = Importer(_CODSPEED, lambda file: file.has("creator", "instrument"), _read_codspeed)


_PYPERF = "pyperf"
_PYPERF_METRICS = {
    "second": ("wall_time", "s"),
    "byte": ("peak_memory", "B"),
    "integer": ("count", ""),
}


class _PyperfRun(BaseModel):
    metadata: dict[str, Any] = {}
    values: list[Amount] = []
    """It is empty in a calibration run."""


class _PyperfBenchmark(BaseModel):
    metadata: dict[str, Any] = {}
    runs: list[_PyperfRun]


class _PyperfFile(BaseModel):
    version: Literal["1.0", 6]
    metadata: dict[str, Any] = {}
    benchmarks: list[_PyperfBenchmark]


class _PyperfMetadata(BaseModel, coerce_numbers_to_str=True):
    name: str
    unit: Literal["second", "byte", "integer"] = "second"
    date: UtcTime | None = None
    commit_id: str | None = None
    commit_branch: str | None = None
    commit_date: str = ""
    cpu_count: int | None = None
    cpu_model_name: str | None = None


def _read_pyperf(source: ResultFile) -> list[Results]:
    file = source.parse(_PyperfFile, _PYPERF)
    results = Results(_PYPERF)
    for benchmark in file.benchmarks:
        name = ""
        for run in benchmark.runs:
            # What all runs share is written once, on the benchmark or on the file.
            inherited = file.metadata | benchmark.metadata | run.metadata
            about = parse(_PyperfMetadata, inherited, source.path, _PYPERF)
            results.time = min(filter(None, [results.time, about.date]), default=None)
            results.commit, results.branch = about.commit_id, about.commit_branch
            results.commit_time = source.time(about.commit_date, "commit_date")
            results.testbed = hardware_name(about.cpu_count, about.cpu_model_name)
            name = name or results.distinct(about.name)
            if run.values:
                results.add(name, *_PYPERF_METRICS[about.unit], run.values, lower_is_better=True)
        if benchmark.runs and not any(run.values for run in benchmark.runs):
            results.fail(name, "it was calibrated, but gave no values")
    return [results]


PYPERF = Importer(_PYPERF, lambda file: file.has("benchmarks", "version"), _read_pyperf)
