"""Fills in the templates. The page is one file that asks the network for nothing."""

import base64
import hashlib
from collections.abc import Sequence

from markupsafe import Markup

from nightbench.figures import Table
from nightbench.formats.messages import count, failure_lines
from nightbench.formats.units import format_cell, format_quantity, label_number
from nightbench.history.records import Run
from nightbench.render.charts.svg import svg_address
from nightbench.render.report import phrases
from nightbench.render.report.links import Links
from nightbench.render.report.overview import Overview
from nightbench.render.report.series_rows import BADGES, SeriesRow
from nightbench.render.report.templating import new_environment, read_file
from nightbench.render.report.workloads import Workload

_BESIDE_A_CHART = 70
"""The characters of a table's row that fit there."""
_FINDINGS_SHOWN = 3
"""Shared among their kinds, so that a regression and a failure both fit a phone's first screen."""


def render_page(
    overview: Overview,
    series: list[SeriesRow],
    workloads: list[Workload],
    marks: list[tuple[Run, str]],
    every_run: list[Run],
    links: Links,
) -> str:
    """``every_run`` is in the order that the runs have in a series."""
    templates = new_environment()
    templates.filters |= {
        "cell": format_cell,
        "counted": count,
        "day": phrases.day,
        "finding_anchor": phrases.finding_anchor,
        "failure_lines": failure_lines,
        "image": svg_address,
        "is_wide": _is_wide,
        "labelled": lambda item: label_number(*item),
        "moment": phrases.moment,
        "numeric_columns": _numeric_columns,
        "quantity": format_quantity,
        "revision": phrases.revision,
    }
    kinds = {card.kind for card in overview.cards}
    templates.globals["links"] = links
    statuses = [*(row.status for row in series), *(each for row in series for each in row.also)]
    script = read_file("page.js")
    plotted = {number for row in series for number in row.plot.runs}
    return templates.get_template("page.html").render(
        overview=overview,
        series=series,
        workloads=workloads,
        marks=marks,
        statuses={each: BADGES.get(each, each) for each in statuses},
        run_names={number: _run_name(every_run[number], links) for number in plotted},
        findings_shown=max(1, _FINDINGS_SHOWN // max(1, len(kinds))),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _run_name(run: Run, links: Links) -> list[str | None]:
    return [phrases.moment(run.time), phrases.revision(run), links.commits(None, run.commit)]


def _is_wide(table: Table) -> bool:
    rows: list[Sequence[object]] = [table.columns, *table.rows]
    return any(sum(len(format_cell(cell)) + 3 for cell in row) > _BESIDE_A_CHART for row in rows)


def _numeric_columns(table: Table) -> set[int]:
    cells = [(number, cell) for row in table.rows for number, cell in enumerate(row)]
    return {number for number, cell in cells if type(cell) in (int, float)}
