"""Findings and a night's work as tables, sentences and JSON."""

from collections.abc import Sequence

from nightbench.compare.night.agenda import Night
from nightbench.figures import Table
from nightbench.formats.messages import count
from nightbench.history.findings import Finding


def night_summary(night: Night, findings: Sequence[Finding]) -> str:
    work = f"{count(night.steps, 'step')} taken" if night.steps else "Nothing new to measure"
    summary = f"{work}; {count(len(findings), 'open finding')}."
    if not night.is_finished:
        summary += " The time ran out, and the next investigation goes on from there."
    return summary


def findings_table(findings: Sequence[Finding]) -> Table:
    return Table.from_records(
        "Findings",
        (
            {"cause": finding.summary, "series": effect.label, "size": effect.size}
            for finding in findings
            for effect in finding.open_effects
        ),
    )
