"""Checks out revisions in temporary folders, and makes them ready to run a benchmark."""

import filecmp
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from nightbench.errors import InputError, NightbenchError
from nightbench.model import Benchmark, Commit, Revision
from nightbench.revisions.cache import Cache
from nightbench.revisions.environments import Environment, Outcome, Pins, settle_dependencies
from nightbench.revisions.inputs import Inputs, is_environment, named_paths
from nightbench.revisions.interpreters import Interpreter, is_wrapper, python_of
from nightbench.revisions.projects import NOT_SHIPPED, projects_around
from nightbench.revisions.repository import Repository
from nightbench.revisions.shared_builds import shell_words
from nightbench.revisions.working_copies import tracked_files
from nightbench.runtime.staging import scratch_folder

MOST_CHECKOUTS = 8
"""One comparison needs six at most. Beyond this, the one unused for longest is deleted."""
_OTHER_LANGUAGES = ("cargo", "go", "node", "npm", "npx", "java", "mvn", "gradle", "dotnet")
_CARGO_VARIABLES = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")


@dataclass
class _Checkout:
    revision: Revision
    files: list[str]
    """The paths that the revision tracks."""
    inputs: Inputs
    cleanup: ExitStack
    builds: dict[object, Outcome] = field(default_factory=dict)


