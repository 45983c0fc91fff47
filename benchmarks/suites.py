"""The gate on whole suites, while two other processes are busy on and off.

    python -m benchmarks.suites real CLONE [--runs 20] [--python PYTHON]
    python -m benchmarks.suites generated [--sizes 100 1000]

CLONE is a project with an asv or pytest suite, such as Textualize/rich. It is only read. An asv
suite is also given to ``asv continuous``.
"""

import argparse
import json
import random
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.asv_peer import asv_continuous
from benchmarks.gate.load import busy_machine
from benchmarks.gate.projects import Finished, commit, git, run_nightbench
from benchmarks.targets import Target, show_targets

_FUNCTIONS_IN_A_MODULE = 20
_SLOWER = 5
_FUNCTION = """
def work_{number}():
    total = 0
    for step in range({steps}):
        total += step * step % 7
    return total
"""
_MEMBER = """
class Work{number}:
    def setup(self):
        self.work = part.work_{number}

    def time_work(self):
        self.work()
"""


def real(clone: Path, folder: Path, runs: int, python: str | None) -> Iterator[Target]:
    """The harmless commit adds a comment to every Python file, so that each is compiled anew."""
    root = folder / clone.name
    git(folder, "clone", str(clone), str(root))
    git(root, "switch", "--force-create", "base")
    run_nightbench(root, "init")
    text = (root / "nightbench.toml").read_text()
    if python:
        text = re.sub(r"(?m)^((asv|pytest) = .*)$", rf"\1\npython = {json.dumps(python)}", text)
    commit(root, {"nightbench.toml": text})
    git(root, "switch", "--create", "docs")
    commit(root, {"docs/another-page.md": "More to read.\n"})
    docs = _logged("docs alone", run_nightbench(root, "gate", "--base=base", "--json"))
    git(root, "switch", "--create", "harmless", "base")
    sources = {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*.py")}
    for name, source in sources.items():
        (root / name).write_bytes(source + b"\n# Changed.\n")
    git(root, "commit", "--all", "--message=Change nothing")
    gate = ["gate", "--base=base", "--all", "--json"]
    tries = [_logged(f"run {number + 1}", run_nightbench(root, *gate)) for number in range(runs)]
    seconds = statistics.median(done.seconds for done in tries)
    count = len(tries[0].results)
    passed = sum(done.exit_code == 0 for done in tries)
    cpu_s = statistics.median(done.cpu_s for done in tries)
    yield Target(f"seconds for {count} benchmarks, median", seconds)
    yield Target("CPU-seconds a benchmark, median", cpu_s / count, at_most=1.5)
    yield Target(f"exits with 0 ({passed} of {runs})", passed / runs, at_least=19 / 20)
    yield Target("docs alone exits with", docs.exit_code, at_most=0)
    yield Target("seconds for docs alone", docs.seconds, at_most=10)
    if suite := re.search(r'(?m)^asv = "(.*)"', text):
        peer = asv_continuous(root, root / suite[1], "base", "harmless", folder / "asv")
        print(f"  asv: {peer.seconds:.0f} s, {len(peer.slower)} of {peer.compared} called slower")
        yield Target("times as fast as asv continuous", peer.seconds / seconds, at_least=3)


def generated(folder: Path, sizes: list[int]) -> Iterator[Target]:
    """Five benchmarks get 10% more steps. Calls take from about 20 µs to 1 ms."""
    costs = []
    for size in sizes:
        root, generator = folder / f"generated-{size}", random.Random(size)
        steps = [round(400 * 50 ** generator.random(), -1) for _ in range(size)]
        slower = generator.sample(range(size), _SLOWER)
        root.mkdir()
        git(root, "init", "--initial-branch=main")
        settings = {"nightbench.toml": '[benchmarks.all]\nasv = "benchmarks"\n'}
        commit(root, settings | _project(steps))
        git(root, "switch", "--create", "change")
        commit(root, _project([n * 1.1 if at in slower else n for at, n in enumerate(steps)]))
        for flags, minutes in ((["--all"], 15), ([], 3)):
            name = f"{size:,} {'with --all' if flags else 'with selection'}"
            done = _logged(name, run_nightbench(root, "gate", "--json", *flags))
            accused = {
                int(re.findall(r"Work(\d+)", result["benchmark"])[0])
                for result in done.results
                if result["verdict"] == "slower"
            }
            yield Target(f"{name}: found", len(accused & set(slower)), at_least=_SLOWER)
            yield Target(f"{name}: others accused", len(accused - set(slower)), at_most=0)
            yield Target(f"{name}: minutes", done.seconds / 60, at_most=minutes)
            costs += [done] if flags else []
    growth = sizes[-1] / sizes[0]
    yield Target(
        "time over linear growth", costs[-1].seconds / costs[0].seconds / growth, at_most=1.2
    )
    yield Target(
        "memory over linear growth", costs[-1].peak_mib / costs[0].peak_mib / growth, at_most=1.2
    )


def _project(steps: list[float]) -> dict[str, str]:
    files = {"lib/__init__.py": "", "benchmarks/__init__.py": ""}
    for number, count in enumerate(steps):
        part = f"part_{number // _FUNCTIONS_IN_A_MODULE}"
        library, suite = f"lib/{part}.py", f"benchmarks/{part}.py"
        files[library] = files.get(library, "") + _FUNCTION.format(
            number=number, steps=round(count)
        )
        files[suite] = files.get(suite, f"from lib import {part} as part\n")
        files[suite] += _MEMBER.format(number=number)
    return files


def _logged(name: str, done: Finished) -> Finished:
    open_results = [
        f"{result['benchmark']} {result['metric']} {result['ratio'] or 0:.3f}"
        for result in done.results
        if result["verdict"] == "slower" or not result["conclusive"]
    ]
    print(
        f"  {name}: exit {done.exit_code}, {done.seconds:.1f} s, {done.cpu_s:.1f} CPU-s, "
        f"{done.peak_mib:.0f} MiB, not cleared: {', '.join(open_results) or 'none'}",
        flush=True,
    )
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    on_real = parts.add_parser("real")
    on_real.add_argument("clone", type=lambda text: Path(text).resolve())
    on_real.add_argument("--runs", type=int, default=20)
    on_real.add_argument("--python", help="the interpreter that has the project's packages")
    parts.add_parser("generated").add_argument("--sizes", type=int, nargs="+", default=[100, 1000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nightbench-suites-") as folder, busy_machine():
        if options.part == "real":
            targets = list(real(options.clone, Path(folder), options.runs, options.python))
        else:
            targets = list(generated(Path(folder), options.sizes))
    print()
    show_targets(targets)


if __name__ == "__main__":
    main()
