"""The user's Python interpreters, and the virtual environments that are layered over them.

Such an environment sees every package of the user's, and whatever is installed into it stays in
it. Making one copies no package, and takes a few milliseconds.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from nightbench.model import Benchmark
from nightbench.revisions.inputs import is_environment
from nightbench.revisions.shared_builds import shell_words
from nightbench.runtime.packages import distributions, origin_of

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_SHEBANG = re.compile(rb"""#!(?:/bin/sh\n'''exec' ["']?)?(/[^\n"']*/(?:python|pypy)[\d.]*t?)\b""")
_SHEBANG_BYTES = 1024
_PROBE_TIMEOUT_S = 120
_PROBE = """
import json, os, site, sys, sysconfig
stdlib = os.path.dirname(os.__file__)
base = os.path.realpath(sys.executable)
if base.startswith(os.path.realpath(sys.prefix) + "/") and sys.prefix != sys.base_prefix:
    base = os.path.join(sys.base_prefix, "bin", os.path.basename(stdlib))
paths = [path for path in sys.path[1:] if os.path.exists(path) and path != stdlib]
paths = [path for path in paths if os.path.basename(path) != "lib-dynload"]
version = "%d.%d.%d" % sys.version_info[:3]
abi = [sysconfig.get_config_var("EXT_SUFFIX"), sysconfig.get_platform(), version]
print(json.dumps([sys.executable, base, stdlib, paths, version, " ".join(abi)]))
"""
# Without this, importing a package that has no bytecode yet would write into the user's folders.
_BYTECODE_HOOK = """
import os
from importlib.machinery import SourceFileLoader

get_data, set_data = SourceFileLoader.get_data, SourceFileLoader.set_data

def moved(path):
    is_bytecode = isinstance(path, str) and path.endswith(".pyc")
    return {cache!r} + path if is_bytecode and path.startswith({folders!r}) else path

def get_moved(self, path):
    return get_data(self, moved(path) if os.path.exists(moved(path)) else path)

def set_moved(self, path, data, **options):
    return set_data(self, moved(path), data, **options)

SourceFileLoader.get_data, SourceFileLoader.set_data = get_moved, set_moved
"""


@dataclass(frozen=True)
class Package:
    """An installed distribution."""

    version: str
    """With its origin, unless it came from an index."""
    metadata: Path

    def read(self, name: str) -> str:
        return PathDistribution(self.metadata).read_text(name) or ""

    @cached_property
    def files(self) -> list[str]:
        """Its files, relative to the folder in which it is installed."""
        return [line.rsplit(",", 2)[0].strip('"') for line in self.read("RECORD").splitlines()]

    @cached_property
    def modules(self) -> set[str]:
        """The names of its top-level modules and packages."""
        code = (file for file in self.files if file.endswith((".py", ".so")))
        names = {re.split(r"[/.]", file)[0] for file in code}
        names.update(self.read("top_level.txt").split())
        return {name for name in names if name.isidentifier() and "editable" not in name}

    @cached_property
    def source(self) -> Path | None:
        """The local folder that it was installed from."""
        with suppress(ValueError, KeyError, TypeError):
            origin = json.loads(self.read("direct_url.json"))
            if "dir_info" in origin:
                return Path(unquote(urlsplit(origin["url"]).path)).resolve()
        return self.metadata.parent.resolve() if self.version.endswith("(local)") else None


def packages_in(folders: Sequence[Path]) -> dict[str, Package]:
    """Return the packages on a search path by their canonical names. The first of a name wins."""
    found: dict[str, Package] = {}
    for name, version, metadata in distributions(folders):
        found.setdefault(canonicalize_name(name), Package(version + origin_of(metadata), metadata))
    return found


