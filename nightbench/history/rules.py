"""The settings that decide what counts as a regression."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nightbench.formats.units import format_quantity
from nightbench.history.patterns import is_like, names_series
from nightbench.model import OWN_PREFIX, Series
from nightbench.settings.loading import Settings
from nightbench.settings.tables import HistorySettings, MetricSettings

USUAL_BASELINE_BRANCHES = ("main", "master")


class Bound(NamedTuple):
    """A floor or a ceiling from the settings."""

    value: float
    is_floor: bool

    def is_broken_by(self, value: Any) -> Any:
        """For a number, or for each of an array."""
        return value < self.value if self.is_floor else value > self.value

    def describe(self, unit: str) -> str:
        return f"at {'least' if self.is_floor else 'most'} {format_quantity(self.value, unit)}"


class UnusedPattern(NamedTuple):
    place: str
    pattern: str
    sets_bound: bool


@dataclass(frozen=True)
class Rules:
    settings: HistorySettings = field(default_factory=HistorySettings)
    declared: dict[str, float] = field(default_factory=dict)
    """The thresholds of the ``[benchmarks.NAME]`` tables, by NAME."""
    metrics: dict[str, MetricSettings] = field(default_factory=dict)

    def threshold(self, series: Series) -> float:
        if (threshold := self._metric_setting("threshold", series)) is not None:
            return float(threshold)
        thresholds = {f"{OWN_PREFIX}{name}": value for name, value in self.declared.items()}
        thresholds |= self.settings.thresholds
        patterns = [pattern for pattern in thresholds if matches(pattern, series)]
        return thresholds[max(patterns, key=len)] if patterns else self.settings.threshold

    def directed(self, series: Series) -> Series:
        """With the direction that the settings give it, if they give one."""
        better = self._metric_setting("better", series)
        return series.directed(better == "lower") if better else series

    def bounds(self, series: Series) -> tuple[float | None, float | None]:
        return self._metric_setting("at_least", series), self._metric_setting("at_most", series)

    def broken_bound(self, series: Series, value: float) -> Bound | None:
        floor, ceiling = self.bounds(series)
        if floor is not None and value < floor:
            return Bound(floor, is_floor=True)
        return Bound(ceiling, is_floor=False) if ceiling is not None and value > ceiling else None

    def unused_patterns(self, series: Sequence[Series]) -> Iterator[UnusedPattern]:
        """A misspelt one would leave a floor or a threshold unguarded in silence."""
        for pattern, table in self.metrics.items():
            if not any(names_metric(pattern, each) for each in series):
                sets_bound = table.at_least is not None or table.at_most is not None
                yield UnusedPattern(f'[metrics."{pattern}"]', pattern, sets_bound)
        for pattern in self.settings.thresholds:
            if not any(matches(pattern, each) for each in series):
                yield UnusedPattern(f'"{pattern}" in history.thresholds', pattern, False)

    def _metric_setting(self, key: str, series: Series) -> Any:
        """From the longest pattern that sets it."""
        found = {
            pattern: value
            for pattern, table in self.metrics.items()
            if (value := getattr(table, key)) is not None and names_metric(pattern, series)
        }
        return found[max(found, key=len)] if found else None


def rules_of(settings: Settings) -> Rules:
    declared = {
        name: benchmark.threshold
        for name, benchmark in settings.benchmarks.items()
        if benchmark.threshold is not None
    }
    return Rules(settings.history, declared, settings.metrics)


def is_baseline_branch(branch: str, settings: HistorySettings) -> bool:
    named = settings.baseline_branch
    return branch == named if named else branch in USUAL_BASELINE_BRANCHES


def matches(pattern: str, series: Series) -> bool:
    return names_series(pattern, series.name, series.metric)


def names_metric(pattern: str, series: Series) -> bool:
    """A ``[metrics]`` pattern may also be the metric alone, wherever its name stands."""
    metric = series.name.rpartition(".")[2] if series.metric == "value" else series.metric
    return matches(pattern, series) or is_like(pattern, metric)
