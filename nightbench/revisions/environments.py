"""Gives each revision a Python environment: its own code, its build and its dependencies.

From first to last, a process finds the revision's folders, what its build made, the packages that
were installed for it, and the user's packages.

A command that starts a Python outside the checkout by its absolute path gets the revision through
``PYTHONPATH`` alone, which ``python -I`` ignores.
"""

import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from nightbench.errors import NightbenchError
from nightbench.formats.hashing import hash_value
from nightbench.model import Benchmark, Revision
from nightbench.revisions.builds import Build, Builder, is_opted_out, missing_extension
from nightbench.revisions.cache import Cache
from nightbench.revisions.dependencies import Files, requests_for, undeclared
from nightbench.revisions.inputs import is_environment, named_paths
from nightbench.revisions.installer import Request, install, write_stubs
from nightbench.revisions.interpreters import Interpreter, Package, add_program, packages_in
from nightbench.revisions.projects import (
    NATIVE_SOURCE,
    Project,
    installed_packages,
    projects_around,
    projects_named,
)
from nightbench.revisions.requirements import CONDA_FILE, files_in_folders, read_declared
from nightbench.revisions.shared_builds import shell_words
from nightbench.runtime.git import git

Pins = tuple[tuple[str, str | None], ...]
"""Packages to use in place of the installed ones: each name with a requirement, or None to hide."""
Outcome = Build | NightbenchError | None
"""What came of building a project."""

_HIDDEN = 'raise ModuleNotFoundError(f"No module named {__name__!r}", name=__name__)\n'
_log = logging.getLogger(__name__)


