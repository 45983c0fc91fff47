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
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.hashing import hash_paths, hash_value
from nightbench.history.records import BACKFILL_JOB, Entry, Run
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD, Benchmark, Commit
from nightbench.redaction import redact
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.environments import Pins
from nightbench.revisions.repository import Repository
from nightbench.runtime.locks import waited_lock
from nightbench.runtime.machine import this_machine

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backfilled:
    """One benchmark at one commit."""

    commit: Commit
    benchmark: str
    is_new: bool
    """False if an earlier backfill measured it."""
    problem: str | None = None


def commits_in(repository: Repository, span: str, steps: int | None) -> list[str]:
    """Return evenly spaced commits along the first parents of ``A..B``, with A, oldest first."""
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
    """Yield both ends and then the middle of each gap, so that stopping early leaves a spread."""
    yield from dict.fromkeys([0, count - 1])
    gaps = deque([(0, count - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            yield (middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]


def backfill_commits(
    repository: Repository,
    commits: Sequence[str],
    benchmarks: Sequence[Benchmark],
    home: Path,
    testbed: str,
) -> Iterator[Backfilled]:
    """Measure each benchmark at each commit, unless an earlier backfill has, and store it."""
    benchmarks = [with_inputs_as_suite(benchmark) for benchmark in benchmarks]
    suites = {benchmark.name: _suite_hash(benchmark) for benchmark in benchmarks}
    today = repository.working_tree()
    with History(home) as history, waited_lock(home / ".backfill.lock", "another backfill"):
        for done, index in enumerate(coarse_to_fine(len(commits)), 1):
            commit = repository.commit(commits[index])
            run_id = hash_value([testbed, commit.id])
            _log.info("Commit %d of %d: %s", done, len(commits), commit)
            with Checkouts(repository, benchmarks) as checkouts:
                for benchmark in benchmarks:
                    entry_id = hash_value([run_id, suites[benchmark.name]])
                    if history.has("entry", entry_id):
                        yield Backfilled(commit, benchmark.name, False)
                        continue
                    try:
                        measured = measure_commit(checkouts, benchmark, commit, today)
                        entry = _entry(benchmark, measured, run_id, entry_id)
                    except (NightbenchError, OSError) as error:
                        # No event: that an old commit does not run says nothing about today's.
                        yield Backfilled(commit, benchmark.name, True, redact(describe(error)))
                        continue
                    run = history.run(run_id) or _place(
                        repository, history, run_id, commit, testbed
                    )
                    history.record(run, entry)
                    yield Backfilled(commit, benchmark.name, True)


def measure_commit(
    checkouts: Checkouts, benchmark: Benchmark, commit: Commit, suite_from: Commit, pins: Pins = ()
) -> Measured:
    """Measure a commit as a night does, with the benchmark's own files from another commit."""
    source = checkouts.get(suite_from)
    revision = checkouts.with_suite(checkouts.get(commit), [_with_suite_files(benchmark)], source)
    (prepared,) = checkouts.prepare(benchmark, revision, pins=[pins])
    return Measured.join(measure_parameter_sets(benchmark.at(prepared)))


def with_inputs_as_suite(benchmark: Benchmark) -> Benchmark:
    """Give past commits today's inputs. With their own, their points would be another series."""
    settings = _with_suite_files(benchmark).settings
    return benchmark.with_settings(suite=list(dict.fromkeys([*settings.suite, *settings.inputs])))


def _with_suite_files(benchmark: Benchmark) -> Benchmark:
    """List the files of an asv or pytest suite's members under ``suite``, unless that is set."""
    if benchmark.settings.suite or not benchmark.settings.suite_path:
        return benchmark
    with discovered(benchmark) as members:
        files = [file for member in members for file in member.settings.suite]
    return benchmark.with_settings(suite=list(dict.fromkeys(files)))


def _suite_hash(benchmark: Benchmark) -> str:
    suite = [benchmark.folder / name for name in benchmark.settings.suite]
    files = [
        file
        for path in suite
        for file in sorted([path, *path.rglob("*")])
        if file.is_file() and "__pycache__" not in file.parts
    ]
    content = hash_paths(files)
    return hash_value([benchmark.name, benchmark.settings.model_dump(), content])


def _entry(benchmark: Benchmark, measured: Measured, run_id: str, entry_id: str) -> Entry:
    outcome = outcome_of(benchmark, measured)
    return Entry(
        id=entry_id,
        run_id=run_id,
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
    """Return a run whose time lies between those of the commit's ancestors and descendants."""
    ancestors = set(repository.git("rev-list", commit.id, "--").split())
    seconds = repository.git("log", "-1", "--no-show-signature", "--format=%ct", commit.id, "--")
    committed = datetime.fromtimestamp(int(seconds), UTC)
    runs = [run for run in history.runs() if run.commit and run.feeds_baseline]
    earlier = [run.time for run in runs if run.commit in ancestors and run.commit != commit.id]
    floor = max(earlier, default=datetime.min.replace(tzinfo=UTC))
    since = set(repository.git("rev-list", "--all", "--ancestry-path", f"^{commit.id}").split())
    later = [run.time for run in runs if run.commit in since or run.commit == commit.id]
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
