"""Times work in this process: wall time, CPU time and peak memory, including child processes."""

import resource
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import psutil

from nightbench.cores import allowed_cpus
from nightbench.errors import InputError
from nightbench.model import Measurement, Parameters, median_deviation
from nightbench.runtime.locks import measurement_lock

_MEMORY_INTERVAL_S = 0.05
# Listing descendants reads every process of the machine, so it is done less often.
_READINGS_PER_LISTING = 5
_DISTURBING_SHARE = 0.15
# The system counts CPU time in ticks of 10 ms; less than a few of them is rounding.
_ROUNDING_S = 0.05

Result = TypeVar("Result")
Work = Callable[[], object]
_UNSTABLE_SPREAD = 0.10


@dataclass(frozen=True)
class Sample:
    wall_s: float
    cpu_s: float
    peak_memory_bytes: int
    """Resident memory, summed over the tree: pages that processes share count once for each."""
    other_cpu_s: float
    """The CPU time that the rest of the machine used on our cores meanwhile."""

    @property
    def other_cpu_share(self) -> float:
        if not self.other_cpu_s:
            return 0.0
        return min(1.0, self.other_cpu_s / (self.wall_s * len(allowed_cpus())))

    @property
    def disturbed(self) -> bool:
        return self.other_cpu_share > _DISTURBING_SHARE


def take_sample(work: Callable[[], Result]) -> tuple[Result, Sample]:
    """Run ``work`` once. The caller holds the measurement lock."""
    memory = _MemoryWatcher()
    memory.start()
    try:
        machine_before, tree_before = machine_cpu_s(), _tree_cpu_s()
        own_before, started = time.process_time(), time.perf_counter()
        result = work()
        wall_s, own_s = time.perf_counter() - started, time.process_time() - own_before
        cpu_s = own_s + max(0.0, _tree_cpu_s() - tree_before)
        other_cpu_s = others_cpu_s(machine_before, cpu_s)
    finally:
        peak_memory_bytes = memory.finish()
    return result, Sample(wall_s, cpu_s, peak_memory_bytes, other_cpu_s)


def retake_if_disturbed(samples: list[Sample], take: Callable[[], Sample]) -> None:
    """Take the most disturbed sample again, and keep the quieter of the two."""
    worst = max(samples, key=lambda sample: sample.other_cpu_share)
    if worst.disturbed and (again := take()).other_cpu_share < worst.other_cpu_share:
        samples[samples.index(worst)] = again


def _tree_cpu_s() -> float:
    """Return the CPU time of all descendants, living or ended."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = ended.ru_utime + ended.ru_stime
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def others_cpu_s(machine_before: float, own_s: float) -> float:
    """Return the CPU time of other processes since ``machine_before`` was read."""
    used_s = machine_cpu_s() - machine_before - own_s
    return used_s if used_s >= _ROUNDING_S else 0.0


def machine_cpu_s() -> float:
    allowed = set(allowed_cpus())
    return sum(
        times.user + times.nice + times.system + getattr(times, "steal", 0.0)
        for cpu, times in enumerate(psutil.cpu_times(percpu=True))
        if cpu in allowed
    )


class _MemoryWatcher(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._finished = threading.Event()
        self._peak = 0
        self._list_tree()
        self._read()

    def run(self) -> None:
        readings = 0
        while not self._finished.wait(_MEMORY_INTERVAL_S):
            if readings % _READINGS_PER_LISTING == 0:
                self._list_tree()
            self._read()
            readings += 1

    def finish(self) -> int:
        self._finished.set()
        self.join()
        self._read()
        return self._peak

    def _list_tree(self) -> None:
        this = psutil.Process()
        self._tree = [this, *this.children(recursive=True)]

    def _read(self) -> None:
        resident = 0
        for process in self._tree:
            with suppress(psutil.Error):
                resident += process.memory_info().rss
        self._peak = max(self._peak, resident)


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
        """A sentence on why the median is unreliable and what to try, or None."""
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
        """Return the wall time, the CPU time and the peak memory as measurements."""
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
