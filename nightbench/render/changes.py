"""Formats changes, commits and the names of series, for every kind of output."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import first_few
from nightbench.formats.units import format_quantity
from nightbench.history.detection.noise import relative_change
from nightbench.history.records import Run
from nightbench.history.review.versions import Versions
from nightbench.metrics import comparative
from nightbench.model import Cause, Regression, Series

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,40}:[\w.-]{1,20}")
_COMMIT_DIGITS = 7
_SHOWN_VERSIONS = 8
_MANY_TIMES = 1.95
_TIMES_AS = {"slower": "slow", "faster": "fast", "larger": "large"}


def describe_change(series: Series, baseline: float, value: float) -> str:
    """Return a change in figures, such as ``+102% (101 ms to 204 ms)``."""
    before, after = (format_quantity(level, series.unit) for level in (baseline, value))
    change = relative_change(baseline, value)
    if not math.isfinite(change):
        return f"{before} to {after}"
    return f"{change:+.{1 if abs(change) < 0.1 else 0}%} ({before} to {after})"


def describe_size(series: Series, baseline: float, value: float) -> str:
    """Return a change in words, such as ``12% slower``, ``twice as slow`` or ``9% lower``."""
    worse = series.is_worse(value, than=baseline)
    word = comparative(series.name, series.metric, series.unit, worse=worse)
    size = abs(relative_change(baseline, value))
    if series.lower_is_better is None:
        word = "higher" if value > baseline else "lower"
    elif word in _TIMES_AS and baseline > 0 and value > 0:
        times = max(value / baseline, baseline / value)
        if times >= _MANY_TIMES:
            often = "twice" if round(times, 1) == 2 else f"{times:,.{times < 10:d}f} times"
            return f"{often} as {_TIMES_AS[word]}"
        size = times - 1 if worse else size
    return f"{size:.{size < 0.1:d}%} {word}" if math.isfinite(size) else word


def describe_regression(regression: Regression) -> str:
    """Return the size of a regression in figures, with its interval if it has one."""
    series, low, high = regression.series, regression.low, regression.high
    if regression.bound:
        return f"{format_quantity(regression.value, series.unit)}, and must be {regression.bound}"
    if low is None or high is None:
        return describe_change(series, regression.baseline, regression.value)
    return f"{_percent(regression.change)} ({_percent(low)} to {_percent(high)})"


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


def _percent(fraction: float) -> str:
    return f"{fraction:+.0%}" if abs(fraction) >= 0.0995 else f"{fraction:+.1%}"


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
