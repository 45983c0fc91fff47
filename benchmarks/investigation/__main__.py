"""``python -m benchmarks.investigation``: a run before and a run after, as a user starts them."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.gate.load import busy_machine
from benchmarks.investigation.project import Culprit, Project
from benchmarks.targets import Target, show_targets
from nightbench.render.terminal import show


@dataclass(frozen=True)
class Try:
    expected: Culprit | None
    exit_code: int
    blamed: list[Culprit]
    """With no commit or function where a finding names none."""
    seconds: float

    @property
    def is_right(self) -> bool:
        wanted = (1, [self.expected]) if self.expected else (0, [])
        return (self.exit_code, self.blamed) == wanted


def main(
    tries: Annotated[int, typer.Option(min=1, help="With a slow commit, and without.")] = 10,
    share: Annotated[
        float, typer.Option(min=0.1, max=1, help="Of the benchmark's time, in the slow function.")
    ] = 0.7,
) -> None:
    results = []
    with busy_machine(), tempfile.TemporaryDirectory(prefix="nightbench-") as scratch:
        for number in range(2 * tries):
            project = Project(Path(scratch, str(number)), random.Random(number), share)
            results.append(result := _try(project, with_slow_commit=number % 2 == 0))
            kind = "a slow commit" if result.expected else "no slow commit"
            answer = "right" if result.is_right else f"WRONG: {result}"
            show(f"Try {number // 2 + 1}, {kind}: {answer}, in {result.seconds:.0f} s")
    slow = [found for found in results if found.expected]
    clean = [found for found in results if not found.expected]
    named = statistics.fmean(found.is_right for found in slow)
    show_targets(
        [
            Target("share of tries that name the commit and the function", named, at_least=0.9),
            Target("seconds of the longest try", max(found.seconds for found in slow), at_most=300),
            Target("clean tries with a finding", sum(not e.is_right for e in clean), at_most=0),
        ]
    )


def _try(project: Project, *, with_slow_commit: bool) -> Try:
    started = time.monotonic()
    _nightbench(project, "run", "custom").check_returncode()
    expected = project.work_for_a_day(with_slow_commit=with_slow_commit)
    _nightbench(project, "run", "custom").check_returncode()
    checked = _nightbench(project, "history", "check", "--json")
    blamed = []
    for finding in json.loads(checked.stdout)["findings"]:
        changed = (finding["explanation"] or {}).get("changed") or [{}]
        blamed.append(
            Culprit((finding["commit"] or {}).get("id", ""), changed[0].get("function", ""))
        )
    return Try(expected, checked.returncode, blamed, time.monotonic() - started)


def _nightbench(project: Project, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    environment = {**os.environ, "NIGHTBENCH_HOME": str(project.root / ".nightbench")}
    environment.pop("NIGHTBENCH_CONFIG", None)
    command = [sys.executable, "-P", "-m", "nightbench", *arguments]
    return subprocess.run(command, cwd=project.root, env=environment, capture_output=True)


if __name__ == "__main__":
    typer.run(main)
