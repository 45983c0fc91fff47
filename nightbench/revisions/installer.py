"""Installs packages with uv, into folders that go in front of the user's own packages.

uv is told what the user has installed, so it fetches only what differs. Private, editable and conda
packages therefore need no index, and all revisions share every file that is not in question.
"""

import configparser
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.redaction import redact
from nightbench.revisions.interpreters import Interpreter, Package
from nightbench.revisions.requirements import TREE_URI
from nightbench.runtime.processes import supervised
from nightbench.runtime.staging import scratch_folder

_TIMEOUT_S = 2 * 3600
_LAST_CHARACTERS = 900
# uv reads none of pip's settings, and the team may install with pip. Lists have these separators.
_FROM_PIP = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "client-cert": ("SSL_CLIENT_CERT", " "),
    "proxy": ("ALL_PROXY", " "),
}


@dataclass(frozen=True)
class Request:
    """What to install."""

    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """Lines of a requirements file that say where packages are found."""
    upgraded: tuple[str, ...] = ()
    """The names that get the newest version allowed, though the installed one is allowed too."""
    with_dependencies: bool = True


def install(
    request: Request,
    target: Path,
    interpreter: Interpreter,
    installed: Mapping[str, Package],
    folder: Path,
    tree: Path,
) -> None:
    """Install into ``target`` what the request needs beyond ``installed``.

    ``folder`` is the project's, in which uv looks for its settings, and ``tree`` its checkout.
    """
    target.mkdir(parents=True, exist_ok=True)
    if not request.requirements:
        return
    write_stubs(target, {n: found for n, found in installed.items() if n not in request.upgraded})
    with scratch_folder() as scratch:
        # In files, since an address may hold a password.
        wanted, constraints = scratch / "requirements.txt", scratch / "constraints.txt"
        lines = "\n".join([*request.options, *request.requirements])
        wanted.write_text(lines.replace(TREE_URI, tree.as_uri()))
        constraints.write_text("\n".join([*request.constraints, ""]))
        # uv splits the path of a constraints file at spaces.
        arguments = ["pip", "install", "--quiet", "--compile-bytecode", "--target", str(target)]
        arguments += ["-r", str(wanted), "-c", constraints.as_uri()]
        if not request.with_dependencies:
            arguments.append("--no-deps")
        failure = f"uv could not install {', '.join(request.requirements[:5])}"
        # The user's own interpreter would write the bytecode of its start-up hooks.
        uv(arguments, interpreter, interpreter.base, folder, failure)
    for record in list(target.glob("*.dist-info/RECORD")):
        if not record.stat().st_size:
            shutil.rmtree(record.parent)


def write_stubs(site: Path, installed: Mapping[str, Package]) -> None:
    """Write the metadata of packages without their files, so that uv takes them as installed."""
    for name, package in installed.items():
        version = package.version.partition(" ")[0]
        stub = site / f"{name.replace('-', '_')}-{version}.dist-info"
        stub.mkdir(exist_ok=True)
        (stub / "RECORD").touch()
        if package.metadata.suffix == ".dist-info":
            for file in ("METADATA", "direct_url.json", "entry_points.txt"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(package.metadata / file, stub / file)
        else:
            needs = PathDistribution(package.metadata).requires or []
            fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            fields += [f"Requires-Dist: {need}" for need in needs]
            (stub / "METADATA").write_text("\n".join([*fields, ""]))


def uv(
    arguments: Sequence[str],
    interpreter: Interpreter,
    python: Path,
    folder: Path,
    failure: str,
    environment: Mapping[str, str] = os.environ,
) -> str:
    """Run a uv command for ``python``, with the pip settings that ``interpreter`` has."""
    pip = _pip_settings(interpreter)
    inherited = {
        variable: separator.join(pip[key].split())
        for key, (variable, separator) in _FROM_PIP.items()
        if pip.get(key)
    }
    if "UV_EXTRA_INDEX_URL" in inherited and "UV_EXTRA_INDEX_URL" not in environment:
        # Like pip, look at the next index if the first lacks the version.
        inherited["UV_INDEX_STRATEGY"] = "unsafe-first-match"
    has_no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    command = [_uv_program(), *arguments, "--python", str(python), "--color=never"]
    return run(
        [*command, *(["--no-index"] if has_no_index else [])],
        folder,
        failure,
        inherited | {**environment},
    )


def run(command: Sequence[str], folder: Path, failure: str, environment: Mapping[str, str]) -> str:
    """Return what a command prints. If it fails, raise ``failure`` with the end of that."""
    with supervised(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            output = process.communicate(timeout=_TIMEOUT_S)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise NightbenchError(redact(f"{failure} within {_TIMEOUT_S} s")) from None
    if process.returncode:
        raise NightbenchError(f"{redact(failure)}: {last_words(output)}")
    return output


def last_words(output: str) -> str:
    """Return a compiler's first error with the line after it, or else the end of the output."""
    lines = redact(output).splitlines()
    errors = (n for n, line in enumerate(lines) if ": error" in line or line.startswith("error["))
    if (first := next(errors, None)) is not None:
        lines = lines[first : first + 2]
    return " ".join(" ".join(lines).split())[-_LAST_CHARACTERS:]


def _uv_program() -> str:
    with suppress(ImportError, FileNotFoundError):
        from uv import find_uv_bin

        return find_uv_bin()
    if found := shutil.which("uv"):
        return found
    raise NightbenchError(
        "a revision's packages are installed with uv, which is not installed",
        remedy=f"Run {sys.executable} -m pip install uv.",
    )


def _pip_settings(interpreter: Interpreter) -> dict[str, str]:
    """Return pip's settings for installing, from its files and its variables, in its own order."""
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    own = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    named = os.environ.get("PIP_CONFIG_FILE")
    files = [*(f"{folder}/pip/pip.conf" for folder in shared), "/etc/pip.conf"]
    files += [f"{Path.home()}/.pip/pip.conf", f"{own}/pip/pip.conf"]
    files += [f"{interpreter.prefix}/pip.conf", *filter(None, [named])]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else files)
    except (configparser.Error, UnicodeError) as error:
        raise NightbenchError(f"pip's settings cannot be read: {redact(str(error))}") from None
    sections = filter(parser.has_section, ("global", "install"))
    entries = [entry for section in sections for entry in parser.items(section)]
    entries += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in entries}
