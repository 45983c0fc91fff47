"""Installs the project in the current folder for the GitHub Action.

The argument is the action's ``install`` input. The step's output ``python`` is the interpreter for
benchmarks that name none.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from nightbench.errors import NightbenchError, describe
from nightbench.formats.text import read_text
from nightbench.runtime.git import git, records
from nightbench.settings.loading import load_settings

_FOR_BENCHMARKS = r"(dev|tests?|testing|bench|benchmarks?|benchmarking|perf|codspeed)"
_REQUIREMENTS = re.compile(
    rf"(requirements([-_./]{_FOR_BENCHMARKS})?|{_FOR_BENCHMARKS}[-_/]requirements)\.txt"
)
_INTERPRETER = re.compile(r"([^{/~][^{]*)/bin/python[\d.]*")


def install_project(how: str) -> str:
    """Make each virtual environment that the settings name, and return the default interpreter."""
    settings = load_settings()
    folder, benchmarks = settings.folder, settings.benchmarks.values()
    named = (_INTERPRETER.fullmatch(benchmark.python or "") for benchmark in benchmarks)
    environments = sorted({folder / found[1] for found in named if found})
    if how == "false":
        return str(environments[0] / "bin/python") if environments else shutil.which("python") or ""
    if not environments:
        # Cached builds may depend on this path, so it is the same in every run.
        name = "-".join(folder.parts[1:])
        environments = [Path(os.environ["RUNNER_TEMP"], "nightbench/projects", name)]
    commands = list(_uv_commands(folder)) if how == "auto" else [["bash", "-e", "-c", how]]
    if any(benchmark.pytest for benchmark in benchmarks):
        commands.append(["uv", "pip", "install", "pytest"])

    root = Path(git(folder, "rev-parse", "--show-toplevel"))
    before = _untracked(root)
    for environment in environments:
        if not environment.exists():  # Else an earlier step has made it.
            seed = [] if how == "auto" else ["--seed"]  # A user's command may call pip.
            _run([["uv", "venv", *seed, str(environment)], *commands], folder, environment)
    _ignore(root, _untracked(root) - before)
    return str(environments[0] / "bin/python")


def _uv_commands(folder: Path) -> Iterator[list[str]]:
    """Yield the commands that install the project, with what its tests and benchmarks need."""
    file = folder / "pyproject.toml"
    pyproject = tomllib.loads(read_text(file)) if file.exists() else {}
    extras = _wanted(pyproject.get("project", {}).get("optional-dependencies", {}))
    groups = [f"--group={name}" for name in _wanted(pyproject.get("dependency-groups", {}))]
    extra_options = [f"--extra={name}" for name in extras]
    if "project" in pyproject and _has_uv_lock(folder):
        yield ["uv", "sync", "--frozen", *extra_options, *groups]
        return
    texts = (str(path.relative_to(folder)) for path in [*folder.glob("*"), *folder.glob("*/*.txt")])
    wanted = [f"--requirement={name}" for name in sorted(texts) if _REQUIREMENTS.fullmatch(name)]
    if "build-system" in pyproject or (folder / "setup.py").exists():
        wanted.append(f"--editable=.[{','.join(extras)}]" if extras else "--editable=.")
    elif "project" in pyproject:
        wanted += ["--requirement=pyproject.toml", *extra_options]
    if wanted or groups:
        yield ["uv", "pip", "install", *wanted, *groups]


def _wanted(table: dict[str, Any]) -> list[str]:
    return [name for name in table if re.fullmatch(_FOR_BENCHMARKS, name)]


def _has_uv_lock(folder: Path) -> bool:
    """True if the project has a lock file, or is a member of a workspace that has one."""
    return (folder / "uv.lock").exists() or any(
        (parent / "uv.lock").exists() and "uv.workspace" in read_text(parent / "pyproject.toml")
        for parent in folder.parents
    )


def _run(commands: list[list[str]], folder: Path, environment: Path) -> None:
    path = [str(environment / "bin"), os.environ["PATH"], str(Path(find_uv_bin()).parent)]
    variables = os.environ | {
        "PATH": os.pathsep.join(path),
        "VIRTUAL_ENV": str(environment),
        "UV_PROJECT_ENVIRONMENT": str(environment),
    }
    for command in commands:
        print(*command, flush=True)
        if subprocess.run(command, cwd=folder, env=variables).returncode:
            raise NightbenchError(
                f"the project could not be installed: `{' '.join(command)}` failed",
                remedy="Give the action's input `install` the command that installs it.",
            )


def _untracked(root: Path) -> set[str]:
    return set(records(git(root, "ls-files", "-z", "--others", "--exclude-standard")))


def _ignore(root: Path, names: set[str]) -> None:
    """Hide what the build left in the checkout, so that it is no part of the change."""
    exclude = root / git(root, "rev-parse", "--git-path", "info/exclude")
    exclude.parent.mkdir(exist_ok=True)
    with exclude.open("a") as file:
        file.writelines("\n/" + re.sub(r"([\\*?\[ ])", r"\\\1", name) for name in sorted(names))


if __name__ == "__main__":
    try:
        python = install_project(sys.argv[1])
    except (NightbenchError, tomllib.TOMLDecodeError) as error:
        sys.exit(f"error: {describe(error)}")
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as output:
        print(f"python={python}", file=output)
