"""What the history holds: runs, their entries, the series that these add to, and decisions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from nightbench.formats.hashing import hash_value
from nightbench.formats.rows import in_utc
from nightbench.metrics import known_direction
from nightbench.model import Acceptance, Measurement, Parameters, Series
from nightbench.runtime.machine import Machine
from nightbench.steps import Check, Outcome

IMPORT_JOB = "import"
BACKFILL_JOB = "backfill"
IMPORTED_WORKLOAD = "imported"
SKIPPED_ERROR = "did not report, since"
"""Starts the error of an asset that was skipped because another one failed."""
UNCOMMITTED_TAG = "nightbench/uncommitted"
REF_TAG = "nightbench/ref"
"""Marks a run that fetched ``schedule.ref``, and measured that."""

# A date without a zone may be a day ahead.
_CLOCK_TOLERANCE = timedelta(days=1)
_NIGHTS_APART = timedelta(days=2)

UtcTime = Annotated[datetime, AfterValidator(in_utc)]
LARGEST_LOG = 50.0
_Logarithm = Annotated[float, Field(ge=-LARGEST_LOG, le=LARGEST_LOG)]
_SeriesKey = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class Run(BaseModel, frozen=True):
    id: str
    time: UtcTime
    testbed: str
    status: Literal["unfinished", "passed", "failed"] = "unfinished"
    job: str | None = None
    dagster_run_id: str | None = None
    commit: str | None = None
    commit_time: UtcTime | None = None
    commit_depth: int = 0
    """How many ancestors the commit has, which orders commits of the same second."""
    repository: str | None = None
    """The web address of an imported commit's repository, if its file or its clone names one."""
    branch: str | None = None
    feeds_baseline: bool = True
    tags: dict[str, str] = {}
    machine: Machine | None = None
    accepts: list[Acceptance] = []
    """The trailers in the commits since the last run of the baseline branch."""
    undeclared: list[str] = []
    """The assets of earlier runs that the settings no longer had."""


