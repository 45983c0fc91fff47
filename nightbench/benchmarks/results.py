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
        """Pool the samples of each series, and name a failure that recurs once."""
        pooled: dict[SeriesKey, Measurement] = {}
        failures: list[Failure] = []
        skipped: list[str] = []
        for part in parts:
            skipped += part.skipped
            failures += part.failures
            for found in part.measurements:
                key = series_key(found)
                samples = pooled[key].samples + found.samples if key in pooled else found.samples
                pooled[key] = found.model_copy(update={"samples": samples})
        return cls(list(pooled.values()), list(dict.fromkeys(failures)), skipped)


def series_key(measurement: Measurement) -> SeriesKey:
    parameters = repr(sorted(measurement.parameters.items()))
    return measurement.benchmark, measurement.metric, measurement.unit, parameters


def stamp(file: Path) -> Stamp:
    """Return what changes whenever the file, or a file in the folder, is written or replaced."""
    try:
        status = max(map(Path.stat, [file, *file.rglob("*")]), key=lambda found: found.st_ctime_ns)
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
        found.model_copy(
            update={
                "benchmark": _joined(prefix, found.benchmark),
                "parameters": _merge(parameters, found.parameters),
                # The testbed is the machine that ran the command, whatever the file says.
                "machine": None,
                "testbed": None,
            }
        )
        for found in outcome.measurements
    ]
    failures = [
        Failure(
            benchmark=_joined(prefix, found.benchmark),
            message=f"{found.benchmark or file.name}: {found.message}",
        )
        for found in outcome.failures
    ]
    return Measured(measurements, failures)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if name else prefix


def _merge(declared: Parameters, from_file: Parameters) -> Parameters:
    renamed = {
        f"result.{key}" if key in declared else key: found for key, found in from_file.items()
    }
    return declared | renamed
