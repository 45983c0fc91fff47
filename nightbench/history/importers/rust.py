"""What ``cargo bench`` prints, from Rust's harness or criterion, and criterion's folder."""

import re
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from nightbench.formats.json_files import read_json
from nightbench.history.importers.results import Amount, Results, metric_of
from nightbench.history.importers.sources import Importer, ResultFile, parse

NAME = "cargo bench"
_NUMBER = r"\d[\d,]*(?:\.\d+)?"
_SIGN = re.compile(r"^running \d+ tests?$|bench: +[\d,.]+ \S+/iter|time: +\[[\d.]+ ", re.MULTILINE)
_TEST = re.compile(r"test (\S.*?) \.\.\. ?(.*)")
_BENCH = re.compile(rf"bench: +({_NUMBER}) (\S+)/iter(?: \(.*\) = ({_NUMBER}) (\S+))?")
# Of the lower bound, the estimate and the upper bound, the middle one. A change has no such units.
_ESTIMATE = re.compile(rf"(time|thrpt): +\[{_NUMBER} +\S+ +({_NUMBER}) +(\S+) +{_NUMBER} +\S+\]")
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


def _read(source: ResultFile) -> list[Results]:
    results = Results(NAME)
    if source.path.is_dir():
        _read_folder(source, results)
    else:
        lines = [line.strip() for line in source.text.splitlines() if line.strip()]
        _read_harness(lines, results)
        _read_criterion(lines, results)
    return [results]


def _read_folder(source: ResultFile, results: Results) -> None:
    """criterion keeps the last result of every benchmark that it ever ran."""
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
            results.fail(started or NAME, line)
            started = ""
        else:
            above = line


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _estimate_files(folder: Path) -> list[Path]:
    return sorted(
        file for depth in (1, 2, 3) for file in folder.glob("*/" * depth + "new/estimates.json")
    )


def _recognises(file: ResultFile) -> object:
    return _estimate_files(file.path) if file.path.is_dir() else _SIGN.search(file.text)


IMPORTER = Importer(f"{NAME} and criterion", _recognises, _read)
