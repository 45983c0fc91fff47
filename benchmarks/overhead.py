"""Measures what a run costs beyond its benchmarks: ``python -m benchmarks.overhead``."""

import argparse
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
THIS_CHECKOUT = Path(__file__).resolve().parents[1]
EMPTY_JOB = """
import dagster as dg

with dg.DagsterInstance.get() as instance:
    dg.materialize([dg.asset(name="empty")(lambda: None)], instance=instance)
"""


def cpu_s_of_a_run(project: Path, checkout: Path) -> float:
    command = [sys.executable, "-P", "-m", "nightbench", "run", "custom"]
    return cpu_s(command, project, NIGHTBENCH_HOME=str(project / "home"), PYTHONPATH=str(checkout))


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, help="Another checkout of Nightbench to measure.")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    cases = {"one": (1, THIS_CHECKOUT), "many": (MANY, THIS_CHECKOUT)}
    if options.beside:
        if not (options.beside / "nightbench").is_dir():
            parser.error(f"{options.beside} is no checkout of Nightbench")
        cases["other"] = (1, options.beside.resolve())
    costs: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for name, (size, checkout) in cases.items():
            (project := Path(folder, name)).mkdir()
            tables = (f'[benchmarks.b{number}]\ncommand = "true"\n' for number in range(size))
            (project / "nightbench.toml").write_text("".join(tables))
            cpu_s_of_a_run(project, checkout)  # The first run also sets Dagster up.
        for _ in range(options.turns):
            for name, (_, checkout) in cases.items():
                costs[name].append(cpu_s_of_a_run(Path(folder, name), checkout))
            costs["Dagster"].append(cpu_s_of_dagster_alone(Path(folder, "one")))
    one, many, dagster = (statistics.median(costs[key]) for key in ("one", "many", "Dagster"))
    show(f"one benchmark: {one:.2f} s of CPU, {one / dagster:.2f} times Dagster's cost")
    show(f"each further benchmark: {(many - one) / (MANY - 1):.2f} s")
    show(f"one empty asset on Dagster alone: {dagster:.2f} s")
    if options.beside:
        other = statistics.median(costs["other"])
        show(f"one benchmark in the other checkout: {other:.2f} s, ratio {one / other:.2f}")


if __name__ == "__main__":
    main()
