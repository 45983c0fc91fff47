"""What a benchmark gave, and how that is read from a file that its command wrote."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nightbench.errors import InputError
from nightbench.model import Measurement, Parameters
from nightbench.steps import Failure

Stamp = tuple[int, int] | None
SeriesKey = tuple[str, str, str, str]


@dataclass(frozen=True)
class Measured:
    measurements: list[Measurement] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """What a suite left out, and why."""

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """The samples of one series are pooled, and a failure that recurs is named once."""
        pooled: dict[SeriesKey, Measurement] = {}
        failures: list[Failure] = []
        skipped: list[str] = []
        for part in parts:
            skipped += part.skipped
            failures += part.failures
            for each in part.measurements:
                key = series_key(each)
                samples = pooled[key].samples + each.samples if key in pooled else each.samples
                pooled[key] = each.model_copy(update={"samples": samples})
        return cls(list(pooled.values()), list(dict.fromkeys(failures)), skipped)


def series_key(measurement: Measurement) -> SeriesKey:
    parameters = repr(sorted(measurement.parameters.items()))
    return measurement.benchmark, measurement.metric, measurement.unit, parameters


def stamp(file: Path) -> Stamp:
    """Changes whenever the file, or a file in the folder, is written or replaced."""
    try:
        status = max(map(Path.stat, [file, *file.rglob("*")]), key=lambda each: each.st_ctime_ns)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def read_new_results(file: Path, before: Stamp, prefix: str, parameters: Parameters) -> Measured:
    """Read the file, unless it is still the one that had the stamp ``before``."""
    from nightbench.history.importers import read_results  # Slow to import.

    if stamp(file) in (None, before):
        raise InputError(
            f"the command did not write {file.name}",
            remedy="Give it {results} as its output, or set results to the file that it writes.",
        )
    outcome = read_results(file, changed_after_ns=before[1] if before else 0)
    if not outcome.measurements and not outcome.failures:
        raise InputError(f"{file.name} holds no results", remedy="Check what the command selects.")
    measurements = [
        each.model_copy(
            update={
                "benchmark": _joined(prefix, each.benchmark),
                "parameters": _merge(parameters, each.parameters),
                # The testbed is the machine that ran the command, whatever the file says.
                "machine": None,
                "testbed": None,
            }
        )
        for each in outcome.measurements
    ]
    failures = [
        Failure(
            benchmark=_joined(prefix, each.benchmark),
            message=f"{each.benchmark or file.name}: {each.message}",
        )
        for each in outcome.failures
    ]
    return Measured(measurements, failures)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if name else prefix


def _merge(declared: Parameters, from_file: Parameters) -> Parameters:
    renamed = {f"result.{key}" if key in declared else key: each for key, each in from_file.items()}
    return declared | renamed
