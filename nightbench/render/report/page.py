"""Reads the history and writes the report: one page that asks the network for nothing."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from markupsafe import Markup

from nightbench.errors import InputError
from nightbench.figures import Table
from nightbench.formats.atomic import write_text
from nightbench.formats.messages import count, failure_lines
from nightbench.formats.units import format_cell, format_quantity, label_number
from nightbench.history.records import BACKFILL_JOB, IMPORT_JOB, Run
from nightbench.history.review.assessment import Review, assess
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render import changes
from nightbench.render.changes import Names
from nightbench.render.charts.images import svg_address
from nightbench.render.markdown import to_markdown
from nightbench.render.report.gate_cards import view_gate
from nightbench.render.report.links import Links
from nightbench.render.report.overview import Overview, build_overview, run_marks, summary_document
from nightbench.render.report.packing import pack
from nightbench.render.report.series import BADGES, Range, SeriesRow, build_rows, range_choices
from nightbench.render.report.templating import new_environment, read_file
from nightbench.render.report.workloads import Workload, read_workloads
from nightbench.runs import GATE_JOB, NIGHTLY_JOB
from nightbench.settings.tables import ReportSettings

_RUNS_IN_STRIP = 60
_RUNS_WITH_RESULTS = 90
"""How far back an asset's latest results are looked for."""
_SCRIPTS = ["data.js", "axes.js", "chart.js", "views.js", "series.js", "page.js"]
_UNIT_COLUMNS = ("seconds", "bytes", "KiB", "MiB")
_BESIDE_A_CHART = 70
"""The characters of a table's row that fit there."""
_CARDS_SHOWN = 3
"""Shared among their kinds, so that a regression and a failure both fit a phone's first screen."""


@dataclass(frozen=True)
class Report:
    review: Review
    overview: Overview
    series: int
    html: str
    markdown: str


def report_page(home: Path) -> Path:
    return home / "report" / "index.html"


def write_report(
    home: Path, rules: Rules, settings: ReportSettings, run_id: str | None = None
) -> Report:
    """Write ``report/index.html`` and ``report/summary.md`` under the home folder."""
    page = report_page(home)
    # Without the lock, the slower of two runs could replace a newer report with an older one.
    with History(home) as history, FileLock(home / ".report.lock"):
        report = build_report(history, rules, settings, run_id)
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


def build_report(
    history: History, rules: Rules, settings: ReportSettings, run_id: str | None = None
) -> Report:
    review = assess(history, rules, run_id)
    names = Names(found.series for found in review.assessments)
    excluded = {found.run_id for found in review.decisions if found.series_id is None}
    # A backfilled run's time only puts it in the order of its commit.
    dated = [run for run in review.runs.values() if run.job != BACKFILL_JOB]
    own_runs = [run for run in dated if run.job != IMPORT_JOB and run.id not in excluded]
    # A run that only wrote the report, or only exported, measured nothing.
    recent = [
        run
        for run in own_runs[-max(settings.runs_shown or 0, _RUNS_WITH_RESULTS) :]
        if run.job in (NIGHTLY_JOB, GATE_JOB) or history.has_entries(run.id)
    ]
    kept = [run for run in dated if run.id not in excluded]
    last = next(reversed(recent or kept or list(review.runs.values())), None)
    gate = view_gate(history, review, last, rules, names) if last and last.job == GATE_JOB else None
    workloads = read_workloads(history, recent)
    overview = build_overview(review, workloads, last, gate, names)
    rows = build_rows(history, review, names, gate, overview)
    links = Links.find(history.path.parent, settings)
    html = _render_page(
        overview,
        rows,
        workloads,
        run_marks(recent[-_RUNS_IN_STRIP:], review, gate),
        range_choices(review, settings.runs_shown) if rows else [],
        pack(review, links) if rows else {"runs": []},
        links,
    )
    return Report(review, overview, len(rows), html, to_markdown(summary_document(overview)))


def _render_page(
    overview: Overview,
    series: list[SeriesRow],
    workloads: list[Workload],
    marks: list[tuple[Run, str]],
    ranges: list[Range],
    data: dict[str, Any],
    links: Links,
) -> str:
    templates = new_environment()
    templates.filters |= {
        "cell": format_cell,
        "counted": count,
        "day": changes.day,
        "cause_anchor": changes.cause_anchor,
        "failure_lines": failure_lines,
        "image": svg_address,
        "is_wide": _is_wide,
        "labelled": lambda item: label_number(*item),
        "moment": changes.moment,
        "numeric_columns": _numeric_columns,
        "readable": _readable,
        "quantity": format_quantity,
        "revision": changes.revision,
    }
    kinds = {card.kind for card in overview.cards}
    templates.globals["links"] = links
    statuses = [*(row.status for row in series), *(word for row in series for word in row.also)]
    script = "\n".join(['"use strict";', *map(read_file, _SCRIPTS)])
    return templates.get_template("page.html").render(
        overview=overview,
        series=series,
        workloads=workloads,
        marks=marks,
        statuses={status: BADGES.get(status, status) for status in statuses},
        ranges=ranges,
        data=data,
        cards_shown=max(1, _CARDS_SHOWN // max(1, len(kinds))),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _readable(table: Table) -> Table:
    """Give a column that is headed by a unit the same prefixes as the numbers above the table."""
    columns, rows = list(table.columns), [list(row) for row in table.rows]
    for row in rows:
        for number, (unit, value) in enumerate(zip(table.columns, row, strict=False)):
            if unit in _UNIT_COLUMNS and isinstance(value, int | float):
                columns[number], row[number] = label_number(unit.lower(), value)
    return table.model_copy(update={"columns": columns, "rows": rows})


def _is_wide(table: Table) -> bool:
    rows: list[Sequence[object]] = [table.columns, *table.rows]
    return any(sum(len(format_cell(cell)) + 3 for cell in row) > _BESIDE_A_CHART for row in rows)


def _numeric_columns(table: Table) -> set[int]:
    cells = [(number, cell) for row in table.rows for number, cell in enumerate(row)]
    return {number for number, cell in cells if type(cell) in (int, float)}
