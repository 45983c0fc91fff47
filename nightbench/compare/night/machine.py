"""Finds a cause for a step in the history that no commit and no package explains."""

from dataclasses import replace
from functools import partial

from nightbench.compare.night.backfill import measure_commit
from nightbench.compare.night.queue import Task
from nightbench.compare.series import Comparer, Snapshot, table_of
from nightbench.errors import NightbenchError, describe
from nightbench.formats.units import convert
from nightbench.history.findings import new_cause, save_regressions
from nightbench.history.review.assessment import Review
from nightbench.history.review.versions import changed_packages, machine_changes, version_changes
from nightbench.history.store.history import History
from nightbench.model import (
    Cause,
    CauseKind,
    Measurement,
    Regression,
    Series,
    VersionChange,
)
from nightbench.revisions.environments import Pins


def explain_step_by_measuring(
    history: History, review: Review, comparer: Comparer, task: Task, pins: Pins, series: Series
) -> None:
    """Measure the old commit and packages again. If they are as slow now, it is the machine."""
    regression = review.of(series).regression
    assert regression
    untried = [found for found in version_changes(task.packages) if found.name not in dict(pins)]
    save = partial(_save_step, history, review, regression)
    try:
        values = _measure_again(
            comparer, series, Snapshot(str(task.good.commit), pins), task.bad.id
        )
    except (NightbenchError, OSError) as error:
        save("unknown", untried, f"The old state does not run: {describe(error)}")
        return
    halfway = (regression.baseline + regression.value) / 2
    if not any((value - halfway) * (regression.value - halfway) > 0 for value in values):
        note = (
            "The old commit is still fast, and the new one was not shown to be slower: look for "
            "uncommitted changes, a stale build, or a load on the machine during the runs"
        )
        save("unknown", untried, note)
    elif untried:
        note = "The old commit is as slow now, so it is the packages or the machine"
        save("unknown", untried, note)
    else:
        save("machine", [], "The old state is as slow now")


def explain_step_by_changes(history: History, review: Review, regression: Regression) -> None:
    """List what changed, for a series whose old state cannot be measured on this machine."""
    changes = version_changes(changed_packages(review.versions[regression.id]))
    good, bad = review.span(regression)
    if not changes and (good.commit == bad.commit or _slow_machine(history, regression.series)):
        _save_step(history, review, regression, "machine", [], "No package changed")
    else:
        note = "Only the team's own benchmarks on this machine are bisected"
        _save_step(history, review, regression, "unknown", changes, note)


def _measure_again(comparer: Comparer, series: Series, old: Snapshot, label: str) -> list[float]:
    """Measure as a night does, so that the values can be compared with the history's."""
    table, checkouts = table_of(series, comparer.benchmarks), comparer.checkouts
    suite, cache = comparer.options.suite_from, comparer.cache
    assert table
    assert suite
    assert cache
    # A slow machine affects every series of a table, so they share one measurement.
    key = comparer.key(Series.named(table.series_name), [old], label)
    if (stored := cache.get(key)) is None:
        comparer.budget.take_step()
        commit = comparer.repository.commit(old.commit)
        measured = measure_commit(checkouts, table, commit, suite, old.pins)
        stored = [found.model_dump(exclude={"machine"}) for found in measured.measurements]
        if not stored:
            raise NightbenchError("; ".join(failure.message for failure in measured.failures))
        cache.put({key: stored})
    own = (series.name, series.metric, series.parameters)
    measurements = (Measurement(**fields) for fields in stored)
    return [
        convert(found.value, found.unit, series.unit)
        for found in measurements
        if (found.benchmark, found.metric, found.parameters) == own
    ]


def _save_step(
    history: History,
    review: Review,
    regression: Regression,
    kind: CauseKind,
    changes: list[VersionChange],
    note: str,
) -> None:
    series, (good, bad) = regression.series, review.span(regression)
    if series.testbed.startswith(good.testbed):
        changes = [*changes, *machine_changes(good, bad)]
    identity = [bad.id, [change.model_dump() for change in changes], note]
    known = _slow_machine(history, series) if kind == "machine" else None
    cause = known or new_cause(kind, series.testbed, identity, changes=changes, note=note)
    save_regressions(history, [replace(regression, cause=cause)])


def _slow_machine(history: History, series: Series) -> Cause | None:
    """A slow machine shows in its series on different nights, and is still one cause."""
    for finding in history.findings():
        is_open = any(not stored.ended for stored in finding.effects)
        if (finding.kind, finding.testbed) == ("machine", series.testbed) and is_open:
            return finding
    return None
