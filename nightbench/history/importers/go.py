"""Reads the output of ``go test -bench``, with or without ``-json``."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from nightbench.errors import InputError
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_json_records
from nightbench.history.importers.metadata import read_commit
from nightbench.history.importers.results import Importer, ResultFile, Results
from nightbench.model import Parameters

_GO = "go test -bench"
_GO_METRICS = {
    "ns/op": ("wall_time", "ns"),
    "MB/s": ("throughput", "MB/s"),
    "B/op": ("allocated_bytes", "B"),
    "allocs/op": ("allocations", ""),
}
_GO_NUMBER = r"(?:-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|NaN|[+-]Inf)"
_GO_OUTPUT = re.compile(r"^(?:goos: \w+$|Benchmark\S*[ \t]+\d+[ \t]+[\d.]+ ns/op)", re.MULTILINE)
_EVENTS = re.compile(r'\s*\{("(Time|ImportPath)": ?"[^"]*", ?)?"Action":')
# What a benchmark prints comes before its name, and between its name and its numbers. Unless it
# ends its lines, only Go's tabs tell the two apart.
_BENCHMARK = re.compile(r"^Benchmark(?![a-z])\S*|Benchmark(?![a-z])\S*(?= *\t)")
_AFTER_A_PRINT = rf"(?<!\d)(?=\d+\t *{_GO_NUMBER} ns/op)"
_VALUES = re.compile(rf"(?:^\s*|{_AFTER_A_PRINT})(\d+)((?:\s+{_GO_NUMBER}\s+\S+)+)\s*$")
_CONTEXT = re.compile(r"(goos|goarch|pkg|cpu|procs|commit|commit-time): (.+)")
_FAILED = re.compile(r"--- FAIL: (\S+)|^FAIL\s+(\S+)")
_NUMBERED = re.compile(r"(.*)-(\d{1,5})")
_MOST_PROCESSORS = 1024
_SETTING = re.compile(r"/(\w+)=([^/=]*)(?=/|$)")


_Split = Callable[[str], tuple[str, int | None]]
"""Splits a printed name into the benchmark's name and its number of cores, if that is not one."""


class _Output:
    """What the lines say, with the benchmarks' names as they were printed."""

    def __init__(self, source: ResultFile) -> None:
        self.context: dict[str, str] = {}
        self.commits: set[str] = set()
        self.values: list[tuple[str, list[str], str | None]] = []
        """Each result's name, its numbers with their units, and its package."""
        self.failures: list[tuple[str, str]] = []
        name, failed = None, ""
        for line in _go_lines(source):
            if found := _CONTEXT.fullmatch(line.strip()):
                self.context[found[1]] = found[2]
                if found[1] == "commit":
                    self.commits.add(found[2])
            elif found := _FAILED.search(line):
                # A package or a benchmark that fails because a part of it did is not named again.
                is_explained = failed.startswith(f"{found[1]}/") if found[1] else bool(failed)
                if not is_explained:
                    self.failures.append((found[1] or found[2], line[found.start() :].strip()))
                name, failed = None, found[1] or ""
            else:
                if found := _BENCHMARK.search(line):
                    name, line = found[0], line[found.end() :]
                if name and (values := _VALUES.search(line)):
                    if values[1] == "0":  # Its zeros would look like a benchmark that is free.
                        self.failures.append((name, f"{name} ended before its first iteration"))
                    else:
                        self.values.append((name, values[2].split(), self.context.get("pkg")))
                    name = None

    def results(self, split: _Split) -> Results:
        results = Results(_GO)
        for printed, fields, package in self.values:
            name, parameters = _identity(*split(printed))
            if package:
                parameters["pkg"] = package
            for value, printed_unit in zip(fields[::2], fields[1::2], strict=True):
                metric, unit = _GO_METRICS.get(printed_unit, (printed_unit, printed_unit))
                results.add_value(name, metric, float(value), unit, parameters=parameters)
        for printed, message in self.failures:
            results.fail(_identity(*split(printed))[0], message)
        if "cpu" in self.context:
            hardware = [self.context.get(key) for key in ("cpu", "goos", "goarch")]
            results.testbed = f"imported-{hash_value(hardware)[:6]}"
        return results


