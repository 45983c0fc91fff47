"""Measures pairs round by round, and gives each series its verdict as soon as that is clear.

Each round has a new hash seed, the same for both sides, and the sides swap places. The 98% interval
is enough to clear a series. To call it slower, fresh rounds must confirm that, with an interval
that is widened for the number of series and of looks at them. Zero and negative values get a
verdict and no ratio. If nobody has said which way a metric is better, any change counts as slower.
"""

import logging
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME, Pair, Round, Runner
from nightbench.compare.statistics import (
    FALSE_ALARM_RATE,
    estimate_change,
    false_alarm_share,
    is_time_to_look,
)
from nightbench.formats.units import format_quantity
from nightbench.history.rules import Rules
from nightbench.model import Benchmark, Measurement, Result, Series, Verdict

_FIRST_LOOK = 4
_ROUNDS_TO_CONFIRM = 2
_FEWEST_ROUNDS = 3
_MOST_ROUNDS_FOR_A_GAIN = 12
_FIRST_CALL_THRESHOLD = 0.5
_SHORTEST_FIRST_CALL_S = 0.001
_RESIDENT_MEMORY_STEP_BYTES = 2 * 2**20
_PROGRESS_INTERVAL_S = 5.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Criteria:
    """What decides the verdicts of one comparison, and when its measuring stops."""

    rules: Rules
    benchmarks: int
    """How many the whole comparison has. They share the chance of a false alarm."""
    threshold: float | None = None
    """Used for every series, in place of the rules' thresholds."""
    rounds: int | None = None
    series_filter: Callable[[Measurement], bool] = lambda _: True
    should_stop: Callable[[Result], bool] | None = None
    """Replaces the usual rule for stopping."""


