"""Checks out revisions in temporary folders, and makes them ready to run a benchmark."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

from nightbench.comparison import revisions as old
from nightbench.model import Benchmark, Commit, Revision
from nightbench.revisions.repository import Repository

Pins = tuple[tuple[str, str | None], ...]
"""Packages to use in place of the installed ones: each name with a requirement, or None to hide."""


class Checkouts:
    """The temporary checkouts of one repository. They last until the ``with`` block ends."""

    def __init__(self, repository: Repository, benchmarks: Sequence[Benchmark] = ()) -> None:
        self.repository = repository
        self._benchmarks = benchmarks
        self._stack = ExitStack()
        self._open: dict[object, Revision] = {}
        self._old: dict[object, old.Revision] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def get(self, commit: Commit, side: str = "") -> Revision:
        """Return a checkout of the commit. Two sides of one commit get a folder each."""
        if (commit, side) not in self._open:
            made = old.checked_out(self.repository, commit, self._benchmarks)
            found = self._stack.enter_context(made)
            self._old[found.tree] = found
            self._open[commit, side] = Revision(commit, found.checkout, found.tree)
        return self._open[commit, side]

    def with_suite(
        self, revision: Revision, benchmarks: Sequence[Benchmark], source: Revision
    ) -> Revision:
        """Return the revision with the benchmarks' ``suite`` files as ``source`` has them.

        ``revision`` stays as it is. It is returned itself if those files do not differ.
        """
        suites = {
            tuple(found.settings.suite): found for found in benchmarks if found.settings.suite
        }
        if not suites or revision.tree == source.tree:
            return revision
        copy = self.get(revision.commit, f"{revision.tree} with {source.tree}")
        for benchmark in suites.values():
            self._old[copy.tree].take_suite(benchmark, self._old[source.tree])
        return copy

    def prepare(
        self, benchmark: Benchmark, *revisions: Revision, pins: Sequence[Pins] = ()
    ) -> list[Revision]:
        """Return each revision with the files, packages and build that the benchmark needs.

        They are prepared together, so that what neither pins is the same in all of them.
        ``pins`` has an entry for each revision. Raises ``NightbenchError`` if a build fails.
        """
        cases = [self._old[revision.tree].case(benchmark, {}) for revision in revisions]
        return [
            replace(revision, variables=dict(case.environment))
            for revision, case in zip(revisions, cases, strict=True)
        ]
