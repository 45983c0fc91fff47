"""What every reader of a result file gives."""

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
    """One run of a file. Whatever the file does not say is None."""

    format: str
    time: datetime | None = None
    commit: str | None = None
    branch: str | None = None
    testbed: str | None = None
    measurements: list[Measurement] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    commit_time: datetime | None = None
    setting: Parameters = field(default_factory=dict)
    """What sets the whole run apart from others of the format, which its failures leave alone."""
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
        """Without a direction, a well-known name or unit gives one."""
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
        """One value, in the plain unit: 3 ms/op becomes 0.003 s. NaN is a failure."""
        if not abs(value) < LARGEST:
            self.fail(benchmark, f"{metric} is {value!s:.20}, which is no measurement")
            return
        plain = base_unit(unit)[0]
        shown = plain.removesuffix("/op").removesuffix("/iter")
        self.add(benchmark, metric, shown, [convert(value, unit, plain)], **rest)

    def fail(self, benchmark: str, message: str) -> None:
        self.failures.append(Failure(benchmark=benchmark, message=message))

    def distinct(self, benchmark: str, parameters: Parameters | None = None) -> str:
        """A name for a further result, where a namesake is other work and not a repetition."""
        key = repr((benchmark, sorted((parameters or {}).items())))
        self._named[key] += 1
        return benchmark if self._named[key] == 1 else f"{benchmark} #{self._named[key]}"

    def pooled_measurements(self) -> list[Measurement]:
        """One for each series, with all the samples that the file gives for it."""
        pools: dict[tuple[object, ...], list[Measurement]] = {}
        for each in self.measurements:
            key = (each.benchmark, each.metric, each.unit, each.lower_is_better)
            pools.setdefault((*key, *sorted(each.parameters.items())), []).append(each)
        return [pool[0] if len(pool) == 1 else _pooled(pool) for pool in pools.values()]


def _pooled(pool: list[Measurement]) -> Measurement:
    return pool[0].model_copy(update={"samples": [one for each in pool for one in each.samples]})


def hardware_name(cores: object, *description: object) -> str | None:
    """A testbed for the hardware that a file describes, never its host name."""
    return f"imported-{cores}c-{hash_value(description)[:6]}" if isinstance(cores, int) else None


def metric_of(unit: str) -> str:
    """For a format that gives a number and a unit, and no name for what was measured."""
    amount, _, per = base_unit(unit)[0].partition("/")
    if amount == "s" and per in ("", "op", "iter"):
        return "wall_time"
    return "throughput" if per == "s" else "value"
