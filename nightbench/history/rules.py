"""The settings that decide what counts as a regression."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nightbench.formats.units import format_quantity
from nightbench.history.patterns import is_like, names_series
from nightbench.model import OWN_PREFIX, OWN_WORKLOAD, Series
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
    base: "Rules | None" = None
    """The rules at a change's base. Where they are stricter, they judge that change."""

    def threshold(self, series: Series) -> float:
        """Return the most specific threshold that the settings give a series."""
        named = [(OWN_PREFIX + name, value) for name, value in self.declared.items()]
        named += self.settings.thresholds.items()
        candidates = [(pattern, value) for pattern, value in named if matches(pattern, series)]
        found = _most_specific([*candidates, *self._metric_settings("threshold", series)], series)
        threshold = float(self.settings.threshold if found is None else found)
        return min(threshold, self.base.threshold(series)) if self.base else threshold

    def directed(self, series: Series) -> Series:
        """Return the series with the direction that the settings give it, if they give one."""
        if self.base and (at_base := self.base.directed(series)).lower_is_better is not None:
            return at_base
        better = _most_specific(self._metric_settings("better", series), series)
        return series.directed(better == "lower") if better else series

    def bounds(self, series: Series) -> tuple[float | None, float | None]:
        """Return the floor and the ceiling of a series."""
        floor = _most_specific(self._metric_settings("at_least", series), series)
        return floor, _most_specific(self._metric_settings("at_most", series), series)

    def broken_bound(self, series: Series, value: float) -> Bound | None:
        floor, ceiling = self.bounds(series)
        if floor is not None and value < floor:
            return Bound(floor, is_floor=True)
        if ceiling is not None and value > ceiling:
            return Bound(ceiling, is_floor=False)
        return self.base.broken_bound(series, value) if self.base else None

    def unused_patterns(self, series: Sequence[Series]) -> Iterator[UnusedPattern]:
        """A misspelt one would leave a floor or a threshold unguarded in silence."""
        for pattern, table in self.metrics.items():
            if not any(names_metric(pattern, known) for known in series):
                sets_bound = table.at_least is not None or table.at_most is not None
                yield UnusedPattern(f'[metrics."{pattern}"]', pattern, sets_bound)
        for pattern in self.settings.thresholds:
            if not any(matches(pattern, known) for known in series):
                yield UnusedPattern(f'"{pattern}" in history.thresholds', pattern, False)

    def _metric_settings(self, key: str, series: Series) -> list[tuple[str, Any]]:
        return [
            (pattern, value)
            for pattern, table in self.metrics.items()
            if (value := getattr(table, key)) is not None and names_metric(pattern, series)
        ]


def _most_specific(candidates: list[tuple[str, Any]], series: Series) -> Any:
    """Return the value of the pattern that says most about the series. Of equals, the last wins.

    The benchmark's name counts before the metric, so one benchmark's setting beats a pattern that
    covers every benchmark.
    """

    def specificity(pattern: str) -> tuple[int, int, int]:
        name, metric = pattern, ""
        if not matches(pattern, series):
            name, metric = "", pattern
        elif not names_series(pattern, series.name):
            name, _, metric = pattern.rpartition(":")
        name = "" if name == OWN_WORKLOAD else name.removeprefix(OWN_PREFIX)
        return len(name.replace("*", "")), len(metric.replace("*", "")), -pattern.count("*")

    ranked = sorted(candidates, key=lambda candidate: specificity(candidate[0]))
    return ranked[-1][1] if ranked else None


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
