"""Builds a project's wheel with its own backend, and lays what the build made into the revision.

The project's Python then runs from the revision's files, beside the compiled and generated ones.

A build is reused until one of these changes: the project's files, apart from Python, tests, docs
and lock files; Python that the build imports, compiles or names; compiled sources anywhere in the
repository; the interpreter, the compiler, the build requirements, or variables such as ``CFLAGS``.
So a generated ``_version.py`` may name an earlier commit. If a pure-Python project cannot be built,
as with no index, the version file of the user's own build is used.
"""

import filecmp
import json
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import file_sha256, hash_value
from nightbench.formats.json_files import read_own_json
from nightbench.model import Revision
from nightbench.revisions.cache import Cache
from nightbench.revisions.installer import last_words, run, uv
from nightbench.revisions.interpreters import Interpreter, packages_in
from nightbench.revisions.projects import HEADER, NATIVE_SOURCE, NOT_SHIPPED, Project
from nightbench.runtime.staging import scratch_folder

_OPT_OUT = re.compile(r".*(NO|DISABLE|SKIP|WITHOUT)_?(C_?)?(EXT|CYTHON|SPEEDUP).*|.*PURE_?PYTHON")
_BUILD_VARIABLE = re.compile(
    r"CC|CXX|FC|\w*FLAGS|(CMAKE|SKBUILD|MATURIN|HATCH|MESON|PYO3|CARGO_PROFILE|RUSTUP_TOOL)\w+"
    rf"|\w*(CYTHON|MYPYC|SCM_PRETEND)\w*|{_OPT_OUT.pattern}"
)
_BUILD_FILE = re.compile(
    r"(.*/)?(Cargo\.(toml|lock)|CMakeLists\.txt|meson\.(build|options)|Makefile|build\.rs"
    r"|pyproject\.toml|setup\.(py|cfg)|rust-toolchain(\.toml)?|[^/]*\.cmake)"
)
_NO_INPUT = re.compile(
    r"(.*/)?([^/]*\.(py|pyi|md|rst)|(uv|poetry|pdm|Pipfile)\.lock|nightbench\.toml|\.git\w+"
    r"|\.pre-commit[^/]*|[^/]*requirements[^/]*\.txt|requirements/[^/]*)"
)
_ALL_PYTHON = "*.py"
_ASK_BACKEND = """
import importlib, json, os, sys
sys.path[:1] = map(os.path.abspath, sys.argv[3:])
module, _, attribute = sys.argv[2].partition(":")
backend = importlib.import_module(module)
backend = getattr(backend, attribute) if attribute else backend
answer = sys.argv[1]
requires = getattr(backend, "get_requires_for_build_wheel", list)()
with open(answer, "w") as file:
    json.dump(requires, file)
"""
# A module may link, and yet lack a symbol. A project with a fallback would hide that.
_LOAD_EXTENSIONS = """
import ctypes, importlib, os, sys
for file in sys.argv[1:]:
    try:
        ctypes.CDLL(os.path.abspath(file))
    except OSError as error:
        if "symbol" in str(error):
            importlib.import_module(file.partition(".")[0].replace("/", "."))
"""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Build:
    """A cached wheel, without the files that the revision has itself."""

    folder: Path
    roots: dict[str, str]
    """For each top-level package that the revision has, the folder in which it lies."""
    inputs: dict[str, str]
    """The hashes of the Python files that the build depends on."""

    @property
    def site(self) -> Path:
        return self.folder / "site-packages"

    def lay_into(self, tree: Path) -> None:
        for package, root in self.roots.items():
            top = self.site / package
            for file in filter(Path.is_file, [top, *top.rglob("*")]):
                target = tree / root / file.relative_to(self.site)
                if target.parent.resolve().is_relative_to(tree):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.unlink(missing_ok=True)
                    shutil.copy(file, target)


def is_opted_out(variables: Mapping[str, str]) -> bool:
    """True if a variable such as ``YARL_NO_EXTENSIONS`` asks for a build without extensions."""
    return any(
        _OPT_OUT.fullmatch(name) and value not in ("", "0") for name, value in variables.items()
    )


def missing_extension(revision: Revision, what: str, detail: str = "") -> NightbenchError:
    return NightbenchError(
        f"{what} was not built at {revision.commit.short}, so a pure-Python fallback would "
        f"be measured{detail and ': '}{detail}",
        remedy="Install the compiler, or give the benchmark the env or setup that builds it. To "
        "measure the fallback, set NO_EXTENSIONS = 1 in its env.",
    )


