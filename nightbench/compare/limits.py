"""Compares one run with the history's limits, for what has no base to be measured beside."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from nightbench.formats.messages import failure_in_brief
from nightbench.formats.units import convert, format_quantity
from nightbench.history.detection.alarms import Baseline, find_baselines
from nightbench.history.records import Entry, Run, series_of
from nightbench.history.review.baselines import watched
from nightbench.history.review.versions import RunVersions
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.history.store.points import PointReader, Points
from nightbench.history.trailers import covers
from nightbench.model import Acceptance, Interval, Result, Series, Verdict, VersionChange

METHOD = "history"
_ROUNDING = 1.001


@dataclass(frozen=True)
class _Checked:
    """One series of the run, with what the history says about it."""

    series: Series
    values: list[float]
    """The first measurement, and the repeat if there was one."""
    beyond: list[bool]
    """For each value, whether it is past the limit, a floor or a ceiling."""
    baseline: Baseline | None
    last_good: Run | None
    muted: Acceptance | None
    trailer: Acceptance | None


def check_limits(
    history: History, run_id: str, rules: Rules, left_out: Collection[str] = ()
) -> list[Result]:
    """Return a result for each series and each failure of a run, but for the assets left out."""
    entries = [entry for entry in history.entries(run_id) if entry.name not in left_out]
    run, versions = history.run(run_id), RunVersions(history)
    results = []
    for checked in _check(history, run_id, rules, entries):
        result = _result(checked, rules)
        if run and checked.last_good and result.verdict == "slower":
            changed = versions.changed(checked.series, checked.last_good, run)
            packages = [VersionChange(name=n, before=a, after=b) for n, (a, b) in changed.items()]
            result = result.model_copy(update={"packages": packages})
        results.append(result)
    return [*results, *_failures(entries)]


def suspects(history: History, run_id: str, rules: Rules, asset: str) -> list[Series]:
    """Return the series of an asset that are past their limit, and were measured only once."""
    entries = [entry for entry in history.entries(run_id) if entry.name == asset]
    return [
        checked.series
        for checked in _check(history, run_id, rules, entries)
        if checked.beyond == [True] and not (checked.muted or checked.trailer)
    ]


def _check(history: History, run_id: str, rules: Rules, entries: list[Entry]) -> Iterator[_Checked]:
    if not any(entry.outcome.measurements for entry in entries):
        return
    with history.transaction(writing=False):
        reader = PointReader(history)
    run, by_key = reader.runs[run_id], {stored.series.key: stored for stored in reader.stored}
    measured: dict[str, list[float]] = {}
    for entry in entries:
        for measurement in entry.outcome.measurements:
            key = series_of(measurement, entry, run).key
            value = convert(measurement.value, measurement.unit, by_key[key].series.unit)
            measured[key] = [*(measured.get(key, []) if entry.repeat else []), value]
    for key, values in measured.items():
        series, points = rules.directed(by_key[key].series), reader.points(by_key[key])
        is_other_run = points.positions != reader.positions[run.id]
        others = replace(points, in_baseline=points.in_baseline & is_other_run)
        decisions = reader.decisions_about(series)
        # Without the other series, since a single run has all the noise of single runs.
        alone = [watched(series, others, decisions, rules)]
        (baseline,) = find_baselines(alone, rules.settings.baseline_runs)
        broken = [rules.broken_bound(series, value) is not None for value in values]
        mutes = [f"muted: {decision.reason}" for decision in decisions if decision.mutes_now]
        trailers = [trailer for trailer in run.accepts if covers(trailer, series)]
        yield _Checked(
            series,
            values,
            [
                is_broken or bool(baseline and baseline.is_beyond(value))
                for value, is_broken in zip(values, broken, strict=True)
            ],
            baseline,
            last_good=reader.runs.get(_last_good_run(others, baseline)) if baseline else None,
            muted=Acceptance(series.name, mutes[-1], "") if mutes else None,
            trailer=trailers[0] if trailers and not any(broken) else None,
        )


def _result(checked: _Checked, rules: Rules) -> Result:
    series, baseline, value = checked.series, checked.baseline, checked.values[-1]
    threshold, bound = rules.threshold(series), rules.broken_bound(series, value)
    verdict: Verdict = "no difference shown"
    message, notes = "", []
    if all(checked.beyond) and bound:
        found = f"{series.metric} is {format_quantity(value, series.unit)}"
        verdict, message = (
            "failed",
            f"{series.name}: {found}, and must be {bound.describe(series.unit)}",
        )
    elif all(checked.beyond):
        verdict = "slower" if len(checked.values) > 1 else "inconclusive"
    elif baseline is None:
        verdict = "failed" if rules.settings.require_baseline else "new"
        message = f"{series.label} has no baseline yet"
    elif not _rules_out(threshold, checked, baseline):
        widest = format_quantity(baseline.limit, series.unit)
        verdict = "inconclusive"
        notes = [f"Too noisy to gate closely: it passes up to {widest}."]
    elif checked.beyond[0]:
        notes = ["The first measurement was past the limit, and was not confirmed by its repeat."]
    change = None
    if baseline:
        is_positive = min(baseline.allowed, value) > 0
        size = math.log(value / baseline.allowed) if is_positive else value - baseline.allowed
        change = Interval(size, size, size)
    return Result(
        benchmark=series.name,
        series=series,
        verdict=verdict,
        threshold=threshold,
        base=[baseline.allowed] if baseline else [],
        head=[value],
        change=change,
        method=METHOD,
        message=message,
        notes=notes,
        last_good_commit=checked.last_good.commit if checked.last_good else None,
        accepted=checked.muted or checked.trailer,
    )


def _rules_out(threshold: float, checked: _Checked, baseline: Baseline) -> bool:
    """True if the limit is at the threshold, or the value is better by as much as it is wider."""
    if not baseline.allowed:  # Ratios mean nothing here, so only a steady zero is clear.
        return math.isclose(*baseline.band, abs_tol=1e-6)
    width = checked.series.severity(baseline.allowed, baseline.limit)
    lead = min(checked.series.severity(baseline.allowed, checked.values[-1]), 1.0)
    return width * lead <= (1 + threshold) * _ROUNDING


def _last_good_run(points: Points, baseline: Baseline) -> str:
    end = baseline.alarm.index if baseline.alarm else len(points)
    good = (
        points.axis.ids[points.positions[index]]
        for index in reversed(range(end))
        if points.in_baseline[index] and not baseline.is_beyond(points.values[index])
    )
    return str(next(good, ""))


def _failures(entries: list[Entry]) -> Iterator[Result]:
    failures = {}
    for entry in entries:
        if entry.error is not None:
            failures[entry.label] = entry.error
        failures |= {failure.benchmark: failure.message for failure in entry.outcome.failures}
        failures |= {f"{entry.label}: {check.name}": check.detail for check in entry.failed_checks}
    for name, message in failures.items():
        yield Result(
            benchmark=name,
            series=Series.named(name),
            verdict="failed",
            method=METHOD,
            message=f"{name}: {failure_in_brief(message)}",
        )
