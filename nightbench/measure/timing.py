"""Repeated, interleaved timing under the measurement lock."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from nightbench.errors import InputError
from nightbench.measure.sampling import Sample, retake_if_disturbed, take_sample
from nightbench.model import Measurement, Parameters, median_deviation
from nightbench.runtime.locks import measurement_lock

Work = Callable[[], object]

_UNSTABLE_SPREAD = 0.10


@dataclass(frozen=True)
class Timing:
    samples: list[Sample]

    @property
    def median_s(self) -> float:
        return statistics.median(sample.wall_s for sample in self.samples)

    @property
    def spread_s(self) -> float:
        """The median absolute deviation of the wall time."""
        return median_deviation([sample.wall_s for sample in self.samples])

    @property
    def cpu_s(self) -> float:
        return statistics.median(sample.cpu_s for sample in self.samples)

    @property
    def peak_memory_bytes(self) -> int:
        return max(sample.peak_memory_bytes for sample in self.samples)

    @property
    def other_cpu_share(self) -> float:
        return statistics.median(sample.other_cpu_share for sample in self.samples)

    @property
    def warning(self) -> str | None:
        """Why the median is unreliable, and what to try."""
        if 2 * sum(sample.disturbed for sample in self.samples) >= len(self.samples):
            return (
                f"Other processes used {self.other_cpu_share:.0%} of the CPU meanwhile. "
                "Stop them, or measure at a quieter hour."
            )
        if self.spread_s > _UNSTABLE_SPREAD * self.median_s:
            return (
                f"The samples differ by {self.spread_s / self.median_s:.0%}. "
                "Use more repeats or a larger input."
            )
        return None

    def measurements(self, benchmark: str, parameters: Parameters) -> list[Measurement]:
        """Wall time, CPU time and peak memory, in that order, ready for the history."""
        metrics: list[tuple[str, str, list[float]]] = [
            ("wall_time", "s", [sample.wall_s for sample in self.samples]),
            ("cpu_time", "s", [sample.cpu_s for sample in self.samples]),
            ("peak_memory", "B", [sample.peak_memory_bytes for sample in self.samples]),
        ]
        return [
            Measurement(
                benchmark=benchmark,
                metric=metric,
                unit=unit,
                samples=samples,
                parameters=parameters,
                other_cpu_share=self.other_cpu_share,
                warning=self.warning if unit == "s" else None,
            )
            for metric, unit, samples in metrics
        ]


def time_work(
    name: str, work: Work, *, repeats: int = 5, warmup: int = 1, set_up: Work | None = None
) -> Timing:
    """Time one piece of work. ``set_up`` runs, untimed, before each call."""
    set_ups = {name: set_up} if set_up else None
    return time_interleaved({name: work}, repeats=repeats, warmup=warmup, set_ups=set_ups)[name]


def time_interleaved(
    works: Mapping[str, Work],
    *,
    repeats: int = 5,
    warmup: int = 1,
    set_ups: Mapping[str, Work] | None = None,
) -> dict[str, Timing]:
    """Time pieces of work in turns, so that a drifting machine slows them all alike.

    A sample that other processes disturbed is taken again, once for each piece of work.
    """
    if repeats < 1:
        raise InputError(f"repeats is {repeats}", remedy="Ask for at least 1.")

    def sample(name: str) -> Sample:
        if set_ups and name in set_ups:
            set_ups[name]()
        return take_sample(works[name])[1]

    samples: dict[str, list[Sample]] = {name: [] for name in works}
    with measurement_lock(", ".join(works)):
        for name in list(works) * warmup:
            sample(name)
        for turn in range(repeats):
            # Reversing every other turn keeps any one of them from always running first.
            for name in reversed(list(works)) if turn % 2 else works:
                samples[name].append(sample(name))
        for name, taken in samples.items():
            retake_if_disturbed(taken, partial(sample, name))
    return {name: Timing(taken) for name, taken in samples.items()}