class Rounds:
    """The rounds of one pair so far."""

    def __init__(self, pair: Pair, criteria: Criteria) -> None:
        self.pair = pair
        self.results: list[Result] = []
        """Final once ``is_done``."""
        self.is_done = False
        self.lacks_base: Literal["failed", "skipped"] | None = None
        """What the base did instead, if only the head ran."""
        self.spent_s = 0.0
        self.count = 0
        self._criteria = criteria
        self._series: dict[str, Series] = {}
        self._values: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        self._suspected_at: dict[str, int] = {}
        self._looks = 0

    def add(self, round_: Round, overhead_s: float = 0.0) -> None:
        """Take one more round, and decide if it is time to."""
        if round_.restarted:
            self._values.clear()
            self._suspected_at.clear()
            self.count, self.spent_s = 0, 0.0
        self.count += 1
        self.spent_s += round_.seconds + overhead_s
        for side, measured in enumerate((round_.base, round_.head)):
            for measurement in filter(self._is_wanted, measured.measurements):
                series = self._criteria.rules.directed(Series.of(measurement))
                self._series[series.key] = series
                self._values[series.key][side].append(measurement.value)
        if not (round_.base.measurements and round_.head.measurements):
            self.results, self.is_done = self._without_ratio(round_), True
            return
        first_look = 2 if round_.method == "instructions" else _FIRST_LOOK
        is_last = self._is_last(first_look)
        if is_last or (not self._criteria.rounds and is_time_to_look(self.count, first_look)):
            self._look(round_, is_last)

    def _is_wanted(self, measurement: Measurement) -> bool:
        benchmark = self.pair.head
        is_kept = benchmark.keeps(measurement) or self._is_extra(measurement.metric)
        return is_kept and self._criteria.series_filter(measurement)

    def _is_extra(self, metric: str) -> bool:
        """True for a metric that nobody listed. It is reported only if it got worse."""
        settings = self.pair.head.settings
        if settings.writes_results or "wall_time" not in settings.metrics:
            return False
        is_default = metric in settings.metrics and "metrics" not in settings.model_fields_set
        return metric in (FIRST_CALL_TIME, MEAN_TIME) or (metric == "peak_memory" and is_default)

    def _is_last(self, first_look: int) -> bool:
        if self._criteria.rounds:
            return self.count == self._criteria.rounds
        settings = self.pair.head.settings
        # The default budget suits short benchmarks. A long one still gets enough rounds to decide.
        fewest = _FEWEST_ROUNDS if "budget_s" in settings.model_fields_set else 6
        if first_look < _FEWEST_ROUNDS:
            fewest = first_look
        return self.count >= fewest and self.spent_s * (1 + 1 / self.count) > settings.budget_s

    def _look(self, round_: Round, is_last: bool) -> None:
        self._looks += 1
        keys = [key for key in self._series if self._is_judged(key)]
        rate = FALSE_ALARM_RATE * false_alarm_share(self._looks, is_last)
        # The rate is for both ends, which leaves room for a trimmed mean's long tails.
        rate /= 2 * self._criteria.benchmarks * max(1, len(keys))
        results, self.is_done = [], True
        for key in keys:
            result, is_final = self._judge(key, round_, rate, is_last)
            if self._criteria.should_stop and result.change:
                is_final = self._criteria.should_stop(result)
            self.is_done &= is_final or is_last
            results.append(result)
        self.results = [*self._worth_reporting(results), *self._failures(round_)]

    def _is_judged(self, key: str) -> bool:
        series, (_, head) = self._series[key], self._values[key]
        if series.metric != FIRST_CALL_TIME or not self._is_extra(series.metric):
            return True
        # A first call that is like the later ones is only a noisier sample of them.
        later = [
            statistics.median(self._values[other][1])
            for other, known in self._series.items()
            if known.metric == "wall_time" and self._values[other][1]
        ]
        least_s = max(_SHORTEST_FIRST_CALL_S, 2 * max(later, default=0))
        return bool(head) and statistics.median(head) > least_s

    def _judge(self, key: str, round_: Round, rate: float, is_last: bool) -> tuple[Result, bool]:
        """Return the series' result so far, and whether more rounds are unlikely to change it."""
        series, (base, head) = self._series[key], self._values[key]
        result = Result(
            benchmark=self.pair.head.name,
            series=series,
            verdict="inconclusive",
            threshold=self._threshold(series, base),
            base=base,
            head=head,
            method=round_.method,
            notes=round_.notes,
        )
        if not len(base) == len(head) == self.count:
            return self._with_bounds(_partly_reported(result)), True
        result = result.model_copy(update={"change": estimate_change(base, head)})
        strict = result.model_copy(update={"change": estimate_change(base, head, rate)}).slowdown
        slowdown, limit = result.slowdown, math.log1p(result.threshold)
        is_precise = self.count > _FIRST_LOOK and slowdown.margin <= limit / 4
        verdict: Verdict = "inconclusive"
        is_final = False
        if slowdown.estimate > limit:
            is_confirmed = self._is_confirmed(key, result) or is_last
            if strict.low > 0 and is_confirmed:
                # Stopping as soon as the interval leaves zero would exaggerate a small change.
                verdict, is_final = "slower", slowdown.low > limit or is_precise
        elif round_.may_hide_slowdown:
            is_final = self.count > _FIRST_LOOK
        elif slowdown.estimate < -limit and slowdown.high < 0:
            verdict, is_final = "faster", True
        elif slowdown.high <= (2 * limit if is_last or is_precise else limit):
            may_be_faster = slowdown.estimate < -limit and self.count < _MOST_ROUNDS_FOR_A_GAIN
            verdict, is_final = "no difference shown", not may_be_faster
        if self._is_extra(series.metric) and slowdown.estimate <= limit:
            verdict, is_final = "no difference shown", True
        return self._with_bounds(result.model_copy(update={"verdict": verdict})), is_final

    def _is_confirmed(self, key: str, result: Result) -> bool:
        """True if the rounds since a series first looked slower show that too, by themselves."""
        if result.method == "instructions":
            return True
        start = self._suspected_at.setdefault(key, self.count)
        if self.count - start < _ROUNDS_TO_CONFIRM:
            return False
        change = estimate_change(result.base[start:], result.head[start:])
        fresh = result.model_copy(update={"change": change}).slowdown
        return fresh.estimate > math.log1p(result.threshold) / 2

    def _threshold(self, series: Series, base: Sequence[float]) -> float:
        chosen, is_extra = self._criteria.threshold, self._is_extra(series.metric)
        if is_extra and series.metric != "peak_memory":
            timed = series.model_copy(update={"metric": "wall_time"})
            threshold = self._criteria.rules.threshold(timed) if chosen is None else chosen
            return max(threshold, _FIRST_CALL_THRESHOLD if series.metric == FIRST_CALL_TIME else 0)
        threshold = self._criteria.rules.threshold(series) if chosen is None else chosen
        if is_extra and base and min(base) > 0:
            # Allocators take memory from the system in steps, which are large for a small process.
            return max(threshold, _RESIDENT_MEMORY_STEP_BYTES / statistics.median(base))
        return threshold

    def _with_bounds(self, result: Result) -> Result:
        series, value = result.series, result.medians[1]
        if value is None or not (bound := self._criteria.rules.broken_bound(series, value)):
            return result
        found = f"{series.metric} is {format_quantity(value, series.unit)}"
        message = f"{result.label}: {found}, and must be {bound.describe(series.unit)}"
        return result.model_copy(update={"verdict": "failed", "message": message})

    def _worth_reporting(self, results: list[Result]) -> list[Result]:
        """Leave out the extra metrics that are fine, or only repeat the wall time's verdict."""
        listed = [result for result in results if not self._is_extra(result.series.metric)]
        extras = [
            result
            for result in results
            if self._is_extra(result.series.metric)
            and result.verdict in ("slower", "failed", "inconclusive")
            and (result.verdict != "inconclusive" or (result.change and result.slowdown.low > 0))
        ]
        if any((found.series.metric, found.verdict) == ("wall_time", "slower") for found in listed):
            extras = [result for result in extras if result.series.metric == "peak_memory"]
        return [*listed, *extras]

    def _failures(self, round_: Round) -> list[Result]:
        """Return the failures among a result file's benchmarks, whose others gave values."""
        return [
            unmeasured(self.pair.head, "failed", failure.message, failure.benchmark)
            for failure in round_.head.failures
        ]

    def _without_ratio(self, round_: Round) -> list[Result]:
        benchmark, base, head = self.pair.head, round_.base, round_.head
        if head.skipped and not head.failures:
            is_skipped_at_both = bool(base.skipped) and self.count == 1
            verdict: Verdict = "skipped" if is_skipped_at_both else "removed"
            return [unmeasured(benchmark, verdict, _reason(head))]
        if not head.measurements:
            failed = unmeasured(benchmark, "failed", _reason(head))
            notes = ["It fails at the base too."] if base.failures else []
            return [failed.model_copy(update={"notes": notes})]
        if self.count > 1:
            return [unmeasured(benchmark, "inconclusive", f"At the base, {_reason(base)}")]
        self.lacks_base = "skipped" if base.skipped else "failed"
        new = unmeasured(benchmark, "new", _reason(base))
        results = [
            self._with_bounds(new.model_copy(update={"series": series, "head": head_values}))
            for key, series in self._series.items()
            if (head_values := self._values[key][1]) and not self._is_extra(series.metric)
        ]
        return [*results, *self._failures(round_)]


