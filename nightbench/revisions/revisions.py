"""Checks out revisions in temporary folders, and makes them ready to run a benchmark."""

import filecmp
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nightbench.errors import InputError
from nightbench.model import Benchmark, Commit, Revision
from nightbench.revisions.checkouts import tracked_files
from nightbench.revisions.inputs import Inputs, named_paths
from nightbench.revisions.repository import Repository
from nightbench.runtime.staging import scratch_folder

Pins = tuple[tuple[str, str | None], ...]
"""Packages to use in place of the installed ones: each name with a requirement, or None to hide."""

MOST_CHECKOUTS = 8
"""One comparison needs six at most. Beyond this, the one unused for longest is deleted."""
_CARGO_VARIABLES = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")


@dataclass
class _Checkout:
    revision: Revision
    files: list[str]
    """The paths that the revision tracks."""
    inputs: Inputs
    cleanup: ExitStack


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
        self._open[key] = self._open.pop(key, None) or self._check_out(commit)
        return self._open[key].revision

    def with_suite(
        self, revision: Revision, benchmarks: Sequence[Benchmark], source: Revision
    ) -> Revision:
        """Return the revision with the benchmarks' ``suite`` files as ``source`` has them.

        ``revision`` stays as it is. It is returned itself if those files do not differ.
        """
        suites = {(found.folder, *found.settings.suite): found for found in benchmarks}
        paths = {path for found in suites.values() for path in _suite_paths(found, source)}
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
        prepared = []
        for revision in revisions:
            folder = revision.path(benchmark.folder.resolve())
            folder.mkdir(parents=True, exist_ok=True)

            def link(environment: Path, revision: Revision = revision) -> None:
                if not revision.path(environment).exists():
                    revision.path(environment).symlink_to(environment)

            self._use(revision).inputs.copy(benchmark, link)
            roots = [folder, folder / "src", revision.tree, revision.tree / "src"]
            inherited = filter(None, [os.environ.get("PYTHONPATH")])
            variables = {"PYTHONPATH": os.pathsep.join([*map(str, roots), *inherited])}
            for name in os.environ.keys() & _CARGO_VARIABLES:
                variables[name] = f"{revision.tree}.cargo"
            prepared.append(replace(revision, variables=variables))
        return prepared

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