class Entry(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """What one asset gave in one run: an outcome, or an error."""

    id: str
    run_id: str
    time: UtcTime
    name: str
    title: str | None = None
    """The benchmark's own name, where the asset's is made from it."""
    workload: str
    outcome: Outcome = Outcome()
    error: str | None = None
    bad_input: bool = False
    timed: bool = False
    """The asset is meant to give measurements."""
    repeat: bool = False
    """The gate's second measurement. Its values replace the first as the run's points."""

    @property
    def label(self) -> str:
        return self.title or self.name

    @property
    def is_partial(self) -> bool:
        """True if only some of the asset's benchmarks were asked for."""
        return "only" in self.outcome.facts

    @property
    def is_benchmark(self) -> bool:
        return self.timed or bool(self.outcome.measurements or self.outcome.failures)

    @property
    def failed_checks(self) -> list[Check]:
        """The failed checks, but for one that only repeats the outcome's failures."""
        failures = self.outcome.failures
        return [
            check
            for check in self.outcome.checks
            if not check.passed and not any(failure.message in check.detail for failure in failures)
        ]

    @property
    def failed(self) -> bool:
        return self.error is not None or bool(self.outcome.failures or self.failed_checks)


def imported_entry(
    entry_id: str, run_id: str, time: datetime, name: str, setting: Parameters, outcome: Outcome
) -> Entry:
    """A failure counts against the series that entries of the same name began.

    ``setting`` becomes part of that name, so that runs with other settings are left alone.
    """
    return Entry(
        id=entry_id,
        run_id=run_id,
        time=time,
        name=f"{name} {hash_value(setting)}" if setting else name,
        title=name if setting else None,
        workload=IMPORTED_WORKLOAD,
        outcome=outcome,
    )


def with_setting(message: str, setting: Parameters) -> str:
    listed = ", ".join(f"{key}={value}" for key, value in setting.items())
    return f"{message} with {listed}" if listed else message


def series_of(measurement: Measurement, entry: Entry, run: Run) -> Series:
    source = entry.outcome.source
    return Series(
        name=measurement.benchmark,
        metric=measurement.metric,
        unit=measurement.unit,
        lower_is_better=measurement.lower_is_better,
        parameters=measurement.parameters,
        input_hash=source.input_hash if source else "",
        sample=source.sample if source else False,
        testbed=testbed_of(measurement, run),
    )


def corrected_direction(name: str, fields: Mapping[str, Any]) -> bool | None:
    """Return the direction of a series of version 1, which assumed that lower is better."""
    if not fields["lower_is_better"]:
        return False
    return known_direction(name, fields["metric"], fields["unit"])


def testbed_of(measurement: Measurement, run: Run) -> str:
    """Return the run's testbed, unless the work ran on other hardware."""
    if measurement.testbed:
        return measurement.testbed
    if measurement.machine is None:
        return run.testbed
    here, there = run.machine and run.machine.fingerprint, measurement.machine.fingerprint
    return run.testbed if here == there else there


class Ratios(BaseModel, frozen=True):
    """What one side-by-side comparison of a run's commit and packages with a reference's gave."""

    id: str
    time: UtcTime
    run_id: str
    reference_run_id: str
    changes: dict[_SeriesKey, tuple[_Logarithm, _Logarithm] | None]
    """By the key of each series: the ratio's logarithm, and half the width of its interval.

    Both are zero if the change cannot affect the benchmark. None if it could not be compared.
    """


class Decision(BaseModel, frozen=True):
    """What a person said about a series or a run."""

    id: str
    kind: Literal["accept", "exclude", "mute"]
    time: UtcTime
    reason: str
    series_id: str | None = None
    """None when a whole run is excluded."""
    run_id: str | None = None
    """The run that is excluded, or the first run of the accepted level."""
    value: FiniteFloat | None = None
    """The accepted level."""
    until: UtcTime | None = None
    """When a mute ends, or the time of the last run that an acceptance saw."""
    ahead: bool = False
    """The accepted level was measured off the baseline branch."""
    commit: str | None = None
    """The commit whose ``Nightbench-Accept`` trailer made this decision."""
    undone: UtcTime | None = None

    @property
    def accepts_until(self) -> datetime | None:
        """The time up to which this accepts the baseline branch's values, if it does."""
        return self.until if self.kind == "accept" and not self.ahead else None

    @property
    def mutes_now(self) -> bool:
        is_current = self.until is not None and self.until > datetime.now(UTC)
        return self.kind == "mute" and is_current and not self.undone


@dataclass(frozen=True)
class Event:
    """A benchmark that failed or did not report."""

    run_id: str
    time: datetime
    asset: str
    benchmark: str | None
    """None when the whole asset failed."""
    message: str
    title: str | None = None

    @property
    def name(self) -> str:
        """The name by which the team knows the benchmark."""
        return self.benchmark or self.title or self.asset


@dataclass(frozen=True)
class Point:
    run_id: str
    value: float


def in_series_order(runs: Sequence[Run]) -> list[Run]:
    """Sort runs that are in the order of time by their commits' dates, where those are known.

    A run that took the tip of the baseline branch never moves before an earlier one that did,
    since the branch may have been reset.
    """
    stamps = {run.commit: (run.commit_time, run.commit_depth) for run in runs if run.commit_time}
    stamps |= _in_git_order(runs)
    ranks: dict[int, tuple[datetime, int]] = {}
    tip = None
    for place, run in enumerate(runs):
        if run.commit and run.commit in stamps and run.feeds_baseline:
            ranks[place] = stamps[run.commit]
            if run.branch and run.job not in (IMPORT_JOB, BACKFILL_JOB):
                ranks[place] = tip = max(ranks[place], tip or ranks[place])
    ordered = list(runs)
    for place, source in zip(ranks, sorted(ranks, key=ranks.__getitem__), strict=True):
        ordered[place] = runs[source]
    return ordered


def _in_git_order(runs: Sequence[Run]) -> dict[str | None, tuple[datetime, int]]:
    """Return stamps that sort imported commits by their depth, whatever their dates say.

    Each repository's commits trade dates among themselves. A night's depth is not used in this way,
    since it may come from a shallow clone.
    """
    by_repository: dict[str | None, dict[str | None, tuple[int, datetime]]] = defaultdict(dict)
    for run in runs:
        if run.job == IMPORT_JOB and run.commit_depth and run.commit_time and run.feeds_baseline:
            by_repository[run.repository][run.commit] = (run.commit_depth, run.commit_time)
    stamps = {}
    for commits in by_repository.values():
        dates = sorted(date for _, date in commits.values())
        for commit, date in zip(sorted(commits, key=commits.__getitem__), dates, strict=True):
            stamps[commit] = (date, commits[commit][0])
    return stamps


def future_runs(runs: Sequence[Run]) -> list[Run]:
    horizon = datetime.now(UTC) + _CLOCK_TOLERANCE
    return [run for run in runs if run.time > horizon]


def misdated_runs(runs: Sequence[Run]) -> list[Run]:
    """Return the runs that follow a leap into the future, from runs in the order of time.

    They would pass for the latest, and hide every night to come.
    """
    for place in range(max(len(runs) - len(future_runs(runs)), 1), len(runs)):
        if runs[place].time - runs[place - 1].time > _NIGHTS_APART:
            return list(runs[place:])
    return []
