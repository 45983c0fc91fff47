"""``nightbench init`` writes a project's first settings and, on request, its GitHub workflows."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.workflows import UNKNOWN_REPOSITORY, github_workflows, installed_address
from nightbench.errors import InputError
from nightbench.formats.atomic import write_bytes
from nightbench.render.terminal import show
from nightbench.settings.loading import DEFAULT_FILE

app = typer.Typer()

_PROJECT_FILES = ("pyproject.toml", "setup.py", "Cargo.toml", "go.mod", "pom.xml", "package.json")
_OWN_BENCHMARKS_ONLY = """[schedule]
workloads = ["custom"]                 # yours alone; without this, the built-in ones run too
"""


@app.command()
def init(
    path: Annotated[
        Path, typer.Argument(help="The file to write, or the folder to write it in.")
    ] = DEFAULT_FILE,
    github: Annotated[
        bool,
        typer.Option("--github", help="Also write GitHub workflows. Existing settings are kept."),
    ] = False,
    action: Annotated[
        str | None,
        typer.Option(
            metavar="OWNER/REPOSITORY@REF",
            help="Where GitHub finds Nightbench. Default: where it was installed from.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace existing files.")] = False,
) -> None:
    """Write a short, commented settings file, with the suites that the project has."""
    file = path / DEFAULT_FILE if path.is_dir() or not path.suffix else path
    address = action or installed_address() if github or action else None
    workflows = github_workflows(file, address) if address else {}
    for target in workflows or [file]:
        if os.path.lexists(target) and not force:
            remedy = "Edit it, or replace it with --force."
            raise InputError("this file exists already", path=target, remedy=remedy)
    if not (workflows and os.path.lexists(file)):
        _write_settings(file)
    for target, text in workflows.items():
        write_bytes(target, text.encode())
        show(f"Wrote {os.path.relpath(target)}.")
    if address and address.startswith(UNKNOWN_REPOSITORY):
        show(
            "Nightbench was not installed from GitHub. In both workflows, replace "
            f"{UNKNOWN_REPOSITORY} with a repository there that holds it, or give --action."
        )
    if workflows:
        show("Commit these files. Comments start once they are on the default branch.")


def _write_settings(file: Path) -> None:
    from nightbench.benchmarks.suites import find_suites

    folder = file.parent.absolute()
    text = (resources.files("nightbench.cli") / "starter.toml").read_text("utf-8")
    suites = [] if _is_nightbench(folder) else find_suites(folder)
    is_project = bool(suites) or _is_a_project(folder)
    if is_project:
        before, _, after = text.partition("\n\n")
        after = after.replace("# [schedule]\n", _OWN_BENCHMARKS_ONLY)
        text = "\n\n".join([before, *_tables(suites, folder), after])
    write_bytes(file, text.encode())
    for key, suite in suites:
        show(f"Found a suite, and added it: {key} = {_quoted(suite, folder)}")
    if is_project:
        first = "Check it" if suites else "Add a [benchmarks.NAME] table to it, and check it"
        show(f"Wrote {file}. {first} with `nightbench doctor`.")
        show("`nightbench gate` tests your changes, and `nightbench run` starts the history.")
    else:
        show(f"Wrote {file}. Edit it, check it with `nightbench doctor`, then `nightbench run`.")
    if file.absolute() != DEFAULT_FILE.absolute():
        show(f"From this folder, give those commands --config {file}.")


def _is_nightbench(folder: Path) -> bool:
    return (folder / "nightbench/cli/starter.toml").exists()


def _is_a_project(folder: Path) -> bool:
    in_git = any((parent / ".git").exists() for parent in [folder, *folder.parents])
    has_files = any((folder / name).exists() for name in _PROJECT_FILES)
    return (in_git or has_files) and not _is_nightbench(folder)


def _tables(suites: list[tuple[str, Path]], folder: Path) -> Iterator[str]:
    interpreters = [folder / name / "bin/python" for name in (".venv", "venv")]
    python = next(filter(Path.exists, interpreters), None)
    seen: Counter[str] = Counter()
    for key, suite in suites:
        seen[key] += 1
        name = key if seen[key] == 1 else f"{key}_{seen[key]}"
        interpreter = (
            f"python = {_quoted(python, folder)}"
            if python
            else '# python = ".venv/bin/python"       # the interpreter that has your packages'
        )
        yield f"[benchmarks.{name}]\n{key} = {_quoted(suite, folder)}\n{interpreter}"


def _quoted(path: Path, folder: Path) -> str:
    return json.dumps(os.path.relpath(path, folder), ensure_ascii=False)
