"""Small git projects whose one benchmark takes about 50 ms, and can be given more work."""

import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TARGET_S = 0.05
WORK = {
    "interpreter": """
def work(units=UNITS):
    counts = {}
    for number in range(100 * units):
        word = str(number % 997)
        counts[word] = counts.get(word, 0) + 1
""",
    "memory": """
BLOCK = bytearray(48 * 2**20)
def work(units=UNITS):
    for number in range(units):
        start = number * 37 % 192 * 2**18
        BLOCK.find(1, start, start + 2**18)
""",
    "native": """
import zlib
TEXT = repr([number * number for number in range(300)]).encode()
def work(units=UNITS):
    for _ in range(units):
        zlib.compress(TEXT, 9)
""",
}
KINDS = [(work, form) for work in WORK for form in ("function", "command")]
COMMAND = f"{shlex.quote(sys.executable)} -S -c 'import lib; lib.work()'"
_IDENTITY = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]


@dataclass(frozen=True)
class Project:
    """The branch main has ``units`` of work."""

    root: Path
    work: str
    form: str
    units: int
    start_up_units: float
    """What a command spends before its work, in units."""

    def __str__(self) -> str:
        return f"{self.work} {self.form}"

    def source(self, more: float, start_up_units: float | None = None) -> str:
        """The library whose benchmark takes ``more`` longer, as a fraction."""
        start_up = self.start_up_units if start_up_units is None else start_up_units
        units = round(self.units + more * (self.units + start_up))
        return f"UNITS = {units}\n{WORK[self.work]}"

    def change(self, source: str) -> None:
        """Commit it on a fresh branch. Even unchanged code differs by a comment."""
        git(self.root, "switch", "--force-create", "change", "main")
        commit(self.root, {"lib.py": f"{source}# Changed.\n"})


def make_project(folder: Path, work: str, form: str) -> Project:
    root = folder / f"{work}-{form}"
    root.mkdir()
    (root / "lib.py").write_text(f"UNITS = 0\n{WORK[work]}")
    start_up_s = _least_cpu_s(root, 0)
    unit_s = (_least_cpu_s(root, 4000) - start_up_s) / 4000
    start_up_s *= form == "command"
    units = round(max(TARGET_S - start_up_s, TARGET_S / 2) / unit_s)
    project = Project(root, work, form, units, start_up_s / unit_s)
    start(root, form, project.source(0))
    return project


def start(root: Path, form: str, source: str) -> None:
    root.mkdir(exist_ok=True)
    line = 'function = "lib:work"' if form == "function" else f"command = {json.dumps(COMMAND)}"
    git(root, "init", "--initial-branch=main")
    commit(root, {"nightbench.toml": f"[benchmarks.work]\n{line}\n", "lib.py": source})


def commit(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    git(root, "add", *files)
    git(root, "commit", "--message=Change")


def git(root: Path, *arguments: str) -> str:
    return subprocess.run(
        ["git", *_IDENTITY, *arguments], cwd=root, check=True, capture_output=True, text=True
    ).stdout


@dataclass(frozen=True)
class Finished:
    """A command of Nightbench's that has ended, and what it cost with all its processes."""

    exit_code: int
    output: str
    seconds: float
    cpu_s: float
    peak_mib: float
    """Of the largest process."""

    @property
    def results(self) -> list[dict[str, Any]]:
        return list(json.loads(self.output)["results"])


def run_nightbench(root: Path, *arguments: str) -> Finished:
    # A lock for each project, since counts are taken side by side.
    state = {"NIGHTBENCH_HOME": f"{root}.home", "NIGHTBENCH_LOCK_DIR": f"{root}.lock"}
    command = [sys.executable, "-P", "-m", "nightbench", *arguments]
    output, log = Path(f"{root}.output"), Path(f"{root}.log")
    began = time.monotonic()
    with output.open("wb") as stdout, log.open("wb") as stderr:
        process = subprocess.Popen(
            command, cwd=root, env=os.environ | state, stdout=stdout, stderr=stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if not output.read_text():
        raise SystemExit(f"There is no result in {root}:\n{log.read_text()}")
    seconds, cpu_s = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    return Finished(process.returncode, output.read_text(), seconds, cpu_s, usage.ru_maxrss / 1024)


def nightbench(root: Path, *arguments: str) -> dict[str, Any]:
    """Return the first result, with the command's ``exit`` code and its ``seconds``."""
    done = run_nightbench(root, *arguments, "--all", "--json")
    if not done.results:
        raise SystemExit(f"Nothing was compared in {root}:\n{done.output}")
    return {**done.results[0], "exit": done.exit_code, "seconds": done.seconds}


def _least_cpu_s(root: Path, units: int) -> float:
    def cpu_s() -> float:
        command = [sys.executable, "-S", "-c", f"import lib; lib.work({units})"]
        usage = os.wait4(subprocess.Popen(command, cwd=root).pid, 0)[2]
        return usage.ru_utime + usage.ru_stime

    return sorted(cpu_s() for _ in range(7))[1]
