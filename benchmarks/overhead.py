"""Measures what a run costs beyond its benchmarks: ``python -m benchmarks.overhead``."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from nightbench.render.terminal import show

MANY = 7
TURNS = 5
EMPTY_JOB = """
import dagster as dg

with dg.DagsterInstance.get() as instance:
    dg.materialize([dg.asset(name="empty")(lambda: None)], instance=instance)
"""


def cpu_s_of_a_run(project: Path) -> float:
    command = [sys.executable, "-P", "-m", "nightbench", "run", "custom"]
    return cpu_s(command, project, NIGHTBENCH_HOME=str(project / "home"))


def cpu_s_of_dagster_alone(project: Path) -> float:
    """Time one empty asset, on the instance that a run in ``project`` has set up."""
    instance = str(project / "home/dagster")
    return cpu_s([sys.executable, "-c", EMPTY_JOB], project, DAGSTER_HOME=instance)


def cpu_s(command: list[str], folder: Path, **variables: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    costs: dict[int | str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        projects = {size: Path(folder, str(size)) for size in (1, MANY)}
        for size, project in projects.items():
            project.mkdir()
            tables = (f'[benchmarks.b{number}]\ncommand = "true"\n' for number in range(size))
            (project / "nightbench.toml").write_text("".join(tables))
            cpu_s_of_a_run(project)  # The first run also sets Dagster up.
        for _ in range(TURNS):
            for size, project in projects.items():
                costs[size].append(cpu_s_of_a_run(project))
            costs["Dagster"].append(cpu_s_of_dagster_alone(projects[1]))
    one, many, dagster = (statistics.median(costs[key]) for key in (1, MANY, "Dagster"))
    show(f"one benchmark: {one:.2f} s of CPU, {one / dagster:.2f} times Dagster's cost")
    show(f"each further benchmark: {(many - one) / (MANY - 1):.2f} s")
    show(f"one empty asset on Dagster alone: {dagster:.2f} s")


if __name__ == "__main__":
    main()