@dataclass
class Environment:
    """The environment of one revision for one interpreter, while it is put together."""

    revision: Revision
    tracked: Sequence[str]
    benchmark: Benchmark
    interpreter: Interpreter
    cache: Cache
    layers: list[Path] = field(default_factory=list)
    """The cached folders of packages that come before the user's."""
    hidden: set[str] = field(default_factory=set)
    """The packages that the revision must do without."""
    builds: list[Build] = field(default_factory=list)

    @cached_property
    def projects(self) -> list[Project]:
        """The benchmark's own project, and each of the repository's that the user has installed."""
        sources = [package.source for package in self.interpreter.packages.values()]
        places = [*self._places, *self._in_checkout(sources), *self._installed_folders]
        # It may have been installed from a wheel, from an index or from another checkout.
        places += projects_named(self.revision, self.tracked, self.interpreter.packages)
        return projects_around(self.revision, self.tracked, [*places, *self._copies])

    @cached_property
    def own(self) -> dict[str, Package]:
        """The user's installations of the repository's own code, editable or not."""
        names = {project.name for project in self.projects}
        return {
            name: package
            for name, package in self.interpreter.packages.items()
            if name in names or self._in_checkout([package.source])
        }

    @cached_property
    def installed(self) -> dict[str, Package]:
        return {n: found for n, found in self.interpreter.packages.items() if n not in self.own}

    @property
    def packages(self) -> dict[str, Package]:
        found = self.installed | packages_in(self.layers)
        return {name: package for name, package in found.items() if name not in self.hidden}

    @cached_property
    def folders(self) -> list[Path]:
        """The folders whose dependency files apply, relative to the root."""
        places = [*self._places, *(project.folder for project in self.projects)]
        return sorted({folder for place in places for folder in (place, *place.parents)})

    def declared(self, tree: Path, tracked: Sequence[str]) -> Files:
        """Read a checkout's dependencies, apart from those on the repository's own projects."""
        files = read_declared(tree, tracked, self.folders)
        for file in files.values():
            for name in {*self.own, *(project.name for project in self.projects)}:
                file.requirements.pop(name, None)
        return files

    def conda_files(self) -> dict[str, list[str]]:
        """Return the words in the files that describe a conda environment, without comments."""
        return {
            name: re.sub("#.*", "", (self.revision.tree / name).read_text(errors="replace")).split()
            for name, relative in files_in_folders(self.tracked, self.folders)
            if CONDA_FILE.fullmatch(relative)
        }

    def install(self, request: Request) -> Path:
        """Return a folder with what a request needs beyond the user's packages."""
        return _install_together([self], [request])[0]

    def hide_unless_imported(self, names: set[str]) -> None:
        """Hide packages, but none that the revision imports for certain without declaring it."""
        sources = [self.revision.tree / name for name in self.tracked if name.endswith(".py")]
        imported = {
            module.decode()
            for file in (filter(Path.is_file, sources) if names else [])
            for module in re.findall(rb"(?m)^(?:import|from) +(\w+)", file.read_bytes())
        }
        packages = self.packages
        self.hidden |= {name for name in names if not packages[name].modules & imported}

    def pin(self, pins: Pins) -> None:
        if wanted := tuple(requirement for _, requirement in pins if requirement):
            self.layers.insert(0, self.install(Request(wanted, with_dependencies=False)))
        self.hidden -= {canonicalize_name(name) for name, _ in pins}
        self.hidden |= {canonicalize_name(name) for name, wanted in pins if not wanted}

    def build(self, known: dict[object, Outcome]) -> None:
        """Build the projects that need it. ``known`` has the outcomes of earlier calls."""
        settings, made = self.benchmark.settings, self._users_build("*version.py")
        variables = os.environ | settings.env
        for project in self.projects:
            versions = {name: made[name] for name in made if name.is_relative_to(project.folder)}
            package = self.own.get(project.name)
            lacks_module = package and not all(map(project.root_of, package.modules))
            if project.needs_build or versions or lacks_module:
                key = (project.path, self.interpreter, hash_value(variables))
                if key not in known:
                    known[key] = self._build(project, variables, versions)
                if isinstance(outcome := known[key], NightbenchError):
                    raise outcome
                self.builds += [outcome] if outcome else []
        has_own_build = settings.setup and not settings.setup_function
        if not has_own_build and not is_opted_out(variables):
            self._require_extensions()

    def create(self) -> Revision:
        """Make the virtual environment, and return the revision with the means to use it."""
        tree, packages = self.revision.tree, self.packages
        layers = [*(build.site for build in self.builds), *self.layers]
        roots, hidden = self._roots(), self._hidden_modules()
        # Two revisions with the same contents give it the same name.
        paths = [self.interpreter.executable, *(root.relative_to(tree) for root in roots), *layers]
        contents = [*map(str, paths), *hidden]
        folder = Path(f"{tree}.environment-{hash_value(contents)}")
        first = [*roots, *([folder / "hidden"] if hidden else []), *layers]
        if not folder.exists():
            python = self._make(folder, first)
            (folder / "hidden").mkdir()
            for module in hidden:
                (folder / "hidden" / f"{module}.py").write_text(_HIDDEN)
            self._replace_scripts(python)
        site = self.interpreter.site_packages(folder)
        commands = [self.benchmark.settings.setup, self.benchmark.settings.command]
        words = {Path(word).name for text in commands for word in shell_words(self.benchmark, text)}
        if words & {"uv", "make", "just"} and not any(site.glob("*.dist-info")):
            write_stubs(site, packages)  # uv looks for installed packages nowhere else.
        variables = {
            "PYTHONPATH": os.pathsep.join(map(str, first)),
            "PATH": str(folder / "bin"),
            "VIRTUAL_ENV": str(folder),
        }
        for name in os.environ.keys() & {"UV_PYTHON", "UV_PROJECT_ENVIRONMENT"}:
            variables[name] = str(folder)
        for name in os.environ.keys() & {"UV_SYSTEM_PYTHON", "PIP_USER"}:
            variables[name] = "0"
        versions = {name: package.version for name, package in packages.items()}
        return replace(
            self.revision,
            variables=variables,
            python=str(folder / "bin/python"),
            packages=versions,
            build_id=hash_value([versions, [build.folder.name for build in self.builds]]),
        )

    @cached_property
    def _places(self) -> list[Path]:
        """The benchmark's folder, and that of its suite or its function's file."""
        settings = self.benchmark.settings
        names = [".", settings.suite_path or (settings.function or ".").rpartition(":")[0]]
        checkout, paths = self.revision.checkout, named_paths(self.benchmark, names)
        return [path.relative_to(checkout) for path in paths if path.is_relative_to(checkout)]

    @cached_property
    def _installed_folders(self) -> list[Path]:
        """The tracked folders that an editable install or PYTHONPATH puts on the search path."""
        return self._in_checkout(self.interpreter.search_path)

    @cached_property
    def _copies(self) -> list[Path]:
        return installed_packages(self.revision, self.tracked, self._inherited)

    @cached_property
    def _inherited(self) -> list[Path]:
        """The user's search path, without the code of the user's checkout."""
        return [path for path in self.interpreter.search_path if not self._in_checkout([path])]

    def _in_checkout(self, paths: Sequence[Path | None]) -> list[Path]:
        """Return those paths that lie in the checkout but in no environment, relative to it."""
        checkout = self.revision.checkout
        inside = [path for path in paths if path and path.is_relative_to(checkout)]
        return [
            path.relative_to(checkout)
            for path in inside
            if not any(is_environment(up) for up in path.parents if checkout in up.parents)
            and (self.revision.path(path).exists() or not any(path.glob("*.dist-info")))
        ]

    def _roots(self) -> list[Path]:
        """Return the revision's folders from which its own modules are imported."""
        usual = [*self._places[:1], Path(), *(project.folder for project in self.projects)]
        modules = sorted({module for package in self.own.values() for module in package.modules})
        roots = [
            *(root for folder in usual for root in (folder, folder / "src")),
            *self._installed_folders,
            *(package.parent for package in self._copies),
            *(project.root_of(module) for project in self.projects for module in modules),
            *(Path(root) for build in self.builds for root in build.roots.values()),
        ]
        return list(dict.fromkeys(self.revision.tree / root for root in roots if root))

    def _hidden_modules(self) -> list[str]:
        """Return the modules of hidden packages. A namespace that others share cannot be hidden."""
        found = self.installed | packages_in(self.layers)
        return sorted(
            module
            for name in self.hidden & found.keys()
            for module in found[name].modules
            if any(re.match(rf"{module}(/__init__)?\.", file) for file in found[name].files)
        )

    def _make(self, folder: Path, first: Sequence[Path]) -> Path:
        bytecode = self.cache.get("bytecode", self.interpreter.abi, lambda _: None)
        search_path = [*first, *self._inherited]
        return self.interpreter.make_environment(folder, search_path, self.own.values(), bytecode)

    def _replace_scripts(self, python: Path) -> None:
        """Use the revision's scripts in place of the copies that the user's install made."""
        files = [Path(file) for package in self.own.values() for file in package.files]
        names = {file.name for file in files if file.parent.name == "bin"}
        for script in (self.revision.tree / n for n in self.tracked if Path(n).name in names):
            if script.is_file() and (text := script.read_bytes()).startswith(b"#!"):
                python.with_name(script.name).unlink(missing_ok=True)
                add_program(python, script, is_script=b"python" in text.partition(b"\n")[0])

    def _build(
        self, project: Project, variables: Mapping[str, str], versions: Mapping[Path, Path]
    ) -> Outcome:
        """Lay a build into the revision. A pure-Python project can do with the user's versions."""

        def install_tools(requirements: Sequence[str]) -> Path:
            return self.install(Request(tuple(requirements)))

        tools = (self.cache, install_tools, self._make)
        try:
            build = Builder(project, self.interpreter, variables, *tools).build()
        except NightbenchError as error:
            if not versions or project.compiles or project.native_sources:
                return error
            _log.info("Using the version file of your own build, since %s", error)
            for name, file in versions.items():
                shutil.copy(file, self.revision.tree / name)
            return None
        build.lay_into(self.revision.tree)
        return build

    def _users_build(self, pattern: str) -> dict[Path, Path]:
        """Return the untracked files of this name in the user's copies of the revision's packages.

        Each is listed by the place that it would have in the revision.
        """
        checkout, found = self.revision.checkout, {}
        packages = {Path(name).parent for name in self.tracked if name.endswith("/__init__.py")}
        for package in sorted(packages):
            folders = [checkout / package]
            for top in filter(package.is_relative_to, self._copies):
                folders += [path / package.relative_to(top.parent) for path in self._inherited]
            for file in (file for folder in folders for file in folder.glob(pattern)):
                name = package / file.name
                if str(name) not in self.tracked and not git(checkout, "ls-files", "--", str(name)):
                    found[name] = file
        return found

    def _require_extensions(self) -> None:
        """Raise if the revision has the source of one of the user's extensions, but no build."""
        native = filter(NATIVE_SOURCE.fullmatch, self.tracked)
        sources = {Path(name).name.partition(".")[0].strip("_") for name in native}
        built = [file.name for build in self.builds for file in build.site.rglob("*.so")]
        compiles = any(project.compiles for project in self.projects)
        for file in self._users_build("*.so"):
            module = file.name.partition(".")[0]
            is_python = compiles and str(file.with_name(f"{module}.py")) in self.tracked
            is_built = any(name.startswith(f"{module}.") for name in built)
            if (is_python or module.strip("_") in sources) and not is_built:
                raise missing_extension(self.revision, f"the extension {file.with_name(module)}")


