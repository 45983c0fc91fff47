"""How the history stores what investigations find: causes with their changes, and references."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, FiniteFloat

from nightbench.formats.hashing import hash_value
from nightbench.history.records import UtcTime
from nightbench.model import Cause, CauseKind, Regression, RegressionState

if TYPE_CHECKING:
    from nightbench.history.store.history import History

_LARGEST_CHANGE = 1e20
"""Stands for the infinite change from zero, which JSON cannot hold."""


class StoredRegression(BaseModel, frozen=True):
    """A ``Regression`` as the history, its exports and the key ``effects`` of the JSON have it."""

    series_id: str
    label: str
    good_run_id: str
    run_id: str
    change: FiniteFloat
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    opens: bool = True
    """False if no comparison confirmed it. It is then suspected, or it names a step's cause."""
    ended: UtcTime | None = None
    accepted: str | None = None

    @classmethod
    def of(cls, regression: Regression) -> Self:
        return cls(
            series_id=regression.series.id,
            label=regression.series.label,
            good_run_id=regression.good_run_id or regression.run_id,
            run_id=regression.run_id,
            change=max(-_LARGEST_CHANGE, min(regression.change, _LARGEST_CHANGE)),
            low=regression.low,
            high=regression.high,
            opens=regression.compared,
            ended=regression.fixed,
            accepted=regression.reason,
        )

    def state(self, cause: Cause) -> RegressionState:
        if self.ended:
            return "fixed"
        if self.accepted is not None:
            return "accepted"
        return "suspected" if cause.unfinished and not self.opens else "confirmed"


class StoredSpeedup(BaseModel, frozen=True):
    """What one cause added to a series' change for the better between two runs."""

    series_id: str
    good_run_id: str
    """The last run at the old level."""
    run_id: str
    change: FiniteFloat


class Finding(Cause, frozen=True):
    """One record of the history: a cause with its regressions, the largest first."""

    effects: list[StoredRegression] = []
    speedups: list[StoredSpeedup] = []
    """A cause has either regressions or these."""

    def without_regressions(self) -> Cause:
        return Cause.model_construct(**{name: getattr(self, name) for name in Cause.model_fields})


class Reference(BaseModel, frozen=True):
    """The run that the night compares a series with, if that is no longer its first."""

    id: str
    """The id of the series."""
    revision: int = 0
    time: UtcTime
    run_id: str
    reason: str


def new_cause(kind: CauseKind, testbed: str, identity: object, **fields: Any) -> Cause:
    """Return a cause whose id is the same for any series and night that lead to ``identity``."""
    cause_id = hash_value([kind, testbed, identity])
    return Cause(id=cause_id, time=datetime.now(UTC), testbed=testbed, kind=kind, **fields)


def suspicion(testbed: str, reason: str) -> Cause:
    """Return the cause of suspected regressions, which says why they were not cleared."""
    return new_cause("unknown", testbed, ["suspected", reason], note=reason, unfinished=True)


def save_regressions(history: "History", regressions: Iterable[Regression]) -> None:
    """Store regressions under their causes. Storing one twice changes nothing."""
    with history.transaction():
        for cause, group in _by_cause(regressions):
            save_finding(history, cause, map(StoredRegression.of, group))


def save_finding(history: "History", cause: Cause, added: Iterable[StoredRegression]) -> None:
    finding = history.find("finding", cause.id) or Finding(**cause.model_dump())
    by_series = {stored.series_id: stored for stored in (*finding.effects, *added)}
    effects = sorted(by_series.values(), key=lambda stored: -abs(stored.change))
    _update(history, finding, effects=effects, unfinished=finding.unfinished or cause.unfinished)


def save_speedups(history: "History", cause_id: str, added: Iterable[StoredSpeedup]) -> None:
    """Store speed-ups under a stored cause. Storing one twice changes nothing."""
    with history.transaction():
        finding: Finding = history.find("finding", cause_id)
        by_run = {(found.series_id, found.run_id): found for found in (*finding.speedups, *added)}
        _update(history, finding, speedups=list(by_run.values()))


def mark_fixed(history: "History", regressions: Iterable[Regression]) -> None:
    now = datetime.now(UTC)
    _replace(history, regressions, lambda old: [old.model_copy(update={"ended": old.ended or now})])


def withdraw(history: "History", regressions: Iterable[Regression]) -> None:
    """Delete regressions that were ruled out, or that are now stored under a better cause."""
    _replace(history, regressions, lambda _: [])


def clear_suspected(history: "History", series_ids: Collection[str]) -> None:
    with history.transaction():
        for finding in history.findings():
            kept = [
                stored
                for stored in finding.effects
                if stored.series_id not in series_ids or stored.state(finding) != "suspected"
            ]
            _update(history, finding, effects=kept)


def update_cause(history: "History", cause_id: str, **fields: Any) -> None:
    with history.transaction():
        if finding := history.find("finding", cause_id):
            _update(history, finding, **fields)


def move_reference(history: "History", series_id: str, run_id: str, reason: str) -> None:
    with history.transaction():
        old: Reference | None = history.find("reference", series_id)
        if old is None or old.run_id != run_id:
            revision, now = old.revision + 1 if old else 0, datetime.now(UTC)
            history.merge(
                Reference(id=series_id, revision=revision, time=now, run_id=run_id, reason=reason)
            )


def _replace(
    history: "History",
    regressions: Iterable[Regression],
    change: Callable[[StoredRegression], list[StoredRegression]],
) -> None:
    with history.transaction():
        for cause, group in _by_cause(regressions):
            if finding := history.find("finding", cause.id):
                ids = {regression.series.id for regression in group}
                effects = [
                    new
                    for old in finding.effects
                    for new in (change(old) if old.series_id in ids else [old])
                ]
                _update(history, finding, effects=effects)


def _by_cause(regressions: Iterable[Regression]) -> Iterable[tuple[Cause, list[Regression]]]:
    causes, groups = {}, defaultdict(list)
    for regression in regressions:
        assert regression.cause
        causes[regression.cause.id] = regression.cause
        groups[regression.cause.id].append(regression)
    return zip(causes.values(), groups.values(), strict=True)


def _update(history: "History", finding: Finding, **fields: Any) -> None:
    if finding.model_copy(update=fields) != finding:
        history.merge(finding.model_copy(update={**fields, "revision": finding.revision + 1}))
