"""Writes what an investigation has learnt to the history. Doing so twice changes nothing."""

from datetime import UTC, datetime
from typing import Any

from nightbench.formats.hashing import hash_value
from nightbench.history.findings import Cause, Effect, Finding, Reference
from nightbench.history.records import Run
from nightbench.history.store.history import History


def new_finding(cause: Cause, testbed: str, identity: object, **fields: Any) -> Finding:
    """Findings of one ``identity`` are one finding, whichever series and night led to it."""
    return Finding(
        id=hash_value([cause, testbed, identity]),
        time=datetime.now(UTC),
        testbed=testbed,
        cause=cause,
        effects=[],
        **fields,
    )


class Recorder:
    def __init__(self, history: History) -> None:
        self.history = history

    def add(self, finding: Finding, effect: Effect) -> Finding:
        """Store the effect under this finding, or under the one that has its id."""
        with self.history.transaction():
            stored: Finding = self.history.find("finding", finding.id) or finding
            others = [each for each in stored.effects if each.series_id != effect.series_id]
            effects = sorted([*others, effect], key=lambda each: -abs(each.change))
            unfinished = stored.unfinished or finding.unfinished
            return self._save(stored, effects=effects, unfinished=unfinished)

    def change(self, finding_id: str, **fields: Any) -> None:
        with self.history.transaction():
            if stored := self.history.find("finding", finding_id):
                self._save(stored, **fields)

    def end(self, finding_id: str, series_id: str) -> None:
        def ended(effect: Effect) -> Effect:
            if effect.series_id != series_id or effect.ended:
                return effect
            return effect.model_copy(update={"ended": datetime.now(UTC)})

        with self.history.transaction():
            if stored := self.history.find("finding", finding_id):
                self._save(stored, effects=list(map(ended, stored.effects)))

    def move_reference(self, series_id: str, run: Run, reason: str) -> None:
        with self.history.transaction():
            stored: Reference | None = self.history.find("reference", series_id)
            if stored is None or stored.run_id != run.id:
                self.history.merge(
                    Reference(
                        id=series_id,
                        revision=stored.revision + 1 if stored else 0,
                        time=datetime.now(UTC),
                        run_id=run.id,
                        reason=reason,
                    )
                )

    def _save(self, stored: Finding, **fields: Any) -> Finding:
        if stored.model_copy(update=fields) == stored:
            return stored
        changed = stored.model_copy(update={**fields, "revision": stored.revision + 1})
        self.history.merge(changed)
        return changed
