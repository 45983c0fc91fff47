"""Measures past commits with today's suite, coarse to fine."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nightbench.benchmarks.discovery import discovered
from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.steps import outcome_of
from nightbench.compare.night.relocating import relocated, with_inputs_as_suite
from nightbench.comparison.revisions import Revision, checked_out
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.hashing import hash_paths, hash_value
from nightbench.history.records import BACKFILL_JOB, Entry, Run
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD, Benchmark, Commit
from nightbench.redaction import redact
from nightbench.revisions.repository import Repository
from nightbench.runtime.locks import waited_lock
from nightbench.runtime.machine import this_machine

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backfilled:
    commit: Commit
    benchmark: str
    is_new: bool
    """False if an earlier backfill measured it."""
    problem: str | None = None


def commits_in(repository: Repository, span: str, steps: int | None) -> list[str]:
    """Evenly spaced along the first parents from A to B, with both, the oldest first."""
    first, dots, last = span.partition("..")
    if not dots or not first or last.startswith("."):
        raise InputError(f"{span!r} is no range of commits", remedy="Write it as v1.0..main.")
    oldest, newest = repository.commit(first), repository.commit(last or "HEAD")
    if oldest.id == newest.id or repository.git("rev-list", "-1", oldest.id, f"^{newest.id}", "--"):
        raise InputError(
            f"{oldest} does not lead to {newest}", remedy="Name the older commit first."
        )
    listed = repository.git("rev-list", "--first-parent", "--reverse", newest.id, f"^{oldest.id}")
    commits = [oldest.id, *listed.split()]
    count = min(steps or len(commits), len(commits))
    return [commits[round(at * (len(commits) - 1) / (count - 1))] for at in range(count)]


def coarse_to_fine(count: int) -> Iterator[int]:
    """Both ends, and then the middle of each gap, so that it can be stopped at any time."""
    yield from dict.fromkeys([0, count - 1])
    gaps = deque([(0, count - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            yield (middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]


def backfill(
    repository: Repository,
    commits: Sequence[str],
    benchmarks: Sequence[Benchmark],
    home: Path,
    testbed: str,
) -> Iterator[Backfilled]:
    """Each benchmark at each commit is stored as it ends, and is not measured again."""
    benchmarks = list(map(_with_todays_files, benchmarks))
    suites = {each.name: _suite_hash(each) for each in benchmarks}
    with (
        History(home) as history,
        waited_lock(home / ".backfill.lock", "another backfill"),
        checked_out(repository, repository.working_tree(), benchmarks) as today,
    ):
        for done, index in enumerate(coarse_to_fine(len(commits)), 1):
            commit, run_id = (
                repository.commit(commits[index]),
                hash_value([testbed, commits[index]]),
            )
            ids = {each.name: hash_value([run_id, suites[each.name]]) for each in benchmarks}
            wanted = [each for each in benchmarks if not history.has("entry", ids[each.name])]
            yield from (
                Backfilled(commit, each.name, False) for each in benchmarks if each not in wanted
            )
            if not wanted:
                continue
            _log.info("Commit %d of %d: %s", done, len(commits), commit)
            run = history.run(run_id) or _place(repository, history, run_id, commit, testbed)
            for benchmark in wanted:
                try:
                    entry = _measure(repository, benchmark, commit, today, run, ids[benchmark.name])
                except (NightbenchError, OSError) as error:
                    # No event: that an old commit does not run says nothing about today's.
                    yield Backfilled(commit, benchmark.name, True, redact(describe(error)))
                else:
                    history.record(run, entry)
                    yield Backfilled(commit, benchmark.name, True)


def _with_todays_files(benchmark: Benchmark) -> Benchmark:
    with discovered(benchmark) as members:
        files = [file for member in members for file in member.settings.suite]
    return with_inputs_as_suite(benchmark, files)


def _suite_hash(benchmark: Benchmark) -> str:
    suite = [benchmark.folder / each for each in benchmark.settings.suite]
    files = [
        file
        for path in suite
        for file in sorted([path, *path.rglob("*")])
        if file.is_file() and "__pycache__" not in file.parts
    ]
    content = hash_paths(files)
    return hash_value([benchmark.name, benchmark.settings.model_dump(), content])


def _measure(
    repository: Repository,
    benchmark: Benchmark,
    commit: Commit,
    today: Revision,
    run: Run,
    entry_id: str,
) -> Entry:
    with checked_out(repository, commit) as revision:
        revision.take_suite(benchmark, today)
        measured = Measured.join(measure_parameter_sets(relocated(benchmark, revision)))
    outcome = outcome_of(benchmark, measured)
    return Entry(
        id=entry_id,
        run_id=run.id,
        time=datetime.now(UTC),
        name=benchmark.asset_name,
        title=benchmark.name,
        workload=OWN_WORKLOAD,
        timed=True,
        outcome=outcome.model_copy(update={"failures": [], "checks": [], "charts": []}),
    )


def _place(
    repository: Repository, history: History, run_id: str, commit: Commit, testbed: str
) -> Run:
    """A run whose time lies between those of the commit's ancestors and of its descendants."""
    ancestors = set(repository.git("rev-list", commit.id, "--").split())
    seconds = repository.git("log", "-1", "--no-show-signature", "--format=%ct", commit.id, "--")
    committed = datetime.fromtimestamp(int(seconds), UTC)
    runs = [each for each in history.runs() if each.commit and each.feeds_baseline]
    earlier = [each.time for each in runs if each.commit in ancestors and each.commit != commit.id]
    floor = max(earlier, default=datetime.min.replace(tzinfo=UTC))
    since = set(repository.git("rev-list", "--all", "--ancestry-path", f"^{commit.id}").split())
    later = [each.time for each in runs if each.commit in since or each.commit == commit.id]
    ceiling = min([*(time for time in later if time > floor), datetime.now(UTC)])
    if floor < committed < ceiling:
        time = committed
    else:
        time = floor + (ceiling - floor) / 2 if earlier else ceiling - timedelta(minutes=1)
    return Run(
        id=run_id,
        time=time,
        testbed=testbed,
        status="passed",
        job=BACKFILL_JOB,
        commit=commit.id,
        commit_time=committed,
        commit_depth=len(ancestors),
        machine=this_machine(),
    )
