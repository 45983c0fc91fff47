"""A script of ours that runs in the team's interpreter, beside the function that is measured."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightbench.errors import NightbenchError


class Skipped(NightbenchError):  # noqa: N818
    """An adapter's benchmark asked not to be measured, which is no failure."""


@dataclass(frozen=True)
class Plugin:
    """The script may import only the standard library and the team's own packages.

    What it defines depends on its part:

    - An adapter has ``serve(options, parameters, measure)``. It calls
      ``measure(function, args=(), kwargs=None, before_each=None, calls=None, warmup=None)`` once,
      or returns the reason why the benchmark is skipped.
    - A probe has any of ``start(options)``, ``synchronize()``, ``observe(call, options)`` and
      ``observe_result(result, options)``. The last two return a list of dicts, each with
      ``metric``, ``unit`` and ``value``.
    - A profiler has ``profile(run, calls, options)``, where ``run(n)`` makes n calls.
    - A question has ``answer(options)``.
    """

    script: Path
    options: dict[str, Any] = field(default_factory=dict)
    """They travel as JSON."""

    def as_request(self) -> dict[str, Any]:
        return {"script": str(self.script), "options": self.options}