def settle_dependencies(sides: Sequence[Environment], checkout: Files | None) -> None:
    """Give each revision the packages about which they differ, or differ from ``checkout``."""
    declared = [side.declared(side.revision.tree, side.tracked) for side in sides]
    everyone = declared if checkout is None else [*declared, checkout]
    requests = requests_for(everyone, sides[0].installed)[: len(sides)]
    if any(request.requirements for request in requests):
        for side, layer in zip(sides, _install_together(sides, requests), strict=True):
            side.layers.append(layer)
    for side, files in zip(sides, declared, strict=True):
        side.hide_unless_imported(undeclared(files, everyone, side.packages))


def _install_together(sides: Sequence[Environment], requests: Sequence[Request]) -> list[Path]:
    """Return a folder for each request. One cache entry has all, so they are resolved alike."""
    keys, first = [hash_value(asdict(request)) for request in requests], sides[0]
    versions = {name: package.version for name, package in first.installed.items()}

    def make(entry: Path) -> None:
        for key, request, side in zip(keys, requests, sides, strict=True):
            target, tree = entry / key / "site-packages", side.revision.tree
            folder = side.projects[0].path if side.projects else tree
            if not target.exists():
                install(request, target, side.interpreter, side.installed, folder, tree)

    entry = first.cache.get("packages", [sorted(set(keys)), versions, first.interpreter.abi], make)
    return [entry / key / "site-packages" for key in keys]
