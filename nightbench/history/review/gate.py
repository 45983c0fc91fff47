"""Judges one run against the baselines, without waiting for more nights."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from nightbench.formats.atomic import write_text
from nightbench.formats.messages import count, failure_in_brief, shortened
from nightbench.formats.units import convert
from nightbench.history.detection.alarms import Baseline, find_baselines
from nightbench.history.records import Entry, Run, series_of
from nightbench.history.review.assessment import mute_in_force
from nightbench.history.review.baselines import watched
from nightbench.history.review.gate_findings import Finding as Finding
from nightbench.history.review.gate_tables import gate_tables
from nightbench.history.review.summaries import as_markdown
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.history.store.points import PointReader, Points
from nightbench.history.store.series_index import StoredSeries


@dataclass(frozen=True)
class Verdict:
    passed: bool
    """An inconclusive gate passes too."""
    headline: str
    markdown: str
    findings: list[Finding] = field(default_factory=list)
    conclusive: bool = True
    """Every series was judged closely enough to see a change of its threshold."""

    @property
    def verdict(self) -> Literal["passed", "failed", "inconclusive"]:
        if not self.passed:
            return "failed"
        return "passed" if self.conclusive else "inconclusive"


def examine(
    history: History, run_id: str, rules: Rules, assets: Collection[str] | None = None
) -> list[Finding]:
    """Compare each series of a run, or of some of its assets, with its baseline from other runs."""
    with history.transaction(writing=False):
        entries = [
            each for each in history.entries(run_id) if assets is None or each.name in assets
        ]
        if not any(entry.outcome.measurements for entry in entries):
            return []
        reader = PointReader(history)
    run, by_key = reader.runs[run_id], {each.series.key: each for each in reader.stored}
    measured: dict[str, tuple[str, list[float]]] = {}
    for entry in entries:
        for measurement in entry.outcome.measurements:
            key = series_of(measurement, entry, run).key
            earlier = measured[key][1] if entry.repeat and key in measured else []
            value = convert(measurement.value, measurement.unit, by_key[key].series.unit)
            measured[key] = entry.name, [*earlier, value]
    return [
        _finding(by_key[key], asset, values, run, reader, rules)
        for key, (asset, values) in measured.items()
    ]


def judge(history: History, run_id: str, rules: Rules, compared: Collection[str] = ()) -> Verdict:
    """``compared`` names the assets that are judged beside their base. Their failures count."""
    entries = history.entries(run_id)
    findings = examine(history, run_id, rules, {each.name for each in entries}.difference(compared))
    worse = [each for each in findings if each.result == "regression"]
    failures = _failures(entries)
    problems = [f"{each.series.label} {each.change}" for each in worse]
    problems += [f"{name} failed" for name in failures]
    unjudged = sum(each.result == "no baseline yet" for each in findings)
    doubts = [f"{count(unjudged, 'series')} with no baseline yet"] if unjudged else []
    if not findings and not compared:
        doubts.append("nothing was measured")
    if rules.settings.require_baseline:
        problems += doubts
    if unclear := sum(each.result in ("inconclusive", "suspect") for each in findings):
        doubts.append(f"{count(unclear, 'series')} too noisy to judge at the threshold")
    headline = _headline(findings, problems, doubts)
    text = as_markdown("Benchmark gate", headline, gate_tables(history, run_id, findings, failures))
    if any(each.broken_bound is None for each in worse):
        command = f'nightbench history accept --run {run_id} --reason "WHY"'
        text += f"\nIf this is intended: `{command}`\n"
    return Verdict(not problems, headline, text, findings, conclusive=not doubts)


def write_summary(markdown: str, home: Path) -> Path:
    path = home / "gate" / "summary.md"
    write_text(path, markdown)
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(step_summary).open("a", encoding="utf-8") as file:
            file.write(f"\n{markdown}")
    return path


def _finding(
    stored: StoredSeries,
    asset: str,
    values: list[float],
    run: Run,
    reader: PointReader,
    rules: Rules,
) -> Finding:
    series, points = rules.directed(stored.series), reader.points(stored)
    is_other = points.positions != reader.positions[run.id]
    others = replace(points, in_baseline=points.in_baseline & is_other)
    decisions = reader.decisions_about(series.id)
    # Alone, since a single run has to be judged by all the noise of single runs.
    alone = [watched(series, others, decisions, rules)]
    (baseline,) = find_baselines(alone, rules.settings.baseline_runs)
    trailers = (
        each for each in run.accepts if each.covers(series.name, series.parameters, series.metric)
    )
    return Finding(
        series=series,
        asset=asset,
        values=values,
        baseline=baseline,
        threshold=rules.threshold(series),
        broken_bounds=[rules.broken_bound(series, value) for value in values],
        last_good=reader.runs.get(_last_good_run(others, baseline)) if baseline else None,
        muted=mute_in_force(decisions) is not None,
        acceptance=next(trailers, None),
    )


def _headline(findings: list[Finding], problems: list[str], doubts: list[str]) -> str:
    if problems:
        return f"The gate failed: {shortened('; '.join(problems))}."
    results = Counter(each.result for each in findings)
    cleared = results["ok"] + results["not confirmed"]
    waived = [f"{results[name]:,} {name}" for name in ("accepted", "muted") if results[name]]
    if doubts:
        within = [f"{count(cleared, 'series')} within the threshold"] if cleared else []
        return f"The gate is inconclusive: {'; '.join([*doubts, *within, *waived])}."
    parts = [f"no regression in {count(cleared, 'series')}"] if cleared or not waived else []
    return f"The gate passed: {'; '.join([*parts, *waived])}."


def _last_good_run(points: Points, baseline: Baseline) -> str:
    end = baseline.alarm.index if baseline.alarm else len(points)
    good = (
        points.axis.ids[points.positions[index]]
        for index in reversed(range(end))
        if points.in_baseline[index] and not baseline.is_beyond(points.values[index])
    )
    return str(next(good, ""))


def _failures(entries: list[Entry]) -> dict[str, str]:
    failures = {}
    for entry in entries:
        if entry.error is not None:
            failures[entry.label] = entry.error
        failures |= {each.benchmark: each.message for each in entry.outcome.failures}
        failures |= {f"{entry.label}: {check.name}": check.detail for check in entry.failed_checks}
    return {name: failure_in_brief(message) for name, message in failures.items()}
