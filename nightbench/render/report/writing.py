"""Reads the history and writes the report: what the command and the asset both call."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from nightbench.compare.night.doubts import with_doubts
from nightbench.errors import InputError
from nightbench.formats.atomic import write_text
from nightbench.history.records import BACKFILL_JOB, IMPORT_JOB
from nightbench.history.review.assessment import assess
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.report.gate_cards import view_gate
from nightbench.render.report.links import Links
from nightbench.render.report.naming import Names
from nightbench.render.report.overview import Overview, build_overview, run_marks
from nightbench.render.report.page import render_page
from nightbench.render.report.series_rows import build_rows, runs_in_series_order
from nightbench.render.report.summary import render_summary
from nightbench.render.report.workloads import read_workloads
from nightbench.runs import GATE_JOB, NIGHTLY_JOB
from nightbench.settings.tables import ReportSettings

_RUNS_IN_STRIP = 60


@dataclass(frozen=True)
class Report:
    overview: Overview
    series: int
    html: str
    markdown: str


def report_page(home: Path) -> Path:
    return home / "report" / "index.html"


def write_report(home: Path, rules: Rules, settings: ReportSettings) -> Report:
    """Write ``report/index.html`` and ``report/summary.md`` under the home folder."""
    page = report_page(home)
    # Without the lock, the slower of two runs could replace a newer report with an older one.
    with History(home) as history, FileLock(home / ".report.lock"):
        report = build_report(history, rules, settings)
        write_text(page, report.html)
        write_text(page.with_name("summary.md"), report.markdown)
    return report


def refresh_report(home: Path, rules: Rules, settings: ReportSettings) -> None:
    """Bring the page up to date, if there is one."""
    if report_page(home).exists():
        write_report(home, rules, settings)


def copy_report(report: Report, target: Path) -> Path:
    """Write the page or its summary elsewhere, as the name's ending asks, and return the file."""
    suffix = target.suffix.lower()
    if target.is_dir() or not suffix:
        target, suffix = target / "index.html", ".html"
    if suffix not in (".html", ".htm", ".md"):
        raise InputError(
            f"the report cannot be written as {suffix}",
            path=target,
            remedy="Name a .html file, a .md file or a folder.",
        )
    write_text(target, report.markdown if suffix == ".md" else report.html)
    return target.absolute()


def build_report(history: History, rules: Rules, settings: ReportSettings) -> Report:
    review = with_doubts(assess(history, rules), history.path.parent)
    names = Names(each.series for each in review.assessments)
    excluded = {each.run_id for each in review.decisions if each.series_id is None}
    # A backfilled run's time only puts it in the order of its commit.
    dated = [run for run in review.runs.values() if run.job != BACKFILL_JOB]
    own_runs = [run for run in dated if run.job != IMPORT_JOB and run.id not in excluded]
    # A run that only wrote the report, or only exported, measured nothing.
    recent = [
        run
        for run in own_runs[-max(settings.runs_shown, _RUNS_IN_STRIP) :]
        if run.job in (NIGHTLY_JOB, GATE_JOB) or history.has_entries(run.id)
    ]
    kept = [run for run in dated if run.id not in excluded]
    last = next(reversed(recent or kept or list(review.runs.values())), None)
    gate = view_gate(history, review, last, rules, names) if last and last.job == GATE_JOB else None
    workloads = read_workloads(history, recent)
    overview = build_overview(review, workloads, last, gate, names)
    rows = build_rows(history, review, names, gate, settings.runs_shown)
    html = render_page(
        overview,
        rows,
        workloads,
        run_marks(recent[-_RUNS_IN_STRIP:], review, gate),
        runs_in_series_order(review),
        Links.find(history.path.parent, settings),
    )
    return Report(overview, len(rows), html, render_summary(overview))
