"""The ``data.js`` of github-action-benchmark, and the JSON that it holds."""

import re

from pydantic import BaseModel

from nightbench.formats.json_files import parse_json
from nightbench.history.importers.results import Results, metric_of
from nightbench.history.importers.sources import Importer, ResultFile, parse
from nightbench.history.records import UtcTime
from nightbench.model import Parameters

NAME = "github-action-benchmark"
_ASSIGNMENT = re.compile(r"\s*window\.BENCHMARK_DATA\s*=")
_DEFAULT_SUITE = "Benchmark"
# It takes all of JMH's and Go's numbers for costs, so for other tools the unit decides.
_LOWER_IS_BETTER = {"customSmallerIsBetter": True, "customBiggerIsBetter": False}


class _Bench(BaseModel):
    name: str
    value: float | None = None
    unit: str = ""


class _Commit(BaseModel):
    id: str
    timestamp: UtcTime | None = None


class _Entry(BaseModel):
    commit: _Commit
    date: UtcTime
    tool: str = ""
    benches: list[_Bench]


class _File(BaseModel):
    entries: dict[str, list[_Entry]]


def _read(source: ResultFile) -> list[Results]:
    content = source.document
    if assignment := _ASSIGNMENT.match(source.text):
        content = parse_json(source.text[assignment.end() :].rstrip("; \n"), source.path)
    suites = parse(_File, content, source.path, NAME).entries
    runs = [(entry, suite) for suite, entries in suites.items() for entry in entries]
    runs.sort(key=lambda run: run[0].date)
    return [_run(*run) for run in (runs[-1:] if source.latest_only else runs)]


def _run(entry: _Entry, suite: str) -> Results:
    results = Results(NAME, entry.date, entry.commit.id, commit_time=entry.commit.timestamp)
    parameters: Parameters = {} if suite == _DEFAULT_SUITE else {"suite": suite}
    results.setting = parameters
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


def _recognises(file: ResultFile) -> object:
    return file.has("lastUpdate", "entries") or _ASSIGNMENT.match(file.text)


IMPORTER = Importer(f"{NAME}'s data.js", _recognises, _read)