def _read_go(source: ResultFile) -> list[Results]:
    output = _Output(source)
    names = {name for name, _, _ in output.values}
    stems = {stem for stem, number in map(_split_number, names) if number}
    if stated := output.context.get("procs"):
        counts = set(map(int, re.findall(r"\d{1,5}", stated))) - {1}
    else:
        counts = _processor_counts(names, stems, source)

    def split(printed: str) -> tuple[str, int | None]:
        stem, number = _split_number(printed)
        is_count = "/" not in stem or (number in counts and printed not in stems)
        # Where nothing was measured, only the names of failures are left, and tell nothing.
        return (stem, number) if is_count or not (names or stated) else (printed, None)

    results = output.results(split)
    results.as_released = output.results(_split_number)
    if len(output.commits) > 1 and not source.latest_only:
        problem = "this output is of several commits"
        raise InputError(problem, path=source.path, remedy="Give each commit a file of its own.")
    read_commit(source, output.context, results)
    return [results]


def _split_number(printed: str) -> tuple[str, int | None]:
    found = _NUMBERED.fullmatch(printed)
    return (found[1], int(found[2])) if found else (printed, None)


def _processor_counts(names: set[str], stems: set[str], source: ResultFile) -> set[int]:
    """Return the numbers of cores, other than one, that the benchmarks ran on.

    Go ends a name with ``-N`` for N cores, and adds nothing for one. A sub-benchmark's own name
    may end like that too. But every benchmark runs on each number of cores, so the other names
    tell which it is.
    """
    endings = {name: number for name in names if (number := _split_number(name)[1])}
    # The name of a function has no hyphen.
    certain = {number for name, number in endings.items() if "/" not in name}
    on_one_core = {
        name for name in names if name in stems or not 1 < endings.get(name, 1) <= _MOST_PROCESSORS
    }
    if on_one_core:
        repeats = Counter(
            number for name, number in endings.items() if _split_number(name)[0] in on_one_core
        )
        return certain | {number for number, n in repeats.items() if 2 * n > len(on_one_core)}
    shared = {number for number, n in Counter(endings.values()).items() if n == len(stems)}
    if len(shared) > 1 and not certain and not any(stem[-1].isdigit() for stem in stems):
        listed = ",".join(map(str, sorted(shared)))
        raise InputError(
            f"the endings {listed} may be numbers of cores, or part of names such as {min(names)}",
            path=source.path,
            remedy=f"Add the line `procs: {listed}` if you gave them to -cpu, else `procs: 1`.",
        )
    return certain | shared


def _go_lines(source: ResultFile) -> Iterator[str]:
    outputs: dict[str, list[str]] = {"": [source.text]}
    if _EVENTS.match(source.text):
        outputs.clear()
        for _, event in read_json_records(source.path):
            if isinstance(event, dict):
                pieces = outputs.setdefault(str(event.get("Package")), [])
                pieces.append(str(event.get("Output", "")))
    for pieces in outputs.values():
        yield from "".join(pieces).splitlines()


def _identity(name: str, processors: int | None) -> tuple[str, Parameters]:
    """Split a name: ``BenchmarkSort/size=10`` on 8 cores is BenchmarkSort with two parameters."""
    parameters: Parameters = {} if processors is None else {"procs": processors}
    settings = _SETTING.findall(name)
    if len({key for key, _ in settings} - {"procs", "pkg"}) < len(settings):
        return name, parameters
    return _SETTING.sub("", name), dict(settings) | parameters


GO = Importer(_GO, lambda file: _GO_OUTPUT.search(file.text) or _EVENTS.match(file.text), _read_go)
