"""Times the commands on years of history: ``python -m benchmarks.history``. It needs ``mongod``.

With ``--release PYTHON`` it only times ``check`` and ``list``, beside an earlier release's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from shutil import copy, rmtree
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.detection.series import NOISES, USUAL, steady
from benchmarks.targets import Target, show_targets
from nightbench.figures import Table
from nightbench.render.terminal import show_table
from tests.support.mongo import running_mongod

PUSHED_VALUES = 20_000
TURNS = 5
COMMANDS = {"check": ["history", "check"], "list one series": ["history", "list", "b7"]}
# One testbed for all, so that a run makes the detector go over the whole history again.
SETTINGS = """
[history]
testbed = "bench"
[benchmarks.nothing]
command = "true"
repeats = 1
warmup = 0
"""


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    memory_mb: float


@dataclass(frozen=True)
class Installation:
    folder: Path
    python: str = sys.executable

    def cost(self, home: str, *arguments: object, **variables: str) -> Cost:
        command = [self.python, "-P", "-m", "nightbench", *map(str, arguments)]
        environment = {**os.environ, "NIGHTBENCH_HOME": str(self.folder / home), **variables}
        log, started = self.folder / "log", time.perf_counter()
        with log.open("w") as file:
            child = subprocess.Popen(
                command, env=environment, cwd=self.folder, stdout=file, stderr=file
            )
            _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        assert child.returncode == ("check" in arguments), log.read_text()[-2000:]
        cpu_s = usage.ru_utime + usage.ru_stime
        return Cost(time.perf_counter() - started, cpu_s, usage.ru_maxrss * 1024 / 1e6)


def write_table(path: Path, values: np.ndarray) -> Path:
    start = datetime.now(UTC) - timedelta(days=values.shape[1] + 1)
    with path.open("w") as file:
        file.write("name,value,unit,time,commit\n")
        for night, column in enumerate(values.T):
            rest = f"s,{start + timedelta(days=night):%Y-%m-%d},{night:07x}\n"
            file.writelines(f"b{at},{value:.6g},{rest}" for at, value in enumerate(column.tolist()))
    return path


def reading_costs(installation: Installation) -> dict[str, Cost]:
    """The check and the report each start without the detector's kept answers."""
    costs = {"list one series": installation.cost("years", "history", "list", "b7")}
    for name, arguments in {"check": ["history", "check"], "report": ["report"]}.items():
        rmtree(installation.folder / "years" / "cache", ignore_errors=True)
        costs[name] = installation.cost("years", *arguments)
    installation.cost("warm-up", "run", "custom")
    costs["run, with no history"] = installation.cost("empty", "run", "custom")
    costs["run"] = installation.cost("years", "run", "custom")
    return costs


def first_push(installation: Installation, table: Path, uri: str) -> Cost:
    installation.cost("pushed", "history", "import", table)
    address = f"{uri}/pushed"
    return installation.cost("pushed", "history", "push", NIGHTBENCH_MONGO_URI=address)


def measure(values: np.ndarray, folder: Path) -> dict[str, Cost]:
    installation = Installation(folder)
    (folder / "mongod").mkdir()
    years = write_table(folder / "years.csv", values)
    costs = {"import": installation.cost("years", "history", "import", years)}
    costs |= reading_costs(installation)
    pushed = write_table(folder / "pushed.csv", values[:200, : PUSHED_VALUES // 200])
    with running_mongod(folder / "mongod") as server:
        costs["first push"] = first_push(installation, pushed, server.uri)
    return costs


def beside_release(release: str, history: Path, folder: Path) -> None:
    """Time both in turns: first without the detector's kept answers, then with them."""
    sides = {"release": Installation(folder, release), "today": Installation(folder)}
    for home, installation in sides.items():
        (folder / home).mkdir()
        copy(history, folder / home / "history.sqlite")
        installation.cost(home, "history", "runs")  # This upgrades the file.
    costs = defaultdict(list)
    for _, command, (home, installation) in product(range(TURNS), COMMANDS, sides.items()):
        rmtree(folder / home / "cache", ignore_errors=True)
        costs[f"{command}, first", home].append(installation.cost(home, *COMMANDS[command]))
        if command != "check":
            installation.cost(home, *COMMANDS["check"])
        costs[f"{command}, again", home].append(installation.cost(home, *COMMANDS[command]))
    records, targets = [], []
    for name in dict.fromkeys(name for name, _ in costs):
        record: dict[str, str | float] = {"command": name}
        for home in sides:
            record[f"{home} (s)"] = statistics.median(cost.wall_s for cost in costs[name, home])
            record[f"{home} (CPU s)"] = statistics.median(cost.cpu_s for cost in costs[name, home])
        records.append(record)
        turns = zip(costs[name, "release"], costs[name, "today"], strict=True)
        ratio = statistics.median(old.wall_s / new.wall_s for old, new in turns)
        targets.append(Target(f"{name}: times as fast as the release", ratio, at_least=2))
    show_table(Table.from_records("Beside the release", records))
    show_targets(targets)


def generated(series: int, nights: int) -> np.ndarray:
    values = np.array([steady(NOISES[USUAL], seed, nights) for seed in range(series)])
    values[::20, nights * 9 // 10 :] *= 1.3
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--release", metavar="PYTHON", help="one that has the earlier release")
    parser.add_argument(
        "--history", type=Path, metavar="FILE", help="with --release: made if missing, and kept"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "nightbench.toml").write_text(SETTINGS)
        if options.release:
            release, history = (
                str(Path(options.release).absolute()),
                options.history or folder / "kept",
            )
            if not history.exists():
                years = write_table(folder / "years.csv", generated(options.series, options.nights))
                Installation(folder, release).cost("years", "history", "import", years)
                copy(folder / "years" / "history.sqlite", history)
            beside_release(release, history, folder)
            return
        costs = measure(generated(options.series, options.nights), folder)
    records: list[dict[str, str | float]] = [
        {"command": name, "seconds": cost.wall_s, "CPU seconds": cost.cpu_s, "MB": cost.memory_mb}
        for name, cost in costs.items()
    ]
    show_table(
        Table.from_records(f"{options.series:,} series of {options.nights:,} nights", records)
    )
    seconds = {name: cost.wall_s for name, cost in costs.items()}
    added = seconds["run"] - seconds["run, with no history"]
    show_targets(
        [
            Target("seconds to list one series", seconds["list one series"], at_most=2),
            Target("seconds to check", seconds["check"], at_most=6),
            Target("seconds to report", seconds["report"], at_most=6),
            Target("seconds that the history adds to a run", added, at_most=6),
            Target("import's memory (MB)", costs["import"].memory_mb, at_most=600),
        ]
    )


if __name__ == "__main__":
    main()
