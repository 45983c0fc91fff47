"""Describes the run that is starting: its commit, its branch and its testbed."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.history.records import IMPORT_JOB, UNCOMMITTED_TAG, Run
from nightbench.history.rules import USUAL_BASELINE_BRANCHES, is_baseline_branch
from nightbench.history.trailers import TRAILER_LOG, acceptances_in
from nightbench.model import Acceptance
from nightbench.runs import GATE_JOB
from nightbench.runtime.git import TRACKED_CHANGES, git
from nightbench.runtime.machine import this_machine
from nightbench.settings.tables import HistorySettings

_BRANCH_VARIABLES = [
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "CI_COMMIT_REF_NAME",
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "BRANCH_NAME",
]
_PULL_REQUEST_VARIABLES = ["GITHUB_HEAD_REF", "CI_MERGE_REQUEST_IID"]
_COMMIT_VARIABLES = ["GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1", "GIT_COMMIT"]


def describe_run(
    run_id: str,
    job: str,
    tags: dict[str, str],
    settings: HistorySettings,
    checkout: Path,
    previous: Run | None = None,
    revision: str = "HEAD",
) -> Run:
    """Return the record of a new run. ``previous`` is the last run of the baseline branch."""
    branch = (
        settings.branch
        or _first_set(_BRANCH_VARIABLES)
        or _git(checkout, "branch", "--show-current")
    )
    feeds_baseline = (
        _is_baseline(branch, settings, checkout, previous) if branch else job != GATE_JOB
    )
    # A pull request from a fork's main is not this project's main.
    if _first_set(_PULL_REQUEST_VARIABLES) and not settings.branch:
        feeds_baseline = False
    head = _git(checkout, "log", "-1", "--no-show-signature", "--format=%H %ct", revision, "--")
    commit, _, seconds = (head or "").partition(" ")
    depth = commit and _git(checkout, "rev-list", "--count", commit, "--")
    if revision == "HEAD" and job != IMPORT_JOB and _git(checkout, *TRACKED_CHANGES):
        tags = tags | {UNCOMMITTED_TAG: "true"}
    return Run(
        id=run_id,
        time=datetime.now(UTC),
        testbed=testbed_here(settings),
        job=job,
        dagster_run_id=run_id,
        commit=commit or _first_set(_COMMIT_VARIABLES),
        commit_time=datetime.fromtimestamp(int(seconds), UTC) if seconds else None,
        commit_depth=int(depth or 0),
        branch=branch,
        feeds_baseline=feeds_baseline,
        tags=tags,
        machine=this_machine(),
        accepts=_trailers(checkout, previous, commit)
        if previous and commit not in ("", previous.commit)
        else [],
    )


def testbed_here(settings: HistorySettings) -> str:
    return settings.testbed or this_machine().fingerprint


def _is_baseline(
    branch: str, settings: HistorySettings, checkout: Path, previous: Run | None
) -> bool:
    """True for the branch that the settings name, else for the remote's default branch.

    Without one, or where main or master has fed the baselines so far, it is those two.
    """
    head = _git(checkout, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    fed_by_usual = previous and previous.branch in USUAL_BASELINE_BRANCHES
    if settings.baseline_branch or not head or fed_by_usual:
        return is_baseline_branch(branch, settings)
    is_first_on_usual = previous is None and branch in USUAL_BASELINE_BRANCHES
    return branch == head.removeprefix("origin/") or is_first_on_usual


def origin_of(checkout: Path) -> str:
    return _git(checkout, "config", "--get", "remote.origin.url") or ""


def _trailers(checkout: Path, previous: Run, head: str) -> list[Acceptance]:
    known = previous.commit and _git(
        checkout, "rev-parse", "--verify", "--end-of-options", f"{previous.commit}^{{commit}}"
    )
    # A shallow clone may lack that commit.
    since = (previous.commit_time or previous.time) + timedelta(seconds=1)
    span = f"^{known}" if known else f"--since={since.isoformat()}"
    return acceptances_in(_git(checkout, *TRAILER_LOG, "--reverse", span, head, "--") or "")


def _first_set(variables: list[str]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _git(checkout: Path, *arguments: str) -> str | None:
    """A run needs neither git nor a checkout, and the history stores only valid text."""
    try:
        return os.fsencode(git(checkout, *arguments)).decode(errors="replace").strip() or None
    except (NightbenchError, OSError):
        return None
