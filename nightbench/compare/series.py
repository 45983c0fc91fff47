"""Compares known series between commits, for bisection and the nightly check.

It maps each series to its benchmark, calls ``compare`` once for all of them, and maps the results
back. With a cache, no comparison is made twice.
"""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME, Runner
from nightbench.compare.comparison import Options, compare
from nightbench.errors import NightbenchError, describe
from nightbench.explanations import Explanation
from nightbench.formats.hashing import hash_value
from nightbench.history.rules import Rules
from nightbench.history.store.cache import InvestigationCache
from nightbench.model import Benchmark, Interval, Measurement, Result, Series
from nightbench.redaction import redact
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.environments import Pins
from nightbench.revisions.repository import Repository

_PARTS_OF_WALL_TIME = (FIRST_CALL_TIME, MEAN_TIME)
_UNCHANGED = {"change": Interval(0.0, 0.0, 0.0)}
_LARGEST_LOG = 50.0
_log = logging.getLogger(__name__)


class OutOfTime(Exception):  # noqa: N818 - it ends the night's work, and nothing is wrong
    pass


@dataclass
class Budget:
    """The time that is left for comparisons, and how many have been made."""

    deadline: float = math.inf
    steps: int = 0

    @property
    def is_spent(self) -> bool:
        return time.monotonic() > self.deadline

    def take_step(self) -> None:
        # One step is always taken, so that even the smallest budget comes to an end.
        if self.steps and self.is_spent:
            raise OutOfTime
        self.steps += 1


@dataclass(frozen=True)
class Snapshot:
    """A commit, with the packages to use in place of the installed ones."""

    commit: str
    pins: Pins = ()


@dataclass(frozen=True)
class Comparer:
    checkouts: Checkouts
    benchmarks: Sequence[Benchmark]
    """The declared tables that the series come from."""
    rules: Rules
    options: Options
    """Its ``suite_from`` keeps the benchmarks' own files the same in every comparison."""
    runner: Runner | None = None
    cache: InvestigationCache | None = None
    identity: object = None
    """What the results depend on apart from the settings and the commits, for the cache's keys."""
    budget: Budget = field(default_factory=Budget)
    judges_parts: bool = True
    """A slower first call or mean call then stands for the wall time's result."""

    @property
    def repository(self) -> Repository:
        return self.checkouts.repository

    def compare(
        self,
        series: Sequence[Series],
        base: Snapshot,
        head: Snapshot,
        is_enough: Callable[[Series, Result], bool] | None,
        label: str,
    ) -> list[Result]:
        """Return one result for each series. One that could not be compared has no ``change``."""
        keys = [self.key(one, [base, head], label) for one in series]
        cached = [self.cache.get(key) if self.cache else None for key in keys]
        results = [Result.model_validate_json(found) if found else None for found in cached]
        if missing := [index for index, result in enumerate(results) if result is None]:
            self.budget.take_step()
            measured = self._measure([series[index] for index in missing], base, head, is_enough)
            kept = {}
            for index, result in zip(missing, measured, strict=True):
                results[index] = result
                # Where an end does not run, someone may fix the cause and ask again.
                if result.change or label.startswith("probe"):
                    kept[keys[index]] = result.model_dump_json()
            if self.cache:
                self.cache.put(kept)
        return [result for result in results if result]

    def follow(
        self,
        slower: Result,
        base: Snapshot,
        head: Snapshot,
        is_enough: Callable[[Interval], bool],
        label: str,
    ) -> Result | None:
        """Compare the series of a slower result again. Return None if it does not run."""
        (result,) = self.compare(
            [slower.series], base, head, lambda _, found: is_enough(signed(found, slower)), label
        )
        if not result.change:
            _log.warning("Stepping over what does not run: %s", result.message)
        return result if result.change else None

    def explain(
        self, slower: Result, base: Snapshot, head: Snapshot, size: Interval
    ) -> Explanation | None:
        """Return where the time went, for a slowdown of about this size."""
        # A part of a slowdown may be under the threshold, and only what is slower is profiled.
        threshold = min(slower.threshold, math.expm1(min(size.estimate, _LARGEST_LOG)) / 2)
        options = replace(self.options, explain=True, threshold=threshold)
        (result,) = replace(self, options=options).compare(
            [slower.series], base, head, None, "profile"
        )
        return result.explanation

    def key(self, series: Series, snapshots: Sequence[Snapshot], label: str) -> str:
        table, suite = table_of(series, self.benchmarks), self.options.suite_from
        rules = [self.rules.threshold(series), series.lower_is_better]
        places = [suite and suite.id, *map(vars, snapshots)]
        settings = table and table.settings.model_dump_json()
        return hash_value([_name(series), settings, rules, places, self.identity, label])

    def _measure(
        self,
        series: list[Series],
        base: Snapshot,
        head: Snapshot,
        is_enough: Callable[[Series, Result], bool] | None,
    ) -> list[Result]:
        by_name = {_name(one): one for one in series}
        # These are reported only if they got worse. The wall time shows that the benchmark ran.
        companions = {
            _name(one, "wall_time")
            for one in series
            if one.metric in (*_PARTS_OF_WALL_TIME, "peak_memory")
        }
        for one in series:
            if one.metric == "wall_time" and self.judges_parts:
                for part in _PARTS_OF_WALL_TIME:
                    by_name.setdefault(_name(one, part), one)
        under = _by_prefix(series)

        def is_chosen(member: Benchmark) -> bool:
            parameters = member.parameters.items()
            return any(parameters <= one.parameters.items() for one in under[member.series_name])

        def is_wanted(measurement: Measurement) -> bool:
            name = _name(Series.of(measurement))
            return name in by_name or name in companions

        def may_stop(result: Result) -> bool:
            own = by_name.get(_name(result.series))
            return own is None or is_enough is None or is_enough(own, result)

        options = replace(
            self.options,
            benchmark_filter=is_chosen,
            series_filter=is_wanted,
            should_stop=may_stop if is_enough else None,
            pins=(base.pins, head.pins),
            base_benchmarks=None,
        )
        tables = {table.name: table for one in series if (table := table_of(one, self.benchmarks))}
        found = self._run(list(tables.values()), base, head, options)
        by_series = defaultdict(list)
        for result in found:
            for one in under[result.series.name]:
                # A result without a metric speaks for every series of its benchmark.
                is_whole = not result.series.metric or one.name == result.series.name
                if is_whole and result.series.parameters.items() <= one.parameters.items():
                    by_series[_name(one)].append(result)
        return [_result_of(one, by_series[_name(one)]) for one in series]

    def _run(
        self, tables: list[Benchmark], base: Snapshot, head: Snapshot, options: Options
    ) -> list[Result]:
        try:
            commits = [self.repository.commit(snapshot.commit) for snapshot in (base, head)]
            arguments = (tables, self.rules, options, self.runner)
            return compare(self.checkouts, commits[0], commits[1], *arguments).results
        except (NightbenchError, OSError) as error:
            if len(tables) > 1:  # Trouble with one table must cost the others nothing.
                return [found for one in tables for found in self._run([one], base, head, options)]
            series, message = Series.named(tables[0].series_name), redact(describe(error))
            return [Result(benchmark=series.name, series=series, verdict="failed", message=message)]


