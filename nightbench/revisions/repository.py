"""Reads the team's git repository, and never writes to it."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nightbench.errors import InputError, NightbenchError
from nightbench.model import Commit
from nightbench.revisions.checkouts import (
    carried_configuration,
    changed_paths,
    check_out,
    copy_changes,
)
from nightbench.runtime.git import TRACKED_CHANGES, GitError, git, records
from nightbench.runtime.staging import staged_folder
from nightbench.settings.loading import home_folder


@dataclass(frozen=True)
class Repository:
    root: Path
    deepened: Path | None = None
    """A temporary repository that also has the commits which a shallow clone lacks."""

    @classmethod
    def around(cls, folder: Path) -> Self:
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            raise InputError(
                str(error), path=folder, remedy="Keep the settings file in the git checkout."
            ) from None

    def git(self, *arguments: str) -> str:
        """For commands that read."""
        return git(self.deepened or self.root, *arguments)

    def commit(self, revision: str) -> Commit:
        try:
            found = self.git("rev-parse", "--verify", "--end-of-options", revision)
            commit_id = self.git("rev-parse", "--verify", f"{found}^{{commit}}")
        except GitError:
            raise InputError(
                f"there is no commit {revision!r}",
                path=self.root,
                remedy="Name a branch, tag or commit. In a shallow clone, fetch it first.",
            ) from None
        subject = self.git("log", "-1", "--no-show-signature", "--format=%s", commit_id, "--")
        return Commit(commit_id, subject)

    def working_tree(self) -> Commit:
        return replace(self.commit("HEAD"), uncommitted=bool(self._changes(())))

    def first_parent(self, commit: Commit) -> Commit | None:
        parents = self.git("rev-parse", f"{commit.id}^@").split()
        return self.commit(parents[0]) if parents else None

    def has_uncommitted_changes(self) -> bool:
        """To files that git tracks."""
        return bool(git(self.root, *TRACKED_CHANGES))

    def has_changes_in(self, paths: Collection[Path]) -> bool:
        """New files too, unless git ignores them."""
        changed = [self.root / each for each in self._changes(())] if paths else []
        return any(each.is_relative_to(path) for each in changed for path in paths)

    def files_in(self, paths: Collection[Path]) -> list[Path]:
        """Those that a checkout of the working tree gets."""
        listed = {*records(git(self.root, "ls-files", "-z")), *self._changes(())}
        files = (self.root / each for each in sorted(listed))
        return [each for each in files if any(map(each.is_relative_to, paths)) and each.is_file()]

    @contextmanager
    def work_tree(self, commit: Commit, lent: Collection[Path] = ()) -> Iterator[Path]:
        """A temporary checkout. All have paths of one length, since even that changes timings.

        Untracked files under ``lent`` are left out, to be lent to each revision alike.
        """
        with scratch_folder() as scratch:
            tree = scratch / self.root.name
            configuration = carried_configuration(self.root)
            try:
                check_out(self.deepened or self.root, commit.id, tree, configuration, self.root)
                if commit.uncommitted:
                    copy_changes(self.root, tree, self._changes(lent))
            except GitError as error:
                raise NightbenchError(
                    f"{commit} cannot be checked out whole: {error}",
                    remedy="Fetch what your clone lacks of it, and try again.",
                ) from None
            yield tree

    def _changes(self, lent: Collection[Path]) -> list[str]:
        return changed_paths(self.root, [home_folder(), *lent])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """If we are killed, the next run deletes it."""
    with staged_folder(Path(tempfile.gettempdir()).resolve(), "nightbench") as folder:
        folder.chmod(0o700)
        yield folder
