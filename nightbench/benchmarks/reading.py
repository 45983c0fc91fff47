"""A timed part that has been started, and what is read from it when it ends."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nightbench.benchmarks.launch import Launch
from nightbench.benchmarks.results import observed
from nightbench.errors import NightbenchError
from nightbench.measure import Sample
from nightbench.model import Measurement, Parameters
from nightbench.runtime.plugin import Skipped


@dataclass(frozen=True)
class Reading:
    sample: Sample
    """Its times are those of one call."""
    observed: list[Measurement] = field(default_factory=list)
    """What the probes saw."""
    calls: int = 1
    has_fixed_calls: bool = False
    """Whether more calls would measure something else, as they do without a warm-up."""
    prepares_each_call: bool = False


@dataclass(frozen=True)
class Started:
    series_name: str
    parameters: Parameters
    launch: Launch
    answer_file: Path | None
    """Where a function's process answers."""

    def finish(self) -> Reading:
        whole = self.launch.finish()
        if self.answer_file is None:
            return Reading(whole)
        call = self.answer()
        # Scaled, so that the share of the CPU that others took stays what it was.
        other_cpu_s = whole.other_cpu_s * call["wall_s"] / whole.wall_s
        return Reading(
            replace(whole, wall_s=call["wall_s"], cpu_s=call["cpu_s"], other_cpu_s=other_cpu_s),
            [observed(self.series_name, self.parameters, each) for each in call["observed"]],
            calls=call["calls"],
            has_fixed_calls=call["is_fixed"],
            prepares_each_call=call["prepares"],
        )

    def answer(self) -> dict[str, Any]:
        if self.answer_file is None:
            return {}
        if not self.answer_file.exists():
            raise NightbenchError("the function ended its process instead of returning")
        answer: dict[str, Any] = json.loads(self.answer_file.read_bytes())
        if "skipped" in answer:
            raise Skipped(answer["skipped"])
        if not answer:
            raise NightbenchError(f"the benchmark measured nothing{self.launch.last_words()}")
        return answer
