"""What a run costs beyond its benchmarks, beside the release: ``python -m benchmarks.overhead``."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.release import release_python
from benchmarks.targets import Target, show_targets
from nightbench.render.terminal import show

MANY = 7
TURNS = 5
EMPTY_JOB = """
import dagster as dg

with dg.DagsterInstance.get() as instance:
    dg.materialize([dg.asset(name="empty")(lambda: None)], instance=instance)
"""


def cpu_s_of_a_run(python: str, project: Path) -> float:
    command = [python, "-P", "-m", "nightbench", "run", "custom"]
    return cpu_s(command, project, NIGHTBENCH_HOME=str(project / "home"))


def cpu_s_of_dagster_alone(project: Path) -> float:
    """One empty asset, on the instance that a run in ``project`` has set up."""
    instance = str(project / "home/dagster")
    return cpu_s([sys.executable, "-c", EMPTY_JOB], project, DAGSTER_HOME=instance)


def cpu_s(command: list[str], folder: Path, **variables: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    costs: dict[tuple[str, int], list[float]] = defaultdict(list)
    with release_python() as release, tempfile.TemporaryDirectory() as folder:
        pythons = {"today": sys.executable, "release": release}
        projects = {(name, n): Path(folder, f"{name}{n}") for n in (1, MANY) for name in pythons}
        for (name, size), project in projects.items():
            project.mkdir()
            tables = (f'[benchmarks.b{number}]\ncommand = "true"\n' for number in range(size))
            (project / "nightbench.toml").write_text("".join(tables))
            cpu_s_of_a_run(pythons[name], project)  # The first run also sets Dagster up.
        for _ in range(TURNS):
            for (name, size), project in projects.items():
                costs[name, size].append(cpu_s_of_a_run(pythons[name], project))
            costs["Dagster", 1].append(cpu_s_of_dagster_alone(projects["today", 1]))
    median = {key: statistics.median(each) for key, each in costs.items()}
    further = {name: (median[name, MANY] - median[name, 1]) / (MANY - 1) for name in pythons}
    for name in pythons:
        show(f"{name}: {median[name, 1]:.2f} s of CPU, and {further[name]:.2f} s for each further")
    show(f"one empty asset on Dagster alone: {median['Dagster', 1]:.2f} s")
    show_targets(
        [
            Target("one benchmark", median["today", 1] / median["release", 1], at_most=1 / 2),
            Target("each further one", further["today"] / further["release"], at_most=1 / 3),
        ]
    )


if __name__ == "__main__":
    main()
