"""Whether a night has anything to investigate, and what it came to. Quick to import."""

from pathlib import Path

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.compare.night.agenda import Agenda, Night, Scope
from nightbench.compare.night.notebook import Notebook
from nightbench.history.findings import Finding
from nightbench.history.review.assessment import assess
from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.runtime.machine import this_machine
from nightbench.settings.loading import Settings


def scope_of(
    settings: Settings,
    testbed: str,
    *,
    run_id: str | None = None,
    series_ids: frozenset[str] | None = None,
) -> Scope:
    return Scope(
        declared_benchmarks(settings),
        testbed,
        libraries=settings.investigate.libraries,
        follows_ref=settings.schedule.ref is not None,
        run_id=run_id,
        series_ids=series_ids,
        by_hand=run_id is None,
    )


def look_ahead(settings: Settings, home: Path, scope: Scope) -> tuple[bool, list[Finding]]:
    """Whether there is work, and the findings that are open."""
    with History(home) as history, Notebook(home) as notebook:
        review = assess(history, rules_of(settings))
        return not Agenda(history, review, notebook, scope).is_empty, review.findings


def open_findings(
    settings: Settings, home: Path, series_ids: frozenset[str] | None = None
) -> list[Finding]:
    with History(home) as history:
        findings = assess(history, rules_of(settings)).findings
    return [
        finding
        for finding in findings
        if series_ids is None or any(each.series_id in series_ids for each in finding.effects)
    ]


def this_testbed(settings: Settings) -> str:
    return settings.history.testbed or this_machine().fingerprint


def investigate_tonight(settings: Settings, home: Path, scope: Scope) -> Night:
    """For a child process, which alone pays for the import."""
    from nightbench.compare.night.investigating import investigate

    return investigate(settings, home, scope)
