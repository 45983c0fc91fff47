"""Finds the commit that the gate compares the working tree with."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from nightbench.errors import InputError
from nightbench.model import Commit
from nightbench.revisions.repository import Repository
from nightbench.revisions.working_copies import carried_configuration, share_objects, store_of
from nightbench.runtime.git import GitError, git, git_or_none
from nightbench.runtime.staging import scratch_folder
from nightbench.settings.loading import Settings

_DEPTHS = ("--depth=100", f"--depth={2**31 - 1}")  # Git takes the second for everything.
_FETCHED = "refs/nightbench/base"
_USUAL_BRANCHES = ["main", "master"]
_REMOTE_TIMEOUT_S = 10
_TARGET_VARIABLES = [
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "CHANGE_TARGET",
]


class NoBaseError(InputError):
    """There is nothing to compare with, and not because the user named something wrong."""


def pull_request_target() -> str | None:
    """Return the branch that the pull request under test is to be merged into, as CI names it."""
    return next(filter(None, map(os.environ.get, _TARGET_VARIABLES)), None)


def default_branch(repository: Repository) -> str | None:
    """Return the remote's default branch. The remote is asked only if the clone has no record."""
    if (remote := repository.remote()) is None:
        return None
    prefix = f"refs/remotes/{remote}/"
    recorded = git_or_none(repository.root, "symbolic-ref", f"{prefix}HEAD")
    if recorded and git_or_none(repository.root, "rev-parse", "--verify", recorded):
        return recorded.removeprefix(prefix)
    with suppress(GitError):
        question = ["ls-remote", "--symref", "--end-of-options", remote, "HEAD"]
        answer = git(repository.root, *question, timeout_s=_REMOTE_TIMEOUT_S)
        if found := re.match(r"ref: refs/heads/(\S+)", answer):
            return found[1]
    return None


@contextmanager
def base_of(
    repository: Repository, settings: Settings, named: str | None = None
) -> Iterator[tuple[Repository, Commit, str]]:
    """Yield a repository that has the base, the base, and its branch's name.

    What a clone lacks is fetched to a temporary one.
    """
    if git_or_none(repository.root, "rev-parse", "--verify", "HEAD") is None:
        raise NoBaseError("there is no commit yet", path=repository.root, remedy="Commit first.")
    named = named or settings.gate.base
    name = named or pull_request_target() or settings.history.baseline_branch
    name = name or default_branch(repository)
    search = _Search(repository, [name] if name else _USUAL_BRANCHES)
    if base := search.base_in(repository):
        yield repository, base, search.name
        return
    with scratch_folder() as scratch:
        deepened = replace(repository, deepened=scratch / "deepened")
        base = search.fetch_into(deepened)
        if base is None:
            raise search.error(InputError if named else NoBaseError)
        yield deepened, base, search.name


class _Search:
    """Looks for the commit at which HEAD left the first of these branches that exists."""

    def __init__(self, repository: Repository, names: list[str]) -> None:
        root = self._root = repository.root
        self._head = repository.commit("HEAD")
        self._is_changed = repository.has_uncommitted_changes()
        self._branch = git(root, "branch", "--show-current")
        self._shallow = store_of(root) / "shallow"
        self._remote = repository.remote()
        self._names = [name for name in names if self._find_tips(name)][:1] or names
        self._tips = self._find_tips(self._names[0])
        self._fetch_error = ""
        self._lacks_parent = False

    @property
    def name(self) -> str:
        return self._on_remote(self._names[0])

    def base_in(self, repository: Repository) -> Commit | None:
        if not self._tips:
            return None
        try:
            base = repository.commit(repository.git("merge-base", self._head.id, *self._tips))
        except GitError:
            return None
        if base.id != self._head.id or self._is_changed or not self._is_on_it():
            return base
        parent = repository.first_parent(base)
        self._lacks_parent = parent is None
        return parent

    def fetch_into(self, repository: Repository) -> Commit | None:
        assert repository.deepened
        if self._remote is None or (self._tips and not self._shallow.exists()):
            return None
        share_objects(self._root, repository.deepened)
        # So that the server is told what we have.
        repository.git("update-ref", "--no-deref", "HEAD", self._head.id)
        for name in self._names:
            for depth in _DEPTHS if self._shallow.exists() else [None]:
                if not self._fetch(repository, name, depth):
                    break
                self._names = [name]
                if base := self.base_in(repository):
                    return base
        return None

    def error(self, kind: type[InputError]) -> InputError:
        name, remote = self._names[0], self._remote or "origin"
        is_shallow = self._shallow.exists()
        deepen = "--unshallow " * is_shallow
        branch = self._on_remote(name)
        fetch = f"git fetch {deepen}{remote} {branch}:refs/remotes/{remote}/{branch}"
        if not self._tips:
            problem = f"there is no base {' or '.join(map(repr, self._names))}"
            remedy = "Name a branch, tag or commit with --base, or as base in [gate]."
            if self._remote:
                remedy += f" If this clone lacks it, run: {fetch}"
        elif is_shallow and self._fetch_error:
            problem = f"this shallow clone lacks the commit at which it left {name}"
            remedy = f"Run: git fetch --unshallow {remote}"
        elif self._lacks_parent:
            problem = f"{self._head} is the first commit, so there is nothing to compare it with"
            remedy, kind = "Run the gate once you have changed something.", NoBaseError
        else:
            problem = f"{name} and your checkout have no commit in common"
            remedy = "Name another base with --base."
        said = f" ({self._fetch_error})" * bool(self._fetch_error)
        return kind(f"{problem}{said}", path=self._root, remedy=remedy)

    def _find_tips(self, name: str) -> list[str]:
        """Return the tips of a branch and of its remote counterpart: either may be behind."""
        twins = [f"refs/remotes/{self._remote}/{name}"] if self._remote and name != "HEAD" else []
        verify = ["rev-parse", "--verify", "--end-of-options"]
        found = (git_or_none(self._root, *verify, f"{ref}^{{commit}}") for ref in (name, *twins))
        return list(filter(None, found))

    def _on_remote(self, name: str) -> str:
        for prefix in ("refs/remotes/", f"{self._remote}/", "refs/heads/"):
            name = name.removeprefix(prefix)
        return name

    def _is_on_it(self) -> bool:
        """True on the base branch itself, which CI checks out without its name."""
        name = self._on_remote(self._names[0])
        if self._branch:
            return self._branch == name
        return not (name.startswith(("HEAD", "@")) or self._head.id.startswith(name))

    def _fetch(self, repository: Repository, name: str, depth: str | None) -> bool:
        assert repository.deepened
        assert self._remote
        folder, configuration = repository.deepened, carried_configuration(self._root)
        fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--refmap="]
        fetch += [*filter(None, [depth]), "--end-of-options", self._remote]
        # Our own line of commits must grow longer too, from where the clone cut it.
        ends = self._shallow.read_text().split() if depth else []
        wanted = [] if self._tips else [f"+{self._on_remote(name)}:{_FETCHED}"]
        attempts = [[*wanted, *ends], wanted or [self._on_remote(name)]]
        for sources in attempts[: 1 + bool(ends)]:
            try:
                git(folder, *fetch, *sources, configuration=configuration)
            except GitError as error:
                self._fetch_error = str(error)
                continue
            self._tips = self._tips or [repository.commit(_FETCHED).id]
            self._fetch_error = ""
            return True
        return False
