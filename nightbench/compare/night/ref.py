"""``schedule.ref``: the nightly run fetches a ref, and measures it in a checkout of its own."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nightbench.errors import NightbenchError, describe
from nightbench.history.records import REF_TAG, Run
from nightbench.model import Benchmark
from nightbench.redaction import redact
from nightbench.revisions.repository import Repository
from nightbench.runtime.git import git_environment
from nightbench.runtime.processes import supervised
from nightbench.steps import Outcome, Step

_PROBLEM_TAG = "nightbench/ref_problem"
_FETCH_TIMEOUT_S = 600


@dataclass(frozen=True)
class Followed:
    commit: str | None
    """None if the ref could not be fetched. The benchmarks then fail, and say why."""
    branch: str
    tags: dict[str, str]
    """The tags to record with the run."""


def follow(ref: str, folder: Path) -> Followed:
    """Fetch a ref. Only the remote-tracking branch moves, and the checkout stays as it is."""
    branch = ref.removeprefix("refs/").removeprefix("remotes/").removeprefix("heads/")
    try:
        repository = Repository.around(folder)
        remotes = [
            name for name in repository.git("remote").split() if branch.startswith(f"{name}/")
        ]
        if remote := max(remotes, key=len, default=None):
            branch = branch.removeprefix(f"{remote}/")
            _fetch(repository, remote, branch)
        commit = repository.commit(f"refs/remotes/{remote}/{branch}" if remote else ref)
    except (NightbenchError, OSError) as error:
        return Followed(None, branch, {REF_TAG: ref, _PROBLEM_TAG: redact(describe(error))})
    return Followed(commit.id, branch, {REF_TAG: ref})


def at_followed_ref(
    step: Step, work: Callable[..., Outcome], benchmark: Benchmark, run: Run
) -> Outcome:
    """Call ``work(step, benchmark=...)`` on the commit that the run fetched."""
    from nightbench.revisions.checkouts import Checkouts  # Slow to import.

    if problem := run.tags.get(_PROBLEM_TAG):
        raise NightbenchError(f"schedule.ref {run.tags[REF_TAG]} was not measured: {problem}")
    repository = Repository.around(benchmark.folder)
    with Checkouts(repository, [benchmark]) as checkouts:
        (revision,) = checkouts.prepare(
            benchmark, checkouts.get(repository.commit(str(run.commit)))
        )
        return work(step, benchmark=benchmark.at(revision))


def _fetch(repository: Repository, remote: str, branch: str) -> None:
    mapping = f"+refs/heads/{branch}:refs/remotes/{remote}/{branch}"
    command = ["git", "fetch", "--quiet", "--no-write-fetch-head", "--", remote, mapping]
    # It may hang on the network, so it has a deadline, which ends ssh too.
    environment = git_environment()
    with supervised(command, cwd=repository.root, env=environment, stderr=subprocess.PIPE) as git:
        try:
            said = git.communicate(timeout=_FETCH_TIMEOUT_S)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise NightbenchError(f"git fetch took more than {_FETCH_TIMEOUT_S} s") from None
    if git.returncode:
        raise NightbenchError(
            f"git fetch says: {' '.join(said.split())}",
            remedy=f"Check that `git fetch {remote} {branch}` works without a prompt.",
        )
