"""The JSON of pytest-benchmark: ``--benchmark-json`` and ``--benchmark-save``."""

from typing import Any

from pydantic import BaseModel

from nightbench.formats.rows import time_readings
from nightbench.history.importers.results import Amount, Results, hardware_name
from nightbench.history.importers.sources import Importer, ResultFile, parse
from nightbench.history.records import UtcTime

NAME = "pytest-benchmark"
_UNKNOWN = {"unversioned", "unknown", "(unknown)", ""}


class _Statistics(BaseModel):
    median: Amount
    data: list[Amount] | None = None


class _Benchmark(BaseModel):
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


class _File(BaseModel):
    benchmarks: list[_Benchmark]
    datetime: UtcTime | None = None
    commit_info: _Commit = _Commit()
    machine_info: _Machine = _Machine()


def _read(source: ResultFile) -> list[Results]:
    file = parse(_File, source.document, source.path, NAME)
    machine, commit = file.machine_info, file.commit_info
    processor = machine.cpu.get("brand_raw") or machine.cpu.get("brand")
    results = Results(
        NAME,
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


IMPORTER = Importer(
    NAME,
    lambda file: file.has("benchmarks") and (file.has("machine_info") or file.has("commit_info")),
    _read,
)
