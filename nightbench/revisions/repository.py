"""Reads the team's git repository, and never writes to it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nightbench.errors import InputError, NightbenchError
from nightbench.model import Commit
from nightbench.revisions.working_copies import (
    carried_configuration,
    changed_paths,
    check_out,
    copy_changes,
)
from nightbench.runtime.git import TRACKED_CHANGES, GitError, git, records
from nightbench.runtime.staging import scratch_folder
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

    def remote(self) -> str | None:
        remotes = git(self.root, "remote").split()
        return "origin" if "origin" in remotes else next(iter(remotes), None)

    def git(self, *arguments: str) -> str:
        """Run a git command that only reads."""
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
        """True if a file that git tracks has changed."""
        return bool(git(self.root, *TRACKED_CHANGES))

    def has_changes_in(self, paths: Collection[Path]) -> bool:
        """True if a file under these paths is changed, or is new and not ignored by git."""
        changed = [self.root / name for name in self._changes(())] if paths else []
        return any(file.is_relative_to(path) for file in changed for path in paths)

    def files_in(self, paths: Collection[Path]) -> list[Path]:
        """Return the files under these paths that a checkout of the working tree gets."""
        listed = {*records(git(self.root, "ls-files", "-z")), *self._changes(())}
        files = (self.root / name for name in sorted(listed))
        return [file for file in files if any(map(file.is_relative_to, paths)) and file.is_file()]

    @contextmanager
    def work_tree(self, commit: Commit, inputs: Collection[Path] = ()) -> Iterator[Path]:
        """Make a temporary checkout. All paths have one length, since that changes timings.

        Untracked files under ``inputs`` are left out, since every revision gets those alike.
        """
        with scratch_folder() as scratch:
            tree = scratch / self.root.name
            configuration = carried_configuration(self.root)
            try:
                check_out(self.deepened or self.root, commit.id, tree, configuration, self.root)
                if commit.uncommitted:
                    copy_changes(self.root, tree, self._changes(inputs))
            except GitError as error:
                raise NightbenchError(
                    f"{commit} cannot be checked out whole: {error}",
                    remedy="Fetch what your clone lacks of it, and try again.",
                ) from None
            yield tree

    def _changes(self, inputs: Collection[Path]) -> list[str]:
        return changed_paths(self.root, [home_folder(), *inputs])
