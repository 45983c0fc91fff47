"""Defines an importer, the result file that it is given, and the results that it returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from nightbench.formats.hashing import hash_value
from nightbench.formats.units import base_unit, convert
from nightbench.model import Measurement, Parameters
from nightbench.steps import Failure

LARGEST = 1e100
Amount = Annotated[float, Field(ge=0, le=LARGEST)]
"""A time, a size or a rate."""


@dataclass
class Results:
    """The results of one run in a file. A field that the file does not state is None."""

    format: str
    time: datetime | None = None
    commit: str | None = None
    branch: str | None = None
    testbed: str | None = None
    measurements: list[Measurement] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    commit_time: datetime | None = None
    setting: Parameters = field(default_factory=dict)
    """The parameters of the whole run. Its failures do not count against other settings."""
    written: datetime | None = None
    """The last change of the files that were read, if they lie in a folder."""
    _named: Counter[str] = field(default_factory=Counter, init=False, repr=False)

    def add(
        self,
        benchmark: str,
        metric: str,
        unit: str,
        samples: Sequence[float],
        *,
        lower_is_better: bool | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        """Add a measurement. Without ``lower_is_better``, a well-known name or unit decides."""
        stated = {} if lower_is_better is None else {"lower_is_better": lower_is_better}
        self.measurements.append(
            Measurement(
                benchmark=benchmark,
                metric=metric,
                unit=unit,
                samples=list(samples),
                parameters=parameters or {},
                **stated,
            )
        )

    def add_value(self, benchmark: str, metric: str, value: float, unit: str, **rest: Any) -> None:
        """Add one value in its base unit: 3 ms/op becomes 0.003 s. NaN is added as a failure."""
        if not abs(value) < LARGEST:
            self.fail(benchmark, f"{metric} is {value!s:.20}, which is no measurement")
            return
        plain = base_unit(unit)[0]
        shown = plain.removesuffix("/op").removesuffix("/iter")
        self.add(benchmark, metric, shown, [convert(value, unit, plain)], **rest)

    def fail(self, benchmark: str, message: str) -> None:
        self.failures.append(Failure(benchmark=benchmark, message=message))

    def distinct(self, benchmark: str, parameters: Parameters | None = None) -> str:
        """Number a repeated name (``name #2``), for formats in which a repeat is different work."""
        key = repr((benchmark, sorted((parameters or {}).items())))
        self._named[key] += 1
        return benchmark if self._named[key] == 1 else f"{benchmark} #{self._named[key]}"

    def pooled_measurements(self) -> list[Measurement]:
        """Return one measurement for each series, with all the samples that the file has for it."""
        pools: dict[tuple[object, ...], list[Measurement]] = {}
        for item in self.measurements:
            key = (item.benchmark, item.metric, item.unit, item.lower_is_better)
            pools.setdefault((*key, *sorted(item.parameters.items())), []).append(item)
        return [pool[0] if len(pool) == 1 else _pooled(pool) for pool in pools.values()]


def _pooled(pool: list[Measurement]) -> Measurement:
    return pool[0].model_copy(update={"samples": [x for item in pool for x in item.samples]})


def hardware_name(cores: object, *description: object) -> str | None:
    """Return a testbed name made from the hardware that a file describes, not its host name."""
    return f"imported-{cores}c-{hash_value(description)[:6]}" if isinstance(cores, int) else None


def metric_of(unit: str) -> str:
    """Choose a metric's name from its unit, for formats that do not name the metric."""
    amount, _, per = base_unit(unit)[0].partition("/")
    if amount == "s" and per in ("", "op", "iter"):
        return "wall_time"
    return "throughput" if per == "s" else "value"