class Checkouts:
    """The temporary checkouts of one repository.

    They last until the ``with`` block ends, or until ``MOST_CHECKOUTS`` others have been used.
    """

    def __init__(self, repository: Repository, benchmarks: Sequence[Benchmark] = ()) -> None:
        self.repository = repository
        self._inputs = {
            path
            for benchmark in benchmarks
            for path in named_paths(
                benchmark, [*benchmark.settings.inputs, *benchmark.settings.untracked]
            )
        }
        self._cleanup = ExitStack()
        self._cache = Cache(self._cleanup)
        self._interpreters: dict[str, Interpreter | None] = {}
        self._shared_inputs: Path | None = None
        self._open: dict[tuple[Commit, str], _Checkout] = {}
        """Ordered by their last use."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            while self._open:
                self._open.popitem()[1].cleanup.close()

    def get(self, commit: Commit, side: str = "") -> Revision:
        """Return a checkout of the commit. Two sides of one commit get a folder each."""
        key = (commit, side)
        if key not in self._open and len(self._open) >= MOST_CHECKOUTS:
            self._open.pop(next(iter(self._open))).cleanup.close()
        self._open[key] = self._open.pop(key) if key in self._open else self._check_out(commit)
        return self._open[key].revision

    def with_suite(
        self, revision: Revision, benchmarks: Sequence[Benchmark], source: Revision
    ) -> Revision:
        """Return the revision with the benchmarks' ``suite`` files as ``source`` has them.

        ``revision`` stays as it is. It is returned itself if those files do not differ.
        """
        suites = {(found.folder, *found.settings.suite): found for found in benchmarks}
        paths = {path for found in suites.values() for path in _suite_paths(found, source)}
        _refuse_own_package(paths, self._use(source))
        ours, theirs = (_files_under(self._use(side), paths) for side in (revision, source))
        if ours == theirs and all(_is_same(revision.tree / n, source.tree / n) for n in ours):
            return revision
        side = f"{revision.tree} with {sorted(paths)} of {source.tree}"
        is_new = (revision.commit, side) not in self._open
        copy = self._use(self.get(revision.commit, side))
        if is_new:
            _replace_files(copy.revision.tree, ours, source.tree, theirs)
            copy.files = sorted({*copy.files} - ours | theirs)
            copy.inputs.redirect_links(sorted(theirs))
        return copy.revision

    def prepare(
        self, benchmark: Benchmark, *revisions: Revision, pins: Sequence[Pins] = ()
    ) -> list[Revision]:
        """Return each revision with the files, packages and build that the benchmark needs.

        They are prepared together, so that what neither pins is the same in all of them.
        ``pins`` has an entry for each revision. Raises ``NightbenchError`` if a build fails.
        """
        checkouts = [self._use(revision) for revision in revisions]
        program = python_of(benchmark) if _may_start_python(benchmark, checkouts[0]) else None
        interpreter = self._interpreter(program) if program else None
        _refuse_install_outside(benchmark, self.repository.root)
        if interpreter:
            prepared = self._with_python(benchmark, checkouts, interpreter, pins)
        elif any(pins):
            raise NightbenchError("the benchmark starts no Python that packages can be pinned for")
        else:
            prepared = list(revisions)
        for checkout, revision in zip(checkouts, prepared, strict=True):
            revision.path(benchmark.folder.resolve()).mkdir(parents=True, exist_ok=True)
            link = partial(self._link_environment, benchmark, checkout, revision, interpreter)
            checkout.inputs.copy(benchmark, link)
            if interpreter and is_environment(interpreter.prefix) and not _makes_venv(benchmark):
                link(interpreter.prefix.parent.resolve() / interpreter.prefix.name)
        if program and interpreter and is_wrapper(program):
            prepared = [replace(revision, python=None) for revision in prepared]
        return [replace(found, variables=_variables(found, benchmark)) for found in prepared]

    def _with_python(
        self,
        benchmark: Benchmark,
        checkouts: Sequence[_Checkout],
        interpreter: Interpreter,
        pins: Sequence[Pins],
    ) -> list[Revision]:
        sides = [
            Environment(checkout.revision, checkout.files, benchmark, interpreter, self._cache)
            for checkout in checkouts
        ]
        _refuse_conda_changes(benchmark, sides)
        # A revision on its own is held against the checkout, for which the packages are installed.
        root = self.repository.root
        users = sides[0].declared(root, tracked_files(root)) if len(sides) == 1 else None
        settle_dependencies(sides, users)
        for side, own_pins in zip(sides, pins, strict=False):
            side.pin(own_pins)
        for side, checkout in zip(sides, checkouts, strict=True):
            side.build(checkout.builds)
        prepared = [side.create() for side in sides]
        if any(side.layers for side in sides):
            # What uv installed has bytecode, and what the user did may have none.
            for revision in prepared:
                revision.variables["PYTHONDONTWRITEBYTECODE"] = ""
        return prepared

    def _interpreter(self, program: str) -> Interpreter | None:
        if program not in self._interpreters:
            self._interpreters[program] = Interpreter.probe(program)
        return self._interpreters[program]

    def _link_environment(
        self,
        benchmark: Benchmark,
        checkout: _Checkout,
        revision: Revision,
        interpreter: Interpreter | None,
        environment: Path,
    ) -> None:
        """Where the user's checkout has an environment, link to the revision's own over it."""
        link = revision.path(environment)
        if link == environment or (link.exists() and not link.is_symlink()):
            return
        if not interpreter or interpreter.prefix.resolve() != environment.resolve():
            other = self._interpreter(str(environment / "bin/python"))
            if other is None or link.exists():
                return
            side = Environment(checkout.revision, checkout.files, benchmark, other, self._cache)
            revision = side.create()
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(revision.variables["VIRTUAL_ENV"])

    def _check_out(self, commit: Commit) -> _Checkout:
        if self._shared_inputs is None:
            self._shared_inputs = self._cleanup.enter_context(scratch_folder())
        with ExitStack() as cleanup:
            tree = cleanup.enter_context(self.repository.work_tree(commit, self._inputs))
            revision = Revision(commit, self.repository.root, tree)
            files, inputs = tracked_files(tree), Inputs(revision, self._shared_inputs)
            inputs.redirect_links(files)
            return _Checkout(revision, files, inputs, cleanup.pop_all())

    def _use(self, revision: Revision) -> _Checkout:
        """Return a revision's checkout, which is then the last to be deleted."""
        (key,) = (key for key, found in self._open.items() if found.revision.tree == revision.tree)
        self.get(*key)
        return self._open[key]


def _variables(revision: Revision, benchmark: Benchmark) -> dict[str, str]:
    """Return the revision's variables, followed by the user's search paths as they lie in it."""
    variables = dict(revision.variables)
    folder, tree = revision.path(benchmark.folder.resolve()), revision.tree
    usual = [folder, folder / "src", tree, tree / "src"]
    variables.setdefault("PYTHONPATH", os.pathsep.join(map(str, usual)))
    for name in ("PATH", "PYTHONPATH"):
        entries = variables.get(name, "").split(os.pathsep)
        for entry in filter(None, os.environ.get(name, "").split(os.pathsep)):
            counterpart = revision.path(Path(entry))
            entries += [str(counterpart)] if counterpart.exists() else [str(counterpart), entry]
        variables[name] = os.pathsep.join(dict.fromkeys(filter(None, entries)))
    for name in os.environ.keys() & _CARGO_VARIABLES:
        variables[name] = f"{tree}.cargo"
    return variables


