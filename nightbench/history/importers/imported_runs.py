"""Adds result files to the history. Ids come from the content, so nothing is added twice."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nightbench.formats.hashing import hash_value
from nightbench.history.exchange import Added, Archive, read_archive
from nightbench.history.importers.commits import CommitFinder
from nightbench.history.importers.plain_files import PlainTable
from nightbench.history.importers.recognition import read_file
from nightbench.history.importers.results import Results
from nightbench.history.records import IMPORT_JOB, Entry, Run, imported_entry
from nightbench.history.rules import is_baseline_branch
from nightbench.history.store.history import History
from nightbench.history.store.packing import PlainRow
from nightbench.model import Measurement, Series
from nightbench.progress import OnProgress, ignore_progress
from nightbench.runtime.git import web_address
from nightbench.settings.tables import HistorySettings
from nightbench.steps import Outcome

# Version 1 read only these metrics, and a file must keep the run id that it had then.
_IDENTIFYING_METRICS = {"Google Benchmark": ("wall_time", "cpu_time"), "hyperfine": ("wall_time",)}


@dataclass(frozen=True)
class Labels:
    """The labels that the user gives the runs of a file. They override what the file says."""

    testbed: str | None = None
    commit: str | None = None
    branch: str | None = None
    time: datetime | None = None
    """This applies only to a file that states no time."""
    repository: str | None = None


@dataclass(frozen=True)
class ImportedRuns:
    """The runs of one file. A table that has grown or was corrected adds only what is new."""

    runs: Sequence[Results]
    path: Path
    modified: datetime
    settings: HistorySettings
    labels: Labels
    commits: CommitFinder

    def add_to(self, history: History, on_progress: OnProgress = ignore_progress) -> Added:
        added = Added()
        same_time: Counter[datetime] = Counter()
        with history.transaction():
            for index in range(len(self.runs)):
                if isinstance(self.runs, PlainTable):
                    results, rows = self.runs.rows(index)
                else:
                    results, rows = self.runs[index], []
                time = results.time or self.labels.time or results.commit_time
                time = time or results.written or self.modified
                # Runs that are dated by the day keep the order that the file has them in.
                dated = time + timedelta(microseconds=same_time[time])
                added.include(self._add_run(results, rows, dated, history))
                same_time[time] += 1
                on_progress(index + 1, len(self.runs))
        return added

    def _add_run(
        self, results: Results, rows: list[PlainRow], time: datetime, history: History
    ) -> Added:
        failures = results.all_failures(self.path, history)
        outcome = Outcome(measurements=results.pooled_measurements(), failures=failures)
        if not (outcome.measurements or outcome.failures or rows):
            return Added()
        run = self._run(results, outcome, time)
        if stored := history.run(run.id) or self._released_run(results, run, outcome, history):
            run = _completed(stored, run)
        if run != stored:
            history.save_run(run)
        added = Added(runs=int(not stored), updated_runs=int(bool(stored) and run != stored))
        entry = _entry(run.id, run.time, results, outcome, rows)
        if history.has("entry", entry.id):
            return added
        if known := history.entries(run.id):
            entry, rows = _unknown_part(results, entry, rows, known), []
        if (entry.is_benchmark or rows) and history.record(run, entry, rows):
            added.count_entry(entry)
            added.measurements += len(rows)
        return added

    def _run(self, results: Results, outcome: Outcome, time: datetime) -> Run:
        labels = self.labels
        commit, branch = labels.commit or results.commit, labels.branch or results.branch
        run = Run(
            id=_run_id(results, labels),
            time=time,
            testbed=labels.testbed or results.testbed or self.settings.testbed or "imported",
            status="failed" if outcome.failures else "passed",
            job=IMPORT_JOB,
            commit=commit,
            commit_time=results.commit_time if results.commit in (None, commit) else None,
            repository=web_address(labels.repository or results.repository or "") or None,
            branch=branch,
            feeds_baseline=branch is None or is_baseline_branch(branch, self.settings),
        )
        return self.commits.place(run, [self.path if self.path.is_dir() else self.path.parent])

    def _released_run(
        self, results: Results, run: Run, outcome: Outcome, history: History
    ) -> Run | None:
        """Return the run that release 346c534 stored for this file, which it read differently."""
        stored = (
            history.run(_run_id(results.as_released, self.labels)) if results.as_released else None
        )
        if stored is None or stored.commit not in (None, run.commit):
            return None
        # Two files may differ only in what that release did not read.
        values = {repr(Series.of(item)): item.samples for item in outcome.measurements}
        known = [
            item for entry in history.entries(stored.id) for item in entry.outcome.measurements
        ]
        agrees = all(values.get(repr(Series.of(item))) in (None, item.samples) for item in known)
        return stored if agrees else None


def load_file(
    path: Path,
    settings: HistorySettings,
    labels: Labels,
    commits: CommitFinder | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Archive | ImportedRuns:
    runs = read_file(path, "optional" if labels.time else "required", on_progress)
    if runs is None:
        return read_archive(path, on_progress)
    modified = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return ImportedRuns(runs, path, modified, settings, labels, commits or CommitFinder(Path()))


def _completed(stored: Run, run: Run) -> Run:
    """Return a stored run with what a later import of its file has found out."""
    # Git's date outranks the file's.
    dated = run if run.commit_depth or not stored.commit_time else stored
    return stored.model_copy(
        update={
            "status": "failed" if run.status == "failed" else stored.status,
            "commit": stored.commit or run.commit,
            "commit_time": dated.commit_time,
            "commit_depth": dated.commit_depth,
            "repository": run.repository or stored.repository,
        }
    )


def _unknown_part(
    results: Results, entry: Entry, rows: list[PlainRow], known: list[Entry]
) -> Entry:
    given = [*entry.outcome.measurements, *(row.measurement() for row in rows)]
    measured = {repr(_content(item)) for old in known for item in old.outcome.measurements}
    failed = {item for old in known for item in old.outcome.failures}
    outcome = Outcome(
        measurements=[item for item in given if repr(_content(item)) not in measured],
        failures=[item for item in entry.outcome.failures if item not in failed],
    )
    # Of two values in a run the later counts, in whatever order another home receives them.
    return _entry(entry.run_id, known[-1].time + timedelta(microseconds=1), results, outcome)


def _content(item: Measurement) -> tuple[object, ...]:
    series = (item.benchmark, item.metric, item.unit, item.lower_is_better, item.parameters)
    return *series, item.testbed, item.samples


def _entry(
    run_id: str, time: datetime, results: Results, outcome: Outcome, rows: Sequence[PlainRow] = ()
) -> Entry:
    failures = [item.model_dump() for item in outcome.failures]
    entry_id = hash_value([run_id, list(map(_content, outcome.measurements)), rows, failures])
    return imported_entry(entry_id, run_id, time, results.format, results.setting, outcome)


def _run_id(results: Results, labels: Labels) -> str:
    identity: list[object] = [results.format, labels.testbed or results.testbed]
    identity += [labels.commit or results.commit, labels.branch or results.branch]
    if stated_time := results.time or labels.time:
        identity.append(stated_time.isoformat())
    # A table that has grown names the same runs again. Other files are one run each.
    if not stated_time or results.format != "table":
        identity.append(_identity(results, _IDENTIFYING_METRICS.get(results.format)))
    return hash_value(identity)


def _identity(results: Results, metrics: Sequence[str] | None) -> dict[str, object]:
    """Return what identifies a run, as version 1 did, so that an old import is not repeated."""
    measurements = [
        item.model_dump(exclude_defaults=True, exclude={"lower_is_better"})
        | ({"lower_is_better": False} if item.lower_is_better is False else {})
        for item in results.pooled_measurements()
        if metrics is None or item.metric in metrics
    ]
    failures = [item.model_dump() for item in results.failures]
    parts = {"measurements": measurements, "failures": failures}
    return {name: part for name, part in parts.items() if part}