@dataclass(frozen=True)
class Builder:
    """Gets the build of one project at one revision."""

    project: Project
    interpreter: Interpreter
    variables: Mapping[str, str]
    cache: Cache
    install: Callable[[Sequence[str]], Path]
    """Returns a folder with those of some requirements that the user's packages do not meet."""
    make_environment: Callable[[Path, Sequence[Path]], Path]
    """Makes a virtual environment with such folders, and returns its interpreter."""

    def build(self) -> Build:
        """Return the cached build, or make it.

        Which Python files a build depends on is known only afterwards. So they are not in the first
        key, and an entry whose own differ leads on to another key, which includes ours.
        """
        key = self._key()
        while True:
            folder = self.cache.get("builds", key, self._make)
            build = Build(folder, **read_own_json(folder / "build.json"))
            inputs = self._hashes(list(build.inputs))
            if inputs == build.inputs:
                return build
            key = hash_value([key, inputs])

    @cached_property
    def _build_files(self) -> str:
        project = self.project
        names = [n for n in project.files if _BUILD_FILE.fullmatch(n) and not NOT_SHIPPED.match(n)]
        return "\n".join([project.build_scripts, *map(project.read, names)])

    @cached_property
    def _sources(self) -> list[str]:
        """The files that the build may read: the project's, and compiled code anywhere."""
        project = self.project
        own = {str(project.folder / name): name for name in project.files}
        may_compile = project.compiles or project.has_hooks
        reaches_out = may_compile and re.search(r"(?<!\.)\.\.(?!\.)", self._build_files)
        return [
            name
            for name in project.tracked
            if (may_compile and _is_compiled(name))
            or ((name in own or reaches_out) and not NOT_SHIPPED.match(own.get(name, name)))
        ]

    def _key(self) -> str:
        project = self.project
        scripts = [project.build_scripts, str(project.folder)]
        sources = self._hashes([name for name in self._sources if not _NO_INPUT.fullmatch(name)])
        named = set(re.findall(r"\b[A-Z][A-Z0-9]*_\w+", self._build_files))
        variables = {
            name: value
            for name, value in self.variables.items()
            if name in named or _BUILD_VARIABLE.fullmatch(name)
        }
        required = project.build_system["requires"]
        names = [*(re.split(r"[^\w.-]", text)[0].lower() for text in required), "cython"]
        installed = self.interpreter.packages
        tools = {name: installed[name].version for name in names if name in installed}
        compilers = self._compilers() if project.compiles or project.native_sources else []
        return hash_value([scripts, sources, variables, tools, compilers, self.interpreter.abi])

    def _compilers(self) -> list[str]:
        programs = [self.variables.get("CC") or "cc", self.variables.get("CXX") or "c++"]
        programs += ["rustc"] * any(name.endswith(".rs") for name in self._sources)
        versions = []
        for program in programs:
            with suppress(OSError):
                command = [*program.split(), "--version"]
                done = subprocess.run(command, cwd=self.project.path, capture_output=True)
                versions.append(done.stdout.decode(errors="replace"))
        return versions

    def _hashes(self, names: Sequence[str]) -> dict[str, str]:
        hashes = {}
        for name in names:
            file = self.project.revision.tree / name
            if name == _ALL_PYTHON:
                python = [name for name in self._sources if name.endswith((".py", ".pyi"))]
                hashes[name] = hash_value(self._hashes(python))
            else:
                hashes[name] = file_sha256(file) if file.is_file() else ""
        return hashes

    def _make(self, entry: Path) -> None:
        """Build beside the user's packages, whose versions an extension must fit, or else alone."""
        project = self.project
        _log.info("Building %s at %s", project.name or "the project", project.revision.commit.short)
        try:
            self._build(entry, is_isolated=False)
        except NightbenchError as error:
            shutil.rmtree(entry / "site-packages", ignore_errors=True)
            try:
                self._build(entry, is_isolated=True)
            except NightbenchError:
                raise error from None

    def _build(self, entry: Path, *, is_isolated: bool) -> None:
        project, site = self.project, entry / "site-packages"
        failure = f"the project could not be built at {project.revision.commit.short}"
        with scratch_folder() as scratch:
            copy = self._copy(scratch / "source")
            folder = copy / project.folder
            tools = [] if is_isolated else self._tools(folder, scratch, failure)
            python = self.make_environment(scratch / "environment", tools)
            variables = self._variables(python, scratch)
            arguments = ["build", "--wheel", "--out-dir", str(scratch / "wheel"), str(folder)]
            if not is_isolated:
                arguments.append("--no-build-isolation")
            log = uv(arguments, self.interpreter, python, folder, failure, variables)
            (wheel,) = (scratch / "wheel").glob("*.whl")
            unpack = [
                "pip",
                "install",
                "--no-deps",
                "--no-cache",
                "--target",
                str(site),
                str(wheel),
            ]
            uv(unpack, self.interpreter, python, scratch, failure)
            files = [str(file.relative_to(site)) for file in site.rglob("*") if file.is_file()]
            self._check_extensions(files, log)
            if libraries := [name for name in files if name.endswith(".so")]:
                load = [str(python), "-B", "-c", _LOAD_EXTENSIONS, *libraries]
                run(load, site, f"{failure}, since an extension does not load", variables)
            imported = [
                str(file.parent.parent.relative_to(copy) / f"{file.name.partition('.')[0]}.py")
                for file in copy.rglob("__pycache__/*.pyc")
            ]
        self._describe(entry, files, imported)

    def _copy(self, copy: Path) -> Path:
        """Copy the revision, so that what a build leaves behind is not in the one that runs."""
        revision = self.project.revision
        shutil.copytree(revision.tree / ".git", copy / ".git")
        for name in self.project.tracked:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(revision.tree / name):
                shutil.copy(revision.tree / name, copy / name, follow_symlinks=False)
        # If git ignores Cargo's lock file, the user's holds the crates equal in all revisions.
        for name in self.project.tracked:
            lock = Path(name).with_name("Cargo.lock")
            is_ours = name.endswith("Cargo.toml") and (revision.checkout / lock).is_file()
            if is_ours and not (copy / lock).exists():
                shutil.copy(revision.checkout / lock, copy / lock)
        return copy

    def _tools(self, folder: Path, scratch: Path, failure: str) -> list[Path]:
        """Return the folders with the build's requirements, those that its backend adds too."""
        system, answer = self.project.build_system, scratch / "requires.json"
        declared = self.install(system["requires"])
        python = self.make_environment(scratch / "asking", [declared])
        backend = [system["build-backend"], *system.get("backend-path", [])]
        command = [str(python), "-c", _ASK_BACKEND, str(answer), *backend]
        run(command, folder, failure, self._variables(python, scratch))
        added = json.loads(answer.read_text())
        versions = (f"{name}=={found.version}" for name, found in packages_in([declared]).items())
        pinned = [text for text in versions if " " not in text]
        return [self.install([*system["requires"], *pinned, *added]) if added else declared]

    def _variables(self, python: Path, scratch: Path) -> dict[str, str]:
        left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
        variables = {name: value for name, value in self.variables.items() if name not in left_out}
        return variables | {
            "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path(variables)]),
            "VIRTUAL_ENV": str(python.parent.parent),
            "CARGO_TARGET_DIR": str(scratch / "cargo"),
            "CARGO_BUILD_BUILD_DIR": str(scratch / "cargo"),
            "TMPDIR": str(scratch),
        }

    def _check_extensions(self, files: list[str], log: str) -> None:
        """Raise if the build went on without an extension, as one that is optional does."""
        if is_opted_out(self.variables):
            return
        built = {Path(name).name.partition(".")[0] for name in files if name.endswith(".so")}
        for module in re.findall(r"(?m)^building '([\w.]+)' extension", log):
            if module.rpartition(".")[2] not in built:
                detail = last_words(log)
                raise missing_extension(self.project.revision, f"the extension {module}", detail)
        has_binary = built or any(name.startswith("bin/") or ".so." in name for name in files)
        is_expected = self.project.compiles or re.search(r":\d+: (fatal )?error", log)
        if self.project.native_sources and is_expected and not has_binary:
            raise missing_extension(
                self.project.revision, self.project.native_sources[0], last_words(log)
            )

    def _describe(self, entry: Path, files: list[str], imported: list[str]) -> None:
        """Delete the wheel's files that the revision has too, and record what the rest need."""
        project, site = self.project, entry / "site-packages"
        tree, tracked = project.revision.tree, set(project.tracked)
        tops = {name.partition("/")[0] for name in files}
        located = {top: project.root_of(top.partition(".")[0]) or project.folder for top in tops}
        python = self._hashes([name for name in self._sources if name.endswith(".py")])
        roots, shipped, inputs = {}, set(), set(imported) & tracked
        for name in files:
            top, file = name.partition("/")[0], site / name
            place = located[top] / name
            as_python = str(place.with_name(f"{file.name.partition('.')[0]}.py"))
            if str(place) in tracked and filecmp.cmp(tree / place, file, shallow=False):
                roots[top] = str(located[top])
                shipped.add(str(place))
                file.unlink()
            elif file.suffix == ".py" and "version" in file.name:
                inputs.update({as_python} & tracked)
            elif file.suffix in (".py", ".so") and as_python in tracked:
                roots[top] = str(located[top])
                inputs.add(_ALL_PYTHON)  # The build compiles or rewrites Python files.
            elif (
                file.suffix == ".py"
                and file.stat().st_size
                and file_sha256(file) in python.values()
            ):
                inputs.add(_ALL_PYTHON)  # It moves them.
        for name in python:  # The scripts that a build file names, such as generators.
            is_script = name not in shipped or re.search(r"(^|_)gen|build", Path(name).name)
            if is_script and Path(name).name in self._build_files:
                inputs.add(name)
        write_json(entry / "build.json", {"roots": roots, "inputs": self._hashes(sorted(inputs))})


def _is_compiled(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (NATIVE_SOURCE, HEADER, _BUILD_FILE))
