"""Changes, in words."""

import json
import math

from nightbench.formats.messages import first_few
from nightbench.formats.units import format_quantity
from nightbench.history.detection.scale import relative_change
from nightbench.history.records import Run
from nightbench.history.review.run_differences import Versions, commit_range
from nightbench.metrics import comparative
from nightbench.model import Series

_SHOWN_VERSIONS = 8
_MANY_TIMES = 1.95
_TIMES_AS = {"slower": "slow", "faster": "fast", "larger": "large"}


def describe_change(series: Series, baseline: float, value: float) -> str:
    """As in ``+102% (101 ms to 204 ms)``."""
    before, after = (format_quantity(each, series.unit) for each in (baseline, value))
    change = relative_change(baseline, value)
    if not math.isfinite(change):
        return f"{before} to {after}"
    return f"{change:+.{1 if abs(change) < 0.1 else 0}%} ({before} to {after})"


def severity(series: Series, baseline: float, value: float) -> float:
    """How many times worse a value is: 2 for a doubled time or a halved rate, below 1 if better."""
    if baseline * value > 0:
        ratio = (value / baseline) ** math.copysign(1, baseline)
    elif value == baseline:
        ratio = 1.0
    else:
        ratio = math.inf if value > baseline else 0.0
    inverse = 1 / ratio if ratio else math.inf
    if series.lower_is_better is None:
        return max(ratio, inverse)
    return ratio if series.lower_is_better else inverse


def describe_size(series: Series, baseline: float, value: float) -> str:
    """As in ``12% slower``, ``2.0 times as slow``, ``21% worse`` or, undirected, ``9% lower``."""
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


def direction_hint(series: Series) -> str | None:
    """How to set the direction of a series that has none."""
    if series.lower_is_better is not None:
        return None
    pattern = series.name if series.metric == "value" else f"{series.name}:{series.metric}"
    return (
        "it is not known which way is better, so a change either way is a regression. Set "
        f'better = "higher" or "lower" under [metrics.{json.dumps(pattern, ensure_ascii=False)}].'
    )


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
