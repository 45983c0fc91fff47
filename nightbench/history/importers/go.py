"""What ``go test -bench`` prints, with or without ``-json``."""

import re
from collections.abc import Iterator

from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_json_records
from nightbench.history.importers.results import Results
from nightbench.history.importers.sources import Importer, ResultFile
from nightbench.model import Parameters

NAME = "go test -bench"
_METRICS = {
    "ns/op": ("wall_time", "ns"),
    "MB/s": ("throughput", "MB/s"),
    "B/op": ("allocated_bytes", "B"),
    "allocs/op": ("allocations", ""),
}
_NUMBER = r"(?:-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|NaN|[+-]Inf)"
_SIGN = re.compile(r"^(?:goos: \w+$|Benchmark\S*[ \t]+\d+[ \t]+[\d.]+ ns/op)", re.MULTILINE)
_EVENTS = re.compile(r'\s*\{("(Time|ImportPath)": ?"[^"]*", ?)?"Action":')
# What a benchmark prints comes before its name, and between its name and its numbers. Unless it
# ends its lines, only Go's tabs tell the two apart.
_BENCHMARK = re.compile(r"^Benchmark(?![a-z])\S*|Benchmark(?![a-z])\S*(?= *\t)")
_AFTER_A_PRINT = rf"(?<!\d)(?=\d+\t *{_NUMBER} ns/op)"
_VALUES = re.compile(rf"(?:^\s*|{_AFTER_A_PRINT})(\d+)((?:\s+{_NUMBER}\s+\S+)+)\s*$")
_CONTEXT = re.compile(r"(goos|goarch|pkg|cpu): (.+)")
_FAILED = re.compile(r"--- FAIL: (\S+)|^FAIL\s+(\S+)")
_PROCESSORS = re.compile(r"-(\d{1,5})$")
_SETTING = re.compile(r"/(\w+)=([^/=]*)(?=/|$)")


def _read(source: ResultFile) -> list[Results]:
    results = Results(NAME)
    context: dict[str, str] = {}
    name, failed = None, ""
    for line in _lines(source):
        if found := _CONTEXT.fullmatch(line.strip()):
            context[found[1]] = found[2]
        elif found := _FAILED.search(line):
            # A package or a benchmark that fails because a part of it did is not named again.
            is_explained = failed.startswith(f"{found[1]}/") if found[1] else bool(failed)
            if not is_explained:
                results.fail(_identity(found[1] or found[2])[0], line[found.start() :].strip())
            name, failed = None, found[1] or ""
        else:
            if found := _BENCHMARK.search(line):
                name, line = found[0], line[found.end() :]
            if name and (values := _VALUES.search(line)):
                if values[1] == "0":  # Its zeros would look like a benchmark that costs nothing.
                    results.fail(_identity(name)[0], f"{name} ended before its first iteration")
                else:
                    _add(results, name, values[2].split(), context.get("pkg"))
                name = None
    if "cpu" in context:
        hardware = [context.get(key) for key in ("cpu", "goos", "goarch")]
        results.testbed = f"imported-{hash_value(hardware)[:6]}"
    return [results]


def _lines(source: ResultFile) -> Iterator[str]:
    outputs: dict[str, list[str]] = {"": [source.text]}
    if _EVENTS.match(source.text):
        outputs.clear()
        for _, event in read_json_records(source.path):
            if isinstance(event, dict):
                pieces = outputs.setdefault(str(event.get("Package")), [])
                pieces.append(str(event.get("Output", "")))
    for pieces in outputs.values():
        yield from "".join(pieces).splitlines()


def _identity(printed: str) -> tuple[str, Parameters]:
    """``BenchmarkSort/size=10-8`` is BenchmarkSort with two parameters."""
    name, *processors = _PROCESSORS.split(printed)
    parameters: Parameters = {"procs": int(processors[0])} if processors else {}
    settings = _SETTING.findall(name)
    if len({key for key, _ in settings} - {"procs", "pkg"}) < len(settings):
        return name, parameters
    return _SETTING.sub("", name), dict(settings) | parameters


def _add(results: Results, printed: str, fields: list[str], package: str | None) -> None:
    name, parameters = _identity(printed)
    if package:
        parameters["pkg"] = package
    for value, printed_unit in zip(fields[::2], fields[1::2], strict=True):
        metric, unit = _METRICS.get(printed_unit, (printed_unit, printed_unit))
        results.add_value(name, metric, float(value), unit, parameters=parameters)


IMPORTER = Importer(NAME, lambda file: _SIGN.search(file.text) or _EVENTS.match(file.text), _read)
