"""The timed part of a command or a function, from its start to what is read when it ends."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from nightbench.benchmarks.activity import running_processes
from nightbench.benchmarks.launch import Launch
from nightbench.benchmarks.servers import Worker
from nightbench.measure import Sample, machine_cpu_s, others_cpu_s


@dataclass(frozen=True)
class Reading:
    sample: Sample
    """Its times are those of one call."""
    observed: list[tuple[str, str, float]] = field(default_factory=list)
    """The metric, unit and value of what the probes saw."""
    calls: int = 1
    first_call_s: float | None = None
    mean_s: float | None = None
    """The mean time of a call, if the sample's is a median."""
    has_fixed_calls: bool = False
    is_cold: bool = False
    """True if no warm-up came first, so that more calls would measure something else."""
    prepares_each_call: bool = False
    was_forked: bool = False


class StartedCommand:
    def __init__(self, launch: Launch) -> None:
        self.mark, self.go, self.is_done = launch.mark, launch.go, launch.has_ended
        self.strangers = running_processes() - {str(launch.pid)}
        self._launch = launch

    def finish(self) -> Reading:
        return Reading(self._launch.finish())


class StartedFunction:
    def __init__(self, worker: Worker, order: dict[str, Any], adds_up_memory: bool) -> None:
        self.mark, self.strangers = worker.server.mark, worker.strangers
        self._worker = worker
        self._order = {"order": "sample", "calls": None, "marks": None, **order}
        worker.tree_bytes = 0 if adds_up_memory else None

    def go(self) -> None:
        self._machine_before, self._began = machine_cpu_s(), monotonic()
        self._worker.send(**self._order)

    def is_done(self) -> bool:
        worker = self._worker
        return worker.server.peek() is not None or monotonic() - self._began > worker.timeout_s

    def finish(self) -> Reading:
        worker = self._worker
        if worker.server.peek() is None:
            worker.check(monotonic() - self._began)
        call = worker.receive()
        # Scaled to one call, so that the share of the CPU that others took stays what it was.
        other_cpu_s = others_cpu_s(self._machine_before, call["used_s"])
        other_cpu_s *= call["wall_s"] / (monotonic() - self._began)
        summary = worker.finish()
        peak_bytes = max(summary["peak_memory"], worker.tree_bytes or 0)
        return Reading(
            Sample(call["wall_s"], call["cpu_s"], peak_bytes, other_cpu_s),
            call["observed"],
            calls=call["calls"],
            first_call_s=summary["first_call_s"],
            has_fixed_calls=bool(worker.ready["calls"]),
            is_cold=worker.ready["is_cold"],
            prepares_each_call=worker.ready["prepares"],
            was_forked=worker.is_forked,
        )
