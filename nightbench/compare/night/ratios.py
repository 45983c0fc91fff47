"""Stores a night's side-by-side ratios, and says which more the series' trends need.

A verdict needs fewer rounds than a line does. So once the verdicts are in, a ratio with a wide
interval is measured again, and the trend takes the weighted mean of both.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME
from nightbench.compare.night.queue import Queue, Task
from nightbench.compare.series import table_of
from nightbench.formats.hashing import hash_value
from nightbench.history.records import BACKFILL_JOB, LARGEST_LOG, Ratios, Run
from nightbench.history.review.assessment import Assessment
from nightbench.history.review.trend import Trend
from nightbench.history.store.history import History
from nightbench.model import Benchmark, Result, Series

_FEWEST_ROUNDS = 8
_LONGEST_BUDGET_S = 20.0
_LEAST_THRESHOLD = 0.02
_SHARE_OF_CHANGE = 1 / 30
"""A large change needs no margin that a chart could not show."""
_SHARE_OF_THRESHOLD = {"reference": 1 / 8, "night": 1 / 4, "backfill": 1 / 4}
"""The margin that is wanted, by a task's purpose. Later nights inherit a reference's error."""
_MOST_ROUNDS = {"reference": 120, "night": 60, "backfill": 60}


def save_ratios(
    history: History, task: Task, benchmarks: Sequence[Benchmark], compared: list[list[Result]]
) -> None:
    """Store the product of each series' ratios, such as that of commits and that of packages."""
    changes = {
        series.key: _total(series, results)
        for series, results in zip(task.series, zip(*compared, strict=True), strict=False)
        if _has_trend(series, benchmarks)
    }
    if changes:
        runs = {"run_id": task.bad.id, "reference_run_id": task.good.id}
        ratios_id = hash_value([runs, changes])
        history.merge(Ratios(id=ratios_id, time=datetime.now(UTC), changes=changes, **runs))


def is_precise(purpose: str, result: Result) -> bool:
    """True once a ratio is good enough for the trend, or has had its share of the night."""
    margin, rounds = result.slowdown.margin, len(result.base)
    wanted = _wanted(purpose, result.threshold, result.slowdown.estimate)
    is_narrow = rounds >= _FEWEST_ROUNDS and margin <= wanted
    return is_narrow or not margin or rounds >= _MOST_ROUNDS[purpose]


def with_short_budget(table: Benchmark) -> Benchmark:
    return table.with_settings(budget_s=min(table.settings.budget_s, _LONGEST_BUDGET_S))


def backfilled(queue: Queue) -> list[Task]:
    """Return the backfilled runs that are not firmly tied to the trend, with its first run."""

    def spans(assessment: Assessment) -> Iterator[tuple[Run, Run]]:
        runs, trend = queue.runs_of(assessment), assessment.trend
        if not _has_trend(assessment.series, queue.benchmarks):
            return
        first, tied = runs[0], set()
        if trend:
            # Investigating single steps leaves small parts. They all join the largest.
            part = int(np.bincount(trend.parts[trend.parts >= 0]).argmax())
            first = _run_at(queue, assessment, part)
            is_firm = trend.margins <= 2 * _wanted("backfill", assessment.threshold)
            tied = set(assessment.points.run_ids[(trend.parts == part) & is_firm])
        yield from (
            (first, run)
            for run in runs
            if run.job == BACKFILL_JOB and run.id not in tied and run.commit != first.commit
        )

    return queue.tasks(spans, "backfill") if queue.has_backfill else []


def imprecise(queue: Queue) -> list[Task]:
    """Return the references, and then the latest runs, whose place on the trend is too uncertain.

    A reference is compared with the first one, so that errors do not add up from one to the next.
    """

    def references(assessment: Assessment) -> Iterator[tuple[Run, Run]]:
        if trend := assessment.trend:
            reference = queue.reference(assessment)
            at = _index(assessment, reference)
            wanted = _wanted("reference", assessment.threshold, trend.logs[at])
            first = _first_reference(queue, assessment, trend, at)
            is_firm = trend.joins(_index(assessment, first), at) and trend.margins[at] <= wanted
            if first.id != reference.id and not is_firm:
                yield first, reference

    def nights(assessment: Assessment) -> Iterator[tuple[Run, Run]]:
        if trend := assessment.trend:
            runs = queue.reference(assessment), queue.latest_state(assessment)
            before, after = (trend.margins[_index(assessment, run)] for run in runs)
            is_gap = math.isnan(after) and not assessment.in_state("suspected")
            if is_gap or after**2 - before**2 > _wanted("night", assessment.threshold) ** 2:
                yield runs

    return [*queue.tasks(references, "reference"), *queue.tasks(nights, "night")]


def _first_reference(queue: Queue, assessment: Assessment, trend: Trend, at: int) -> Run:
    """Return the run on which the trend rests at a point. Where a part begins, the one before."""
    parts = trend.parts[: at + 1]
    earlier = parts[(parts >= 0) & (parts != at)]
    return _run_at(queue, assessment, int(earlier[-1]) if earlier.size else at)


def _run_at(queue: Queue, assessment: Assessment, index: int) -> Run:
    """Return the run of a point or, if that was excluded, the series' first."""
    runs = queue.runs_of(assessment)
    return next((run for run in runs if run.id == assessment.points.run_ids[index]), runs[0])


def _index(assessment: Assessment, run: Run) -> int:
    return assessment.points.index_of(run.id) or 0


def _wanted(purpose: str, threshold: float, log: float = 0.0) -> float:
    least = math.log1p(max(threshold, _LEAST_THRESHOLD)) * _SHARE_OF_THRESHOLD[purpose]
    return max(least, abs(log) * _SHARE_OF_CHANGE)


def _has_trend(series: Series, benchmarks: Sequence[Benchmark]) -> bool:
    """False for the metrics that a comparison reports only if they got worse."""
    table = table_of(series, benchmarks)
    if table is None or table.settings.writes_results or "wall_time" not in table.settings.metrics:
        return table is not None
    if series.metric == "peak_memory":
        return "metrics" in table.settings.model_fields_set
    return series.metric not in (FIRST_CALL_TIME, MEAN_TIME)


def _total(series: Series, results: Sequence[Result]) -> tuple[float, float] | None:
    changes = [
        result.change
        for result in results
        # A slower first call stands in for the wall time's verdict, and is not its ratio.
        if result.change and result.series.metric == series.metric
        if result.verdict == "unaffected" or result.ratio
    ]
    if len(changes) < len(results):
        return None
    estimate = sum(change.estimate for change in changes)
    margin = math.hypot(*(change.margin for change in changes))
    return (estimate, margin) if max(abs(estimate), margin) <= LARGEST_LOG else None
