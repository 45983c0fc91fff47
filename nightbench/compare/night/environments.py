"""An earlier environment: the packages that have changed since, laid over those installed.

Only what differs is installed, so private, editable and conda packages need no index, and both
sides share every file that is not in question. ``PYTHONPATH`` carries it, which reaches the
interpreter however a command starts it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.environment import interpreter_of
from nightbench.compare.night.packages import PYTHON, requirement
from nightbench.comparison.contests import Contest
from nightbench.comparison.revisions import Revision
from nightbench.errors import NightbenchError
from nightbench.history.review.run_differences import Versions
from nightbench.model import Benchmark, Parameters
from nightbench.redaction import redact
from nightbench.runtime.processes import supervised

Pins = tuple[tuple[str, str | None], ...]
"""Each package's name and its requirement, which is None if it must be absent."""

_TIMEOUT_S = 1800
_LAST_CHARACTERS = 400
# uv reads none of pip's settings, and the team may have installed with pip.
_FROM_PIP = {"INDEX_URL": "UV_INDEX_URL", "EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}
_LIST_FILES = """
import importlib.metadata, sys
print(*(file for name in sys.argv[1:] for file in importlib.metadata.files(name) or ()), sep="\\n")
"""
_ABSENT = 'raise ModuleNotFoundError(f"No module named {__name__!r}", name=__name__)\n'


@dataclass(frozen=True, kw_only=True)
class _Overlaid(Revision):
    packages: Path

    def case(self, benchmark: Benchmark, parameters: Parameters) -> Case:
        case = super().case(benchmark, parameters)
        path = os.pathsep.join([case.environment["PYTHONPATH"], str(self.packages)])
        return replace(case, environment={**case.environment, "PYTHONPATH": path})


@contextmanager
def with_packages(revision: Revision, contest: Contest, pins: Pins) -> Iterator[Revision]:
    with _installed(contest, pins) as folder:
        own = {each.name: getattr(revision, each.name) for each in fields(revision) if each.init}
        yield _Overlaid(**own, packages=folder)


class Installer:
    """Finds out, once, which packages can be had as they were."""

    def __init__(self) -> None:
        self._problems: dict[tuple[str | None, Pins], str | None] = {}

    def restorable(
        self, contest: Contest, packages: Versions
    ) -> tuple[dict[str, str | None], list[str]]:
        """Their pins, and why the others have none."""
        pins: Pins = tuple(
            (name, before and requirement(name, before))
            for name, (before, _) in packages.items()
            if name != PYTHON
        )
        if not pins or not self._problem(contest, pins):
            return dict(pins), []
        problems = {pin: self._problem(contest, (pin,)) for pin in pins}
        restorable = dict(pin for pin in pins if not problems[pin])
        return restorable, list(dict.fromkeys(filter(None, problems.values())))

    def _problem(self, contest: Contest, pins: Pins) -> str | None:
        key = (interpreter_of(contest.benchmark, contest.parameters), pins)
        if key not in self._problems:
            try:
                with _installed(contest, pins):
                    self._problems[key] = None
            except NightbenchError as error:
                self._problems[key] = str(error)
        return self._problems[key]


@contextmanager
def _installed(contest: Contest, pins: Pins) -> Iterator[Path]:
    python = interpreter_of(contest.benchmark, contest.parameters)
    if python is None:
        raise NightbenchError("the benchmark starts no Python that we know of")
    with tempfile.TemporaryDirectory(prefix="nightbench-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve() / "site-packages"
        folder.mkdir()
        if wanted := [each for _, each in pins if each]:
            options = [
                "--no-deps",
                "--compile-bytecode",
                "--python",
                python,
                "--target",
                str(folder),
            ]
            command = [_uv(), "pip", "install", "--quiet", *options, *_pip_options(), "--", *wanted]
            _run(command, contest.benchmark.folder, f"uv could not install {', '.join(wanted)}")
        if absent := [name for name, each in pins if not each]:
            _hide(absent, python, folder)
        yield folder


def _hide(names: Sequence[str], python: str, folder: Path) -> None:
    """A new optional dependency can be what is slow. A namespace package cannot be hidden."""
    listed = _run([python, "-c", _LIST_FILES, *names], folder, "the new packages were not found")
    for parts in (Path(line).parts for line in listed.splitlines()):
        is_module = len(parts) == 1 and parts[0].endswith((".py", ".so"))
        if is_module or parts[1:] == ("__init__.py",):
            module = parts[0].partition(".")[0]
            if not (folder / module).exists() and not any(folder.glob(f"{module}.*")):
                (folder / f"{module}.py").write_text(_ABSENT)


def _uv() -> str:
    with suppress(ImportError, FileNotFoundError):
        from uv import find_uv_bin

        return find_uv_bin()
    if found := shutil.which("uv"):
        return found
    raise NightbenchError(
        "earlier packages are installed with uv, which is not installed",
        remedy=f"Run {sys.executable} -m pip install uv.",
    )


def _pip_options() -> list[str]:
    links = [f"--find-links={each}" for each in os.environ.get("PIP_FIND_LINKS", "").split()]
    has_no_index = os.environ.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on")
    return [*links, *["--no-index"] * has_no_index]


def _run(command: list[str], folder: Path, failure: str) -> str:
    inherited = {
        ours: os.environ[f"PIP_{name}"]
        for name, ours in _FROM_PIP.items()
        if f"PIP_{name}" in os.environ
    }
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with supervised(command, cwd=folder, env=inherited | dict(os.environ), **pipes) as process:
        try:
            output, errors = process.communicate(timeout=_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise NightbenchError(redact(f"{failure} within {_TIMEOUT_S} s")) from None
    if process.returncode:
        said = " ".join(redact(errors.decode(errors="replace")).split())[-_LAST_CHARACTERS:]
        raise NightbenchError(f"{redact(failure)}: {said}")
    return output.decode(errors="replace")
