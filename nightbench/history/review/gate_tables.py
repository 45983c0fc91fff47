"""The tables of the gate's summary."""

from nightbench.figures import Table
from nightbench.formats.units import format_quantity
from nightbench.history.review.gate_findings import Finding
from nightbench.history.review.run_differences import RunVersions, short_commit
from nightbench.history.review.wording import describe_change, describe_commits, describe_versions
from nightbench.history.store.history import History

_SHOWN_SERIES = 500
_STEADIER = "nightbench gate, more repeats, or a higher threshold"


def gate_tables(
    history: History, run_id: str, findings: list[Finding], failures: dict[str, str]
) -> list[Table]:
    """Those that have rows."""
    tables = [
        _regressions(history, run_id, findings),
        Table(
            title="Failures", columns=["benchmark", "message"], rows=[*map(list, failures.items())]
        ),
        _accepted(findings),
        _too_noisy(findings),
        _measurements(findings),
    ]
    return [table for table in tables if table.rows]


def _regressions(history: History, run_id: str, findings: list[Finding]) -> Table:
    run, versions, records = history.run(run_id), RunVersions(history), []
    for finding in findings:
        if finding.result != "regression":
            continue
        record = {"benchmark": finding.series.label, "change": finding.change}
        if run and (before := finding.last_good):
            record["commits"] = describe_commits(before, run)
            record["versions"] = describe_versions(versions.changed(finding.series, before, run))
        records.append(record)
    return Table.from_records("Regressions", records)


def _accepted(findings: list[Finding]) -> Table:
    records = [
        {
            "benchmark": each.series.label,
            "commit": short_commit(each.acceptance.commit),
            "reason": each.acceptance.reason,
        }
        for each in findings
        if each.acceptance and each.result == "accepted"
    ]
    return Table.from_records("Accepted", records[:_SHOWN_SERIES])


def _too_noisy(findings: list[Finding]) -> Table:
    records = [
        {
            "benchmark": each.series.label,
            "passes up to": describe_change(each.series, level.allowed, level.limit),
            "try": _STEADIER,
        }
        for each in findings
        if (level := each.baseline) and each.result == "inconclusive"
    ]
    return Table.from_records("Too noisy to gate closely", records[:_SHOWN_SERIES])


def _measurements(findings: list[Finding]) -> Table:
    records = []
    for finding in sorted(findings, key=lambda each: each.result == "ok")[:_SHOWN_SERIES]:
        unit, baseline = finding.series.unit, finding.baseline
        first, *repeats = (format_quantity(value, unit) for value in finding.values)
        limits = [baseline.other_limit, baseline.limit] if baseline else []
        records.append(
            {
                "benchmark": finding.series.label,
                "baseline": format_quantity(baseline.allowed, unit) if baseline else None,
                "limit": " to ".join(format_quantity(at, unit) for at in limits if at is not None),
                "measured": first,
                "repeat": ", ".join(repeats),
                "result": finding.result,
            }
        )
    return Table.from_records("Measurements", records)
