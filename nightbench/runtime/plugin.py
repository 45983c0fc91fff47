"""A script of ours that runs in the user's interpreter, beside the function that is measured."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightbench.errors import NightbenchError


class Skipped(NightbenchError):  # noqa: N818
    """A suite's member asked not to be measured, which is no failure."""


@dataclass(frozen=True)
class Plugin:
    """The script may import only the standard library and the user's own packages.

    What it defines depends on its part:

    - An adapter runs a suite's members. Its ``serve(options, server)`` calls ``server.serve``
      with a function that imports the member, and after ``server.fork()`` hands it to
      ``server.measure``. ``options["member"]`` comes with each request instead.
    - A profiler has ``profile(run, calls, options)``. That is called after the set-up, ``run(n)``
      makes n calls, and ``calls`` is the most that one process may make, or None. It may have
      ``start(options)``, called before the user's code is imported, ``before_setup(options)``,
      called after the fork, and ``finish(answer, options)``, called after the teardown.
    - A question has ``answer(options)``.
    """

    script: Path
    options: dict[str, Any] = field(default_factory=dict)
    """They travel as JSON."""

    def as_request(self) -> dict[str, Any]:
        return {"script": str(self.script), "options": self.options}
