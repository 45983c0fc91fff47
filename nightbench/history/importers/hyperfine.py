"""The JSON of hyperfine 1 and 2: ``--export-json``."""

from typing import Literal

from pydantic import BaseModel, Field

from nightbench.history.importers.results import Amount, Results
from nightbench.history.importers.sources import Importer, ResultFile, parse
from nightbench.history.records import UtcTime
from nightbench.model import Parameters

NAME = "hyperfine"
_METRICS = {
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
    """None for a run that a signal ended."""
    parameters: Parameters = {}


class _File(BaseModel):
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


class _File2(BaseModel):
    schema_version: Literal[2]
    metadata: _Metadata = _Metadata()
    results: list[_Command2]


def _read(source: ResultFile) -> list[Results]:
    return [_read_second(source) if source.has("schema_version") else _read_first(source)]


def _read_first(source: ResultFile) -> Results:
    results = Results(NAME)
    for each in parse(_File, source.document, source.path, NAME).results:
        name = results.distinct(each.command, each.parameters)
        if _succeeded(results, name, each.exit_codes):
            samples = each.times or [each.mean if each.median is None else each.median]
            results.add(name, "wall_time", "s", samples, parameters=each.parameters)
    return results


def _read_second(source: ResultFile) -> Results:
    """Names and parameters are those of version 1, so that a series goes on after the upgrade."""
    file = parse(_File2, source.document, source.path, NAME)
    results = Results(NAME, time=file.metadata.start_time)
    for each in file.results:
        parameters: Parameters = {key: setting.value for key, setting in each.parameters.items()}
        name = results.distinct(each.name or each.command, parameters)
        if _succeeded(results, name, [run.exit_code for run in each.measurements]):
            for key, (metric, unit) in _METRICS.items():
                found = [(run.model_extra or {}).get(key) for run in each.measurements]
                if samples := [quantity.value for quantity in found if quantity]:
                    results.add(name, metric, unit, samples, parameters=parameters)
    return results


def _succeeded(results: Results, name: str, exit_codes: list[int | None]) -> bool:
    if failed := [code for code in exit_codes if code != 0]:
        ending = "by a signal" if failed[0] is None else f"with the exit code {failed[0]}"
        results.fail(name, f"{len(failed)} of {len(exit_codes)} runs ended {ending}")
    return not failed


def _recognises(file: ResultFile) -> bool:
    return isinstance(file.document.get("results"), list)


IMPORTER = Importer(NAME, _recognises, _read)