def signed(result: Result, like: Result) -> Interval:
    """Return a result's change so that it is above zero if it goes the way that ``like`` went.

    Where nobody has said which way is better, the way that a slowdown went counts as worse.
    """
    assert result.change
    return result.change if like.slowdown == like.change else result.change.reversed()


def table_of(series: Series, tables: Sequence[Benchmark]) -> Benchmark | None:
    """Return the declared benchmark that reports a series."""
    owners = [table for table in tables if f"{series.name}.".startswith(f"{table.series_name}.")]
    return max(owners, key=lambda table: len(table.name), default=None)


def _result_of(series: Series, results: list[Result]) -> Result:
    """Return the result that stands for a series, among those of its benchmark."""
    own = {
        result.series.metric: result
        for result in results
        if _name(result.series, series.metric) == _name(series)
    }
    result = own.get(series.metric)
    unaffected = [found for found in results if found.verdict == "unaffected"]
    if unaffected and not (result and result.change):
        return unaffected[0].model_copy(update={"series": series, **_UNCHANGED})
    parts = [own[part] for part in _PARTS_OF_WALL_TIME if part in own]
    if series.metric == "wall_time" and parts and not (result and result.verdict == "slower"):
        # A slower first call or mean call is a regression of the wall time.
        return min(parts, key=lambda part: part.verdict != "slower")
    if result:
        return result
    timed = own.get("wall_time")
    if timed and timed.change and series.metric in (*_PARTS_OF_WALL_TIME, "peak_memory"):
        if timed.verdict == "slower" and series.metric != "peak_memory":
            return timed
        cleared = {"series": series, "verdict": "no difference shown", **_UNCHANGED}
        return timed.model_copy(update=cleared)
    messages = [result.message for result in results if result.message]
    message = redact(messages[0]) if messages else f"the comparison did not report {series.label}"
    return Result(benchmark=series.name, series=series, verdict="failed", message=message)


def _by_prefix(series: Sequence[Series]) -> dict[str, list[Series]]:
    """Index series by their names, and by the names of the modules and tables that hold them."""
    under = defaultdict(list)
    for one in series:
        cuts = [index for index, character in enumerate(one.name) if character in ".:"]
        for cut in [*cuts, len(one.name)]:
            under[one.name[:cut]].append(one)
    return under


def _name(series: Series, metric: str | None = None) -> str:
    """Return what a comparison's series and the history's have in common."""
    return json.dumps([series.name, metric or series.metric, series.parameters], sort_keys=True)
