"""The Python projects in a revision: where their packages lie, and whether they need a build."""

import json
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from nightbench.model import Revision
from nightbench.revisions.requirements import read_toml

NATIVE_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|cu|pyx|rs|f|f90|F90|zig|go|m|mm)(\.in|\.tp)?")
HEADER = re.compile(r".*\.(h|hh|hpp|hxx|cuh|pxd|pxi|inc)")
NOT_SHIPPED = re.compile(
    r"(tests?|testing|docs?|examples?|bench(es|marks?)?|asv_bench\w*|\.git\w+)/"
)
_NOT_OURS = re.compile(r"(^|/)(tests?|docs?|examples?|_?vendor\w*|third.?party|extern\w*)/")
BUILD_SCRIPTS = ("setup.py", "hatch_build.py", "pdm_build.py", "build.py")
_COMPILING_TOOL = re.compile(
    r"(?i)\b(cython|cffi|setuptools.rust|scikit.build|maturin|meson|mesonpy|pybind11|nanobind|cmake)"
)
_COMPILING_CALL = re.compile(
    r"ext[_-]modules|Extension\(|cythonize|mypycify|cffi_modules|rust_extensions|skbuild|infer_tag"
)
_GENERATING = re.compile(r"""write_to|version[_-]file|["']build_py["']\s*:""")


@dataclass(frozen=True)
class Project:
    """A folder of a revision that a build backend can make a wheel of."""

    revision: Revision
    folder: Path
    """Relative to the revision's root."""
    tracked: Sequence[str]
    """All files of the revision."""

    @property
    def path(self) -> Path:
        return self.revision.tree / self.folder

    @cached_property
    def files(self) -> list[str]:
        """Its own files, relative to its folder."""
        prefix = f"{self.folder}/".removeprefix("./")
        return [name.removeprefix(prefix) for name in self.tracked if name.startswith(prefix)]

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return _pyproject(self.path)

    @property
    def build_system(self) -> dict[str, Any]:
        legacy = {"build-backend": "setuptools.build_meta:__legacy__", "requires": ["setuptools"]}
        return legacy | dict(self.pyproject.get("build-system", {}))

    @cached_property
    def name(self) -> str:
        """Its canonical name, or "" if that cannot be read without running its code."""
        table = self.pyproject.get("project") or self._tool("poetry")
        scripts = self.read("setup.cfg") + self.read("setup.py")
        written = re.search(r"""(?m)^name *= *([\w.-]+)$|\bname=["']([\w.-]+)["']""", scripts)
        return canonicalize_name(
            table.get("name") or (written and (written[1] or written[2])) or ""
        )

    @cached_property
    def build_scripts(self) -> str:
        """The text of the scripts and settings that say how it is built."""
        backend = tuple(f"{path}/" for path in self.build_system.get("backend-path", []))
        names = [name for name in self.files if name.startswith(backend) and name.endswith(".py")]
        tools = ("setuptools", "setuptools_scm", "vcs-versioning", "hatch", "pdm")
        tables = [*map(self._tool, tools), self._tool("poetry").get("build")]
        scripts = map(self.read, [*BUILD_SCRIPTS, *names])
        return "\n".join([*scripts, json.dumps(tables, default=str)])

    @cached_property
    def native_sources(self) -> list[str]:
        return [n for n in self.files if NATIVE_SOURCE.fullmatch(n) and not NOT_SHIPPED.match(n)]

    @cached_property
    def compiles(self) -> bool:
        """True if its build is declared to compile something."""
        has_tool = _COMPILING_TOOL.search(json.dumps(self.build_system))
        return bool(has_tool or _COMPILING_CALL.search(self.build_scripts))

    @cached_property
    def has_hooks(self) -> bool:
        """True if code of its own takes part in its build, and so may compile or generate files."""
        return (
            '"hooks"' in json.dumps(self._tool("hatch").get("build", {}), default=str)
            or "backend-path" in self.build_system
            or "build" in self._tool("poetry")
            or "pdm_build.py" in self.files
            or bool("setup.py" in self.files and self.native_sources)
        )

    @property
    def needs_build(self) -> bool:
        """True if its wheel may hold files that git does not track."""
        return self.compiles or self.has_hooks or bool(_GENERATING.search(self.build_scripts))

    def root_of(self, module: str) -> Path | None:
        """Return the folder of the revision from which a top-level module is imported."""
        name = re.escape(module)
        for ending in (rf"{name}/__init__\.py", rf"{name}\.py", rf"{name}/.*\.py"):
            found = filter(None, (re.fullmatch(rf"(|.*?/){ending}", file) for file in self.files))
            for root in sorted({match[1] for match in found}, key=lambda root: (len(root), root)):
                is_package = root not in ("", "src/") and f"{root}__init__.py" in self.files
                if not is_package and not NOT_SHIPPED.match(root) and not _NOT_OURS.search(root):
                    return self.folder / root
        return None

    def read(self, name: str) -> str:
        file = self.path / name
        return file.read_bytes().decode(errors="replace") if file.is_file() else ""

    def _tool(self, name: str) -> dict[str, Any]:
        return dict(self.pyproject.get("tool", {}).get(name, {}))


def projects_around(
    revision: Revision, tracked: Sequence[str], places: Iterable[Path]
) -> list[Project]:
    """Return the nearest project at or above each place, which is relative to the root."""
    folders = []
    for place in places:
        for folder in (place, *place.parents):
            path = revision.tree / folder
            is_script = (path / "setup.py").is_file() and not (path / "__init__.py").exists()
            if is_script or _pyproject(path).keys() & {"project", "build-system"}:
                folders.append(folder)
                break
    return [Project(revision, folder, tracked) for folder in dict.fromkeys(folders)]


def projects_named(revision: Revision, tracked: Sequence[str], names: Container[str]) -> list[Path]:
    """Return the folders of the projects that have one of these names, apart from vendored ones."""
    places = [
        Path(name).parent
        for name in tracked
        if name.endswith(("pyproject.toml", "setup.py")) and not _NOT_OURS.search(name)
    ]
    projects = projects_around(revision, tracked, places)
    return [project.folder for project in projects if project.name in names]


def installed_packages(
    revision: Revision, tracked: Sequence[str], search_path: Sequence[Path]
) -> list[Path]:
    """Return the revision's top-level packages of which a copy lies on the search path."""
    packages = {Path(name).parent for name in tracked if name.endswith("/__init__.py")}
    found = []
    for package in sorted(package for package in packages if package.parent not in packages):
        copies = [folder / package.name for folder in search_path]
        copy = next(filter(Path.is_dir, copies), None)
        if (
            copy
            and not _NOT_OURS.search(f"{package}/")
            and _resembles(copy, revision.tree / package)
        ):
            found.append(package)
    return found


def _resembles(installed: Path, own: Path) -> bool:
    """True if the folders share most lines. A scripts/yaml shares only its name with PyYAML."""
    theirs, ours = (
        {line for file in folder.glob("*.py") for line in file.read_bytes().splitlines() if line}
        for folder in (installed, own)
    )
    return 2 * len(theirs & ours) > len(ours)


def _pyproject(folder: Path) -> dict[str, Any]:
    with suppress(ValueError):  # If it is unreadable, reading its dependencies says so.
        if (folder / "pyproject.toml").is_file():
            return read_toml(folder / "pyproject.toml")
    return {}