def _may_start_python(benchmark: Benchmark, checkout: _Checkout) -> bool:
    """False only for a command that plainly runs another language's tool, or a built program."""
    settings = benchmark.settings
    words = shell_words(benchmark, settings.command)
    if not words or re.search(r"python|\.py\b|pip|uv|env", f"{settings.command} {settings.setup}"):
        return True
    (program,) = named_paths(benchmark, words[:1])
    root = checkout.revision.checkout
    is_inside = "/" in words[0] and program.is_relative_to(root)
    is_built = is_inside and str(program.relative_to(root)) not in checkout.files
    return not (words[0] in _OTHER_LANGUAGES or (is_built and settings.setup))


def _makes_venv(benchmark: Benchmark) -> bool:
    return bool(re.search(r"(uv|-m) +venv\b|\bvirtualenv ", benchmark.settings.setup or ""))


def _refuse_install_outside(benchmark: Benchmark, root: Path) -> None:
    """Raise if the set-up would install into an environment of the user's, past the revision's."""
    words = shell_words(benchmark, benchmark.settings.setup)
    if not {"install", "develop"} & set(words) or not re.search("pip|develop", " ".join(words)):
        return
    for word in words:
        path = Path(word)
        is_program = path.is_absolute() and re.fullmatch(r"(python|pip)[\d.]*|activate", path.name)
        is_outside = is_program and not path.is_relative_to(root) and not _makes_venv(benchmark)
        if is_outside or word in ("--system", "--user"):
            raise NightbenchError(
                f"with {word}, the set-up would change your own environment",
                remedy="Write plain `pip install` or `uv pip install`, which install into the "
                "revision's. The project itself needs no set-up.",
            )


def _refuse_conda_changes(benchmark: Benchmark, sides: Sequence[Environment]) -> None:
    first, *others = (side.conda_files() for side in sides)
    names = [
        name for other in others for name in first | other if first.get(name) != other.get(name)
    ]
    settings = benchmark.settings
    if names and not re.search("conda|mamba|pixi", f"{settings.command} {settings.setup}"):
        raise NightbenchError(
            "the revisions differ in it, and conda packages cannot be installed for each",
            path=names[0],
            remedy="Let the benchmark's setup create the environment in its folder, with conda, "
            "mamba or pixi.",
        )


def _suite_paths(benchmark: Benchmark, source: Revision) -> list[Path]:
    """Return the paths of the benchmark's ``suite`` that ``source`` has, relative to its root."""
    paths = []
    for path in named_paths(benchmark, benchmark.settings.suite):
        if source.checkout.is_relative_to(path):
            raise InputError(
                f"the suite of {benchmark.name} is the whole repository",
                remedy="Name only the benchmark's own files, or both revisions are the same.",
            )
        if not source.path(path).exists() and not path.exists():
            raise InputError(
                f"there is no such file or folder at {source.commit}",
                path=path,
                remedy=f"Check suite of the benchmark {benchmark.name}.",
            )
        if path.is_relative_to(source.checkout) and source.path(path).exists():
            paths.append(path.relative_to(source.checkout))
    return paths


def _refuse_own_package(suite: set[Path], checkout: _Checkout) -> None:
    """Both sides get one version of a suite, which would hide every edit of code that it holds."""
    for project in projects_around(checkout.revision, checkout.files, suite):
        module = project.name.replace("-", "_")
        root = project.root_of(module) if module and not NOT_SHIPPED.match(f"{module}/") else None
        if root and suite & {root, root / module}:
            raise InputError(
                f"a benchmark's suite holds the package {module}, so both revisions are the same",
                path=checkout.revision.checkout / root / module,
                remedy="Under suite, list only the files that define the benchmarks.",
            )


def _files_under(checkout: _Checkout, paths: set[Path]) -> set[str]:
    prefixes = tuple(f"{path}/" for path in paths)
    return {name for name in checkout.files if f"{name}/".startswith(prefixes)}


def _is_same(first: Path, second: Path) -> bool:
    if first.is_symlink() and second.is_symlink():
        return first.readlink() == second.readlink()
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _replace_files(tree: Path, old: set[str], source: Path, new: set[str]) -> None:
    for name in old:
        (tree / name).unlink()
    for name in new:
        target = tree / name
        if not target.parent.resolve().is_relative_to(tree):
            continue  # Writing through a link would leave the temporary folder.
        if target.is_dir():
            shutil.rmtree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, target, follow_symlinks=False)