def measure_pairs(pairs: Sequence[Pair], runner: Runner, criteria: Criteria) -> list[Rounds]:
    """Run rounds until every pair is decided or out of time. Decided pairs get no more rounds."""
    every = {pair: Rounds(pair, criteria) for pair in pairs}
    progress = _Progress(len(pairs))
    number, overhead_s = 0, 0.0
    while undecided := [pair for pair, rounds in every.items() if not rounds.is_done]:
        number += 1
        started, measuring_s = time.monotonic(), 0.0
        for pair, round_ in runner.run_round(undecided, number):
            every[pair].add(round_, overhead_s)
            measuring_s += round_.seconds
            progress.update(every[pair])
        # Starting the processes takes time too, and must not let a budget run on for ever.
        overhead_s = max(0.0, time.monotonic() - started - measuring_s) / len(undecided)
    return list(every.values())


def unmeasured(
    benchmark: Benchmark, verdict: Verdict, message: str = "", series_name: str | None = None
) -> Result:
    """Return the result of a benchmark that gave no values."""
    series = Series.named(series_name or benchmark.series_name, benchmark.parameters)
    return Result(benchmark=benchmark.name, series=series, verdict=verdict, message=message)


def _partly_reported(result: Result) -> Result:
    verdict: Verdict = "inconclusive"
    if not result.base:
        verdict, how = "new", "only at the head"
    elif not result.head:
        verdict, how = "removed", "only at the base"
    else:
        how = "only in some rounds"
    message = f"{result.label}: {result.series.metric} was reported {how}"
    return result.model_copy(update={"verdict": verdict, "message": message})


def _reason(measured: Measured) -> str:
    reasons = [*(failure.message for failure in measured.failures), *measured.skipped]
    return reasons[0] if reasons else "it reported nothing"


class _Progress:
    """Logs how many benchmarks are decided, and about how long the rest will take."""

    def __init__(self, total: int) -> None:
        self._total, self._decided = total, 0
        self._started = self._logged = time.monotonic()
        self._rounds_taken = 0
        self._rounds_left: dict[Pair, int] = {}

    def update(self, rounds: Rounds) -> None:
        self._rounds_taken += 1
        self._decided += rounds.is_done
        left = max(_FIRST_LOOK + 1 - rounds.count, rounds.count // 2)
        self._rounds_left[rounds.pair] = 0 if rounds.is_done else left
        now = time.monotonic()
        if now - self._logged < _PROGRESS_INTERVAL_S:
            return
        self._logged = now
        unstarted = self._total - len(self._rounds_left)
        to_come = sum(self._rounds_left.values()) + unstarted * (_FIRST_LOOK + 1)
        left_s = to_come * (now - self._started) / self._rounds_taken
        _log.info(
            "%s of %s decided, about %s left",
            f"{self._decided:,}",
            f"{self._total:,}",
            f"{left_s:.0f} s" if left_s < 120 else f"{left_s / 60:.0f} min",
        )
