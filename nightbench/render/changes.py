"""Formats changes, commits and the names of series, for every kind of output."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import first_few
from nightbench.formats.units import format_quantity, percent
from nightbench.history.detection.noise import relative_change
from nightbench.history.records import Run
from nightbench.history.review.changes import LevelChange
from nightbench.history.review.versions import Versions
from nightbench.metrics import comparative
from nightbench.model import Cause, Regression, Series

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,40}:[\w.-]{1,20}")
_COMMIT_DIGITS = 7
_SHOWN_VERSIONS = 8
_NEARLY_ALL = 0.75


def describe_change(series: Series, baseline: float, value: float) -> str:
    """Return a change between two levels of measured values, as ``+102% (101 ms to 204 ms)``."""
    before, after = (format_quantity(level, series.unit) for level in (baseline, value))
    change = relative_change(baseline, value)
    if not math.isfinite(change):
        return f"{before} to {after}"
    return f"{percent(change)} ({before} to {after})"


def describe_direction(series: Series, baseline: float, value: float) -> str:
    """Return the word for a change, such as ``slower``, ``faster`` or ``lower``."""
    if series.lower_is_better is None:
        return "higher" if value > baseline else "lower"
    worse = series.is_worse(value, than=baseline)
    return comparative(series.name, series.metric, series.unit, worse=worse)


def describe_regression(found: Regression | LevelChange) -> str:
    """Return the size of a regression or of any change. A side-by-side one is ``+24% ± 3%``."""
    series = found.series
    if isinstance(found, Regression) and found.bound:
        return f"{format_quantity(found.value, series.unit)}, and must be {found.bound}"
    if not found.compared:
        return describe_change(series, found.baseline, found.value)
    if found.low is None or found.high is None:
        return percent(found.change)
    margin = max(found.high - found.change, found.change - found.low)
    return f"{percent(found.change)} ± {percent(margin).removeprefix('+')}"


def describe_speedup(change: LevelChange) -> str:
    """Return the causes of a change for the better. One that explains only a part has its size."""
    parts = []
    for cause, own in change.speedups:
        is_whole = change.series.severity(1 + own.change, 1) >= change.size**_NEARLY_ALL
        is_only = is_whole and len(change.speedups) == 1
        parts.append(cause.summary if is_only else f"{cause.summary}: {percent(own.change)}")
    return "; ".join(parts)


def describe_levels(found: Regression | LevelChange) -> str:
    """Return the levels before and after, and say so if they are derived from a ratio."""
    before, after = (format_quantity(at, found.series.unit) for at in (found.baseline, found.value))
    return f"{'an estimated ' if found.compared else ''}{before} to {after}"


def describe_commits(before: Run, after: Run) -> str:
    commits = commit_range(before, after)
    if commits is None:
        return "no commits recorded"
    if before.commit == after.commit:
        return f"no commit since {commits}"
    if before.commit and after.commit:
        return f"commits {commits}"
    return f"up to commit {commits}" if after.commit else f"after commit {commits}"


def describe_versions(versions: Versions) -> str:
    changes = [
        f"{name} {old} to {new}" if old and new else f"{name} {'added' if new else 'removed'}"
        for name, (old, new) in versions.items()
    ]
    return first_few(changes, _SHOWN_VERSIONS)


def commit_range(before: Run, after: Run) -> str | None:
    """Return ``OLD..NEW``, or one commit if the other is the same or unknown."""
    commits = [run.commit for run in (before, after) if run.commit]
    return "..".join(map(short_commit, dict.fromkeys(commits))) or None


def short_commit(commit: str) -> str:
    is_hash = all(character in "0123456789abcdef" for character in commit)
    return commit[:_COMMIT_DIGITS] if is_hash else commit


class Names:
    """Short names for series, without the parameters that are the same for all of a name."""

    def __init__(self, every_series: Iterable[Series]) -> None:
        alike: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for series in every_series:
            alike[series.name, series.metric].append(series)
        self._varying = {key: _varying_parameters(group) for key, group in alike.items()}
        self._alike = alike

    def qualifiers(self, series: Series) -> str:
        """Return the metric, and the parameters that tell this series from others of its name."""
        varying = self._varying.get((series.name, series.metric), set())
        parameters = (
            f"{key}={value}" for key, value in series.parameters.items() if key in varying
        )
        return ", ".join([series.metric, *parameters])

    def title(self, series: Series) -> str:
        return f"{series.name} {self.qualifiers(series)}"

    def argument(self, series: Series) -> str:
        """Return what names this series alone on a command line."""
        name = f"{series.name}:{series.metric}"
        is_unique = len(self._alike[series.name, series.metric]) == 1
        return name if is_unique and _PLAIN_NAME.fullmatch(name) else series.id


def _varying_parameters(group: list[Series]) -> set[str]:
    if len(group) == 1:
        return set()
    keys = {key for series in group for key in series.parameters}
    return {key for key in keys if len({repr(series.parameters.get(key)) for series in group}) > 1}


def day(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time.day} {time:%b %Y}"


def moment(time: datetime) -> str:
    return f"{day(time)}, {time.astimezone(UTC):%H:%M} UTC"


def revision(run: Run) -> str:
    """Return ``main at 1a2b3c4``, or as much of that as is known."""
    return " at ".join(filter(None, [run.branch, short_commit(run.commit or "")]))


def series_anchor(series: Series) -> str:
    return f"series-{series.id}"


def cause_anchor(cause: Cause) -> str:
    return f"finding-{cause.id}"


def asset_anchor(name: str) -> str:
    return f"asset-{hash_value(name)}"