@dataclass(frozen=True)
class Interpreter:
    """One of the user's interpreters, with what is installed for it."""

    executable: Path
    base: Path
    """The executable from which its virtual environment, if any, was made."""
    stdlib: Path
    search_path: tuple[Path, ...]
    """Its ``sys.path``, without the standard library."""
    version: str
    abi: str

    @classmethod
    def probe(cls, program: str) -> Self | None:
        """Ask a program about itself. Return None if it does not answer as Python 3 would."""
        with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
            answer = subprocess.run(
                [program, "-B", "-c", _PROBE],
                cwd=Path(program).parent,
                env={name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_TIMEOUT_S,
            ).stdout
            executable, base, stdlib, paths, version, abi = json.loads(answer.splitlines()[-1])
            search_path = tuple(Path(path).resolve() for path in paths)
            return cls(Path(executable), Path(base), Path(stdlib), search_path, version, abi)
        return None

    @property
    def prefix(self) -> Path:
        return self.executable.parent.parent

    @cached_property
    def packages(self) -> dict[str, Package]:
        return packages_in(self.search_path)

    @cached_property
    def programs(self) -> list[Path]:
        """What lies beside it. Of a system's folder, only the Python scripts."""
        files = sorted(self.executable.parent.iterdir())
        return files if is_environment(self.prefix) else list(filter(python_of_script, files))

    def site_packages(self, environment: Path) -> Path:
        return environment / "lib" / self.stdlib.name / "site-packages"

    def make_environment(
        self, folder: Path, search_path: Sequence[Path], without: Collection[Package], cache: Path
    ) -> Path:
        """Make a virtual environment that has ``search_path``, and return its interpreter.

        The start-up hooks of the packages ``without`` are left out: those of an editable install
        would lead to the user's checkout. Bytecode is written under ``cache``.
        """
        site, python = self.site_packages(folder), folder / "bin/python"
        site.mkdir(parents=True)
        python.parent.mkdir()
        (folder / "lib64").symlink_to("lib")
        (folder / "pyvenv.cfg").write_text(
            f"home = {self.base.parent}\ninclude-system-site-packages = false\n"
            f"version = {self.version}\n"
        )
        for name in {"python", "python3", self.stdlib.name, self.executable.name}:
            python.with_name(name).symlink_to(self.base)
        protected = tuple(f"{path}/" for path in (*self.search_path, self.stdlib))
        hook = _BYTECODE_HOOK.format(cache=str(cache), folders=protected)
        (site / "_nightbench_bytecode.py").write_text(hook)
        lines = ["import _nightbench_bytecode", *map(str, search_path)]
        lines += _hooks(search_path, without)
        (site / "_nightbench.pth").write_bytes(os.fsencode("\n".join([*lines, ""])))
        quoted = shlex.quote(str(folder))
        activate = f'export VIRTUAL_ENV={quoted} PATH={quoted}/bin:"$PATH"\ndeactivate() {{ :; }}\n'
        python.with_name("activate").write_text(activate)
        installed = [path / "bin" for path in search_path if path not in self.search_path]
        for program in [*(file for path in installed for file in path.glob("*")), *self.programs]:
            add_program(python, program)
        self._add_pip(python)
        return python

    def _add_pip(self, python: Path) -> None:
        """Make ``pip`` install into the new environment, whichever pip is on the user's PATH."""
        words = [str(python), "-m", "pip"]
        if "pip" not in self.packages and (other := shutil.which("pip") or shutil.which("pip3")):
            words = [other, "--python", str(python)]
        for pip in map(python.with_name, ("pip", "pip3")):
            if not os.path.lexists(pip):
                pip.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
                pip.chmod(0o755)


def add_program(python: Path, program: Path, *, is_script: bool = False) -> None:
    """Put a program beside an interpreter. A Python script is copied, to run with that one."""
    target = python.with_name(program.name)
    if os.path.lexists(target) or program.name.lower().startswith("activate"):
        return
    if not (is_script or python_of_script(program)):
        target.symlink_to(program)
        return
    # The kernel's own reading of a first line allows no space in the path.
    start = f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''"
    first = start if " " in str(python) else f"#!{python}"
    target.write_bytes(os.fsencode(first) + b"\n" + program.read_bytes().partition(b"\n")[2])
    target.chmod(0o755)


def python_of_script(file: Path) -> str | None:
    """Return the interpreter that a script's first line names by its path, if it is a Python."""
    with suppress(OSError), file.open("rb") as opened:
        if found := _SHEBANG.match(opened.read(_SHEBANG_BYTES)):
            return os.fsdecode(found[1])
    return None


def python_of(benchmark: Benchmark) -> str | None:
    """Return the interpreter that the benchmark starts in the user's checkout, or most likely."""
    settings, folder = benchmark.settings, benchmark.folder.resolve()
    usual = os.environ.get("NIGHTBENCH_PYTHON")

    def find(word: str) -> str | None:
        path = os.path.normpath(folder / word) if "/" in word else word
        return shutil.which(path, path=settings.env.get("PATH"))

    if not settings.command:
        named = shell_words(benchmark, f"'{settings.python}'") if settings.python else []
        return find(named[0]) if named else usual or sys.executable
    words = shell_words(benchmark, settings.command)
    for word in words:
        program = find(re.sub(r"/bin/activate$", "/bin/python", word))
        if program and _PYTHON.fullmatch(Path(program).name):
            return program
        if program and (python := python_of_script(Path(program))):
            return python
    is_managed = {"uv", "poetry", "pdm"} & set(words) and "run" in words
    return (is_managed and find(".venv/bin/python")) or usual or find("python") or find("python3")


def is_wrapper(program: str) -> bool:
    """True for a script that starts Python in a way of its own, and so cannot be replaced."""
    with Path(program).open("rb") as opened:
        return opened.read(2) == b"#!" and Path(program).parent.name != "shims"


def _hooks(search_path: Sequence[Path], without: Collection[Package]) -> Iterator[str]:
    """Yield lines for a .pth file that run the code in the .pth files on a search path."""
    seen = {file for package in without for file in package.files}
    for folder in search_path:
        for file in sorted(folder.glob("[!.]*.pth")) if folder.name.endswith("packages") else []:
            if file.name not in seen and re.search(rb"^import\s", file.read_bytes(), re.MULTILINE):
                seen.add(file.name)
                yield f"import site; site.addpackage({str(folder)!a}, {file.name!a}, None)"
