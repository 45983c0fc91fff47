"""Finds an imported run's commit in git, to give the run its place in the order of commits."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nightbench.errors import NightbenchError
from nightbench.history.provenance import origin_of
from nightbench.history.records import Run
from nightbench.runtime.git import git, web_address

_SHORTEST_HASH = 7
_HASH = re.compile(rf"[0-9a-fA-F]{{{_SHORTEST_HASH},64}}")


class _Position(NamedTuple):
    seconds: int
    """The commit's date."""
    depth: int
    """The length of the longest chain of commits that ends in it, which exceeds any ancestor's."""


class _Clone:
    """The commits of one repository. They are listed once, and nothing is fetched."""

    def __init__(self, root: Path) -> None:
        self.address = web_address(origin_of(root)) or None
        self.is_shallow = _git(root, "rev-parse", "--is-shallow-repository") == "true"
        self._root = root
        self._positions: dict[str, _Position] = {}
        self._by_prefix: dict[str, list[str]] = {}
        listing = _git(
            root, "rev-list", "--all", "--topo-order", "--reverse", "--parents", "--timestamp"
        )
        for seconds, commit, *parents in map(str.split, listing.splitlines()):
            depths = [self._positions[parent].depth for parent in parents]
            self._positions[commit] = _Position(int(seconds), max(depths, default=0) + 1)
            self._by_prefix.setdefault(commit[:_SHORTEST_HASH], []).append(commit)

    @cached_property
    def _tags(self) -> dict[str, str]:
        # An annotated tag is listed twice, the second time with its commit.
        lines = _git(self._root, "show-ref", "--tags", "--dereference").splitlines()
        return {
            name.removeprefix("refs/tags/").removesuffix("^{}"): commit
            for commit, _, name in (line.partition(" ") for line in lines)
        }

    def position(self, name: str) -> _Position | None:
        """Look up a hash or a tag. A branch has moved since the run, so its name tells nothing."""
        start = name.lower() if _HASH.fullmatch(name) else self._tags.get(name, "")
        candidates = self._by_prefix.get(start[:_SHORTEST_HASH], [])
        matches = [commit for commit in candidates if commit.startswith(start)]
        return self._positions[matches[0]] if len(matches) == 1 else None


class CommitFinder:
    """Looks for commits in the project's checkout, and then in the one that a file lies in."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._roots: dict[Path, str] = {}
        self._clones: dict[str, _Clone] = {}

    def place(self, run: Run, other_folders: Sequence[Path] = ()) -> Run:
        """Return the run with git's date and depth of its commit, if a repository has that."""
        if not run.commit:
            return run
        for folder in (self._checkout, *other_folders):
            clone = self._clone_around(folder)
            if clone and (position := clone.position(run.commit)):
                # A shallow clone's depths change as it is fetched, so only its dates are used.
                depth = 0 if clone.is_shallow else position.depth
                address = None if folder is self._checkout and depth else clone.address
                return run.model_copy(
                    update={
                        "commit_time": datetime.fromtimestamp(position.seconds, UTC),
                        "commit_depth": depth,
                        "repository": run.repository or address,
                    }
                )
        return run

    def _clone_around(self, folder: Path) -> _Clone | None:
        if folder not in self._roots:
            self._roots[folder] = _git(folder, "rev-parse", "--show-toplevel")
        if (root := self._roots[folder]) and root not in self._clones:
            self._clones[root] = _Clone(Path(root))
        return self._clones.get(root)


def _git(folder: Path, *arguments: str) -> str:
    """Return git's output, or nothing: an import needs neither git nor a checkout."""
    try:
        return git(folder, *arguments)
    except (NightbenchError, OSError):
        return ""
