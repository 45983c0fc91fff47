"""Each workload as it last stood: every asset's latest results, and what went wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

from nightbench.history.records import IMPORTED_WORKLOAD, SKIPPED_ERROR, Entry, Run
from nightbench.history.store.history import History
from nightbench.render.changes import asset_anchor
from nightbench.runs import NIGHTLY_JOB
from nightbench.workloads.registry import known_workloads


@dataclass(frozen=True)
class Problem:
    subject: str
    """The asset, or the one benchmark of it that failed."""
    message: str


@dataclass(frozen=True)
class Asset:
    latest: Entry
    results: Entry | None
    """The latest entry that has an outcome. It is older than ``latest`` if that is an error."""
    problems: list[Problem]

    @property
    def name(self) -> str:
        return self.latest.label

    @property
    def skipped(self) -> bool:
        """Another asset's failure kept it from running."""
        return (self.latest.error or "").startswith(SKIPPED_ERROR)

    @property
    def anchor(self) -> str:
        return asset_anchor(self.latest.name)


@dataclass(frozen=True)
class Workload:
    name: str
    purpose: str
    assets: list[Asset]


def problems_of(entry: Entry) -> list[Problem]:
    outcome = entry.outcome
    found = [
        *([(entry.label, entry.error)] if entry.error is not None else []),
        *((failure.benchmark, failure.message) for failure in outcome.failures),
        *(
            (entry.label, f"The check {check.name} failed. {check.detail}")
            for check in entry.failed_checks
        ),
    ]
    return [Problem(subject, message) for subject, message in found]


def _interest(asset: Asset) -> tuple[bool, bool]:
    outcome = (asset.results or asset.latest).outcome
    return bool(asset.problems), bool(outcome.measurements or outcome.charts)


def _latest_entries(
    history: History, runs: Sequence[Run]
) -> tuple[dict[str, Entry], dict[str, Entry], set[str]]:
    """Return each asset's latest entry, its latest with an outcome, and those that still run."""
    latest: dict[str, str] = {}
    results: dict[str, str] = {}
    current: set[str] = set()
    for run in runs:
        heads = history.entry_heads(run.id)
        if heads and run.job == NIGHTLY_JOB and run.status != "unfinished":
            # The nightly job tries everything, so what it left out was removed or skipped.
            current.clear()
        current.difference_update(run.undeclared)
        for entry_id, name, has_error in heads:
            current.add(name)
            latest[name] = entry_id
            if not has_error:
                results[name] = entry_id
    entries = {key: history.find("entry", key) for key in {*latest.values(), *results.values()}}
    return (
        {name: entries[entry_id] for name, entry_id in latest.items()},
        {name: entries[entry_id] for name, entry_id in results.items()},
        current,
    )


def read_workloads(history: History, runs: Sequence[Run]) -> list[Workload]:
    """``runs`` are the ones to look through, oldest first."""
    latest, results, current = _latest_entries(history, runs)
    assets = [
        Asset(entry, results.get(name), problems_of(entry) if name in current else [])
        for name, entry in latest.items()
        if name in current or (entry.workload != "custom" and name in results)
    ]
    # What was measured comes before what was only read in.
    assets.sort(key=_interest, reverse=True)
    # The history may hold results of a workload that only another machine has.
    purposes = {name: workload.purpose for name, workload in known_workloads().items()}
    elsewhere = sorted({asset.latest.workload for asset in assets} - {*purposes, IMPORTED_WORKLOAD})
    workloads = [
        Workload(name, purpose, [asset for asset in assets if asset.latest.workload == name])
        for name, purpose in (purposes | dict.fromkeys(elsewhere, "")).items()
    ]
    return [workload for workload in workloads if workload.assets]
