"""What a benchmark runs on: its interpreter, that interpreter's packages, and the GPU."""

import re
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nightbench.benchmarks.case import Case
from nightbench.errors import InputError, NightbenchError
from nightbench.model import Benchmark
from nightbench.runtime import packages
from nightbench.runtime.machine import Machine, bare_machine
from nightbench.runtime.plugin import Plugin
from nightbench.runtime.shell import fill_text

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PREAMBLE = re.compile(r"\w+=.*|exec|(/usr/bin/)?env|-S")
_SHEBANG_BYTES = 512


def machine_of(case: Case, known: dict[object, Machine]) -> Machine:
    """Return the machine with the package versions of the benchmark's own interpreter."""
    python, settings = interpreter_of(case), case.benchmark.settings
    # A set-up may install something else for each parameter set.
    varying = [
        fill_text(text, case.parameters) for text in (settings.setup or "", *settings.env.values())
    ]
    key = (python, *varying)
    if key not in known:
        versions = bare_machine().versions | (_packages(case, python) if python else {})
        known[key] = bare_machine().model_copy(update={"versions": versions})
    return known[key]


def gpu_testbed(benchmark: Benchmark) -> str | None:
    """Return a testbed that names the GPU, or None to leave a series on the run's testbed."""
    if not benchmark.settings.gpu:
        return None
    machine = bare_machine()
    if "gpu" not in machine.versions:
        raise InputError(
            "it has gpu = true, and nvidia-smi shows no GPU",
            remedy="Run it on a machine that has one, or remove gpu = true.",
        )
    named = None if benchmark.settings.slurm else benchmark.testbed
    device = "-".join(
        re.findall(r"[\w.]+", f"{machine.versions['gpu']} {machine.versions['gpu driver']}")
    )
    return f"{named or machine.fingerprint}-{device.lower()}"


def _packages(case: Case, python: str) -> dict[str, str]:
    if python == sys.executable and "PYTHONPATH" not in case.benchmark.settings.env:
        return packages.installed_versions(with_origins=True)
    asking = replace(case, benchmark=case.benchmark.with_settings(python=python))
    with suppress(NightbenchError):  # An interpreter too old for our script still has its time.
        return dict(asking.ask(Plugin(Path(packages.__file__))))
    return {}


def interpreter_of(case: Case) -> str | None:
    command = case.benchmark.settings.command
    if command is None:
        return case.interpreter
    program = _program(fill_text(command, case.parameters), case)
    if program and not _PYTHON.fullmatch(Path(program).name):
        program = _program(_shebang(Path(program)), case)
    return program if program and _PYTHON.fullmatch(Path(program).name) else None


def _program(line: str, case: Case) -> str | None:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split = True
    with suppress(ValueError):
        if first := next((word for word in words if not _PREAMBLE.fullmatch(word)), None):
            path = case.folder / Path(first).expanduser() if "/" in first else first
            found = shutil.which(path, path=case.benchmark.settings.env.get("PATH"))
            return found and str(found)
    return None


def _shebang(program: Path) -> str:
    with suppress(OSError), program.open("rb") as file:
        if file.read(2) == b"#!":
            return file.readline(_SHEBANG_BYTES).decode(errors="replace").replace("\0", "")
    return ""
