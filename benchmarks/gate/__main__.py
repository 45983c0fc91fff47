"""The gate's figures, each measured while two other processes are busy on and off.

    python -m benchmarks.gate [verdicts] [instructions] [auto] [--scale 1]

The counts need Valgrind.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.gate.load import busy_machine
from benchmarks.gate.projects import KINDS, Project, commit, make_project, nightbench, start
from benchmarks.gate.traps import traps
from benchmarks.targets import Target, show_targets

Result = dict[str, Any]


def verdicts(projects: Sequence[Project], scale: float) -> Iterator[Target]:
    def trials(more: float, count: int) -> list[Result]:
        results = []
        for project in islice(cycle(projects), math.ceil(count * scale)):
            project.change(project.source(more))
            results.append(_logged(f"{project} {more:+.0%}", nightbench(project.root, "gate")))
        return results

    slow, same = trials(0.1, 20), trials(0, 40)
    yield _share(
        "10% slower fails", [result["verdict"] == "slower" for result in slow], at_least=19 / 20
    )
    yield _share("unchanged fails", [result["exit"] == 1 for result in same], at_most=1 / 40)
    yield _share(
        "unchanged is conclusive", [result["conclusive"] for result in same], at_least=18 / 20
    )
    covered = [result["low"] <= 1 <= result["high"] for result in same]
    yield _share("unchanged has 1 in its interval", covered, at_least=0.95)
    seconds = statistics.median(result["seconds"] for result in slow + same)
    yield Target("seconds of the whole command, median", seconds, at_most=20)


def instructions(projects: Sequence[Project], scale: float) -> Iterator[Target]:
    """Two projects are counted at a time, which changes no count."""
    gate = ["gate", "--method=instructions", "--threshold=0.01"]
    chosen = list(islice(cycle(projects), math.ceil(20 * scale)))

    def trials(project: Project) -> tuple[Result, list[Result]]:
        project.change(project.source(0))
        same = _logged(f"{project} +0%", nightbench(project.root, *gate))
        start_up_units = 0.0
        if project.form == "command":  # Its start-up has another share of the count than of time.
            project.change(project.source(1, 0))
            doubled = nightbench(project.root, "compare", "main", "change", *gate[1:])
            start_up_units = project.units * (1 / (doubled["ratio"] - 1) - 1)
        project.change(project.source(0.02, start_up_units))
        count = chosen.count(project)
        return same, [
            _logged(f"{project} +2%", nightbench(project.root, *gate)) for _ in range(count)
        ]

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(trials, dict.fromkeys(chosen)))
    yield _share(
        "2% more instructions fail",
        [result["exit"] == 1 for _, slow in found for result in slow],
        at_least=1,
    )
    worst = max(abs(same["ratio"] - 1) for same, _ in found)
    yield Target("unchanged count is off by, in %", 100 * worst, at_most=0.1)


def auto(projects: Sequence[Project], scale: float) -> Iterator[Target]:
    for number, (name, (before, after, is_slower)) in enumerate(traps().items()):
        rights = []
        for form in ("function", "command"):
            root = projects[0].root.with_name(f"trap-{number}-{form}")
            start(root, form, before)
            commit(root, {"lib.py": after})
            for _ in range(math.ceil(scale)):
                result = _logged(f"{name}, {form}", nightbench(root, "gate"))
                rights.append(result["conclusive"] and result["exit"] == is_slower)
        yield _share(f"right verdicts for {name}", rights, at_least=1)


def _width(result: Result) -> float:
    return math.log(result["high"] / result["low"])


def _logged(name: str, result: Result) -> Result:
    verdict = result["verdict"] if result["conclusive"] else "inconclusive"
    print(
        f"  {name}: {result['ratio']:.4f}, {_width(result):.1%} wide, {result['seconds']:.0f} s, "
        f"{result['rounds']} rounds {result['method']}, {verdict}",
        flush=True,
    )
    return result


def _share(name: str, outcomes: list[bool], **bounds: float) -> Target:
    counted = f"{name} ({sum(outcomes)} of {len(outcomes)})"
    return Target(counted, sum(outcomes) / len(outcomes), **bounds)


def main() -> None:
    parts = {part.__name__: part for part in (verdicts, instructions, auto)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the trials")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    targets: list[Target] = []
    with tempfile.TemporaryDirectory(prefix="nightbench-gate-") as folder:
        projects = [make_project(Path(folder), *kind) for kind in KINDS]
        with busy_machine():
            for name in options.parts or parts:
                print(f"\n{name}", flush=True)
                targets += parts[name](projects, options.scale)
    print()
    show_targets(targets)


if __name__ == "__main__":
    main()
