"""Reads the JSON of hyperfine 1 and 2, and the ``data.js`` of github-action-benchmark."""

import re
from typing import Literal

from pydantic import BaseModel, Field

from nightbench.formats.json_files import parse_json
from nightbench.history.importers.results import (
    Amount,
    Importer,
    ResultFile,
    Results,
    metric_of,
    parse,
)
from nightbench.history.records import UtcTime
from nightbench.model import Parameters

_HYPERFINE = "hyperfine"
_HYPERFINE_METRICS = {
    "time_wall_clock": ("wall_time", "s"),
    "time_cpu": ("cpu_time", "s"),
    "memory_peak_resident": ("peak_memory", "B"),
    "instructions": ("instructions", ""),
    "cpu_cycles": ("cycles", ""),
    "cache_misses": ("cache_misses", ""),
    "branch_misses": ("branch_misses", ""),
}


class _Command(BaseModel):
    command: str
    mean: Amount
    median: Amount | None = None
    times: list[Amount] | None = None
    exit_codes: list[int | None] = []
    """A run that a signal ended has None."""
    parameters: Parameters = {}


class _HyperfineFile(BaseModel):
    results: list[_Command]


class _Quantity(BaseModel):
    value: Amount


class _Run(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, _Quantity | None]
    exit_code: int | None = None


class _Setting(BaseModel):
    value: str | int | float


class _Command2(BaseModel):
    command: str
    name: str | None = None
    measurements: list[_Run] = Field(min_length=1)
    parameters: dict[str, _Setting] = {}


class _Metadata(BaseModel):
    start_time: UtcTime | None = None


class _HyperfineFile2(BaseModel):
    schema_version: Literal[2]
    metadata: _Metadata = _Metadata()
    results: list[_Command2]


def _read_hyperfine(source: ResultFile) -> list[Results]:
    if source.has("schema_version"):
        return [_read_hyperfine_2(source)]
    results = Results(_HYPERFINE)
    for command in source.parse(_HyperfineFile, _HYPERFINE).results:
        name = results.distinct(command.command, command.parameters)
        if _succeeded(results, name, command.exit_codes):
            samples = command.times or [command.mean if command.median is None else command.median]
            results.add(name, "wall_time", "s", samples, parameters=command.parameters)
    return [results]


def _read_hyperfine_2(source: ResultFile) -> Results:
    """Read version 2 with the names and parameters of version 1, so that a series continues."""
    file = source.parse(_HyperfineFile2, _HYPERFINE)
    results = Results(_HYPERFINE, time=file.metadata.start_time)
    for command in file.results:
        parameters: Parameters = {key: setting.value for key, setting in command.parameters.items()}
        name = results.distinct(command.name or command.command, parameters)
        if _succeeded(results, name, [run.exit_code for run in command.measurements]):
            for key, (metric, unit) in _HYPERFINE_METRICS.items():
                found = [(run.model_extra or {}).get(key) for run in command.measurements]
                if samples := [quantity.value for quantity in found if quantity]:
                    results.add(name, metric, unit, samples, parameters=parameters)
    return results


def _succeeded(results: Results, name: str, exit_codes: list[int | None]) -> bool:
    if failed := [code for code in exit_codes if code != 0]:
        ending = "by a signal" if failed[0] is None else f"with the exit code {failed[0]}"
        results.fail(name, f"{len(failed)} of {len(exit_codes)} runs ended {ending}")
    return not failed


HYPERFINE = Importer(
    _HYPERFINE, lambda file: isinstance(file.document.get("results"), list), _read_hyperfine
)


_ACTION = "github-action-benchmark"
_ASSIGNMENT = re.compile(r"\s*window\.BENCHMARK_DATA\s*=")
_COMMIT_PAGE = re.compile(r"(.+?)/(commit|pull/\d+/commits)/\w+$")
_DEFAULT_SUITE = "Benchmark"
# The action treats all of JMH's and Go's numbers as costs, so for other tools the unit decides.
_LOWER_IS_BETTER = {"customSmallerIsBetter": True, "customBiggerIsBetter": False}


class _Bench(BaseModel):
    name: str
    value: float | None = None
    unit: str = ""


class _Commit(BaseModel):
    id: str
    timestamp: UtcTime | None = None
    url: str | None = None


class _Entry(BaseModel):
    commit: _Commit
    date: UtcTime
    tool: str = ""
    benches: list[_Bench]


class _ActionFile(BaseModel):
    entries: dict[str, list[_Entry]]
    repoUrl: str | None = None  # noqa: N815

    def repository(self, suite: str) -> str | None:
        """Several repositories may write to one file, and ``repoUrl`` names only the last."""
        found = _COMMIT_PAGE.match(self.entries[suite][-1].commit.url or "")
        return found[1] if found else self.repoUrl


def _read_action(source: ResultFile) -> list[Results]:
    content = source.document
    if assignment := _ASSIGNMENT.match(source.text):
        content = parse_json(source.text[assignment.end() :].rstrip("; \n"), source.path)
    file = parse(_ActionFile, content, source.path, _ACTION)
    runs = [
        (entry, suite, file.repository(suite))
        for suite, entries in file.entries.items()
        for entry in entries
    ]
    runs.sort(key=lambda run: run[0].date)
    return [_action_run(*run) for run in (runs[-1:] if source.latest_only else runs)]


def _action_run(entry: _Entry, suite: str, repository: str | None) -> Results:
    results = Results(_ACTION, entry.date, entry.commit.id, commit_time=entry.commit.timestamp)
    parameters: Parameters = {} if suite == _DEFAULT_SUITE else {"suite": suite}
    results.setting, results.repository = parameters, repository
    # Of a Go benchmark with several units, the time is stored a second time.
    copies = {f"{bench.name} - ns/op" for bench in entry.benches if entry.tool == "go"}
    for bench in entry.benches:
        if bench.name in copies:
            continue
        # Go's first unit is stored with the rest of its line, numbers and all.
        unit = "".join(bench.unit.split()[:1]) if entry.tool == "go" else bench.unit
        name = results.distinct(bench.name)
        if bench.value is None:
            results.fail(name, "it has no value")
        else:
            results.add_value(
                name,
                metric_of(unit),
                bench.value,
                unit,
                lower_is_better=_LOWER_IS_BETTER.get(entry.tool),
                parameters=parameters,
            )
    return results


def _is_action(file: ResultFile) -> object:
    return file.has("lastUpdate", "entries") or _ASSIGNMENT.match(file.text)


GITHUB_ACTION = Importer(f"{_ACTION}'s data.js", _is_action, _read_action)
