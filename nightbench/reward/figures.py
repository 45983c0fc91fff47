"""The tables and charts that the commands and the assets both show."""

from collections.abc import Mapping, Sequence
from typing import Any

from nightbench.figures import Chart, Table, Trace
from nightbench.formats.messages import count
from nightbench.reward.bench import CACHES, WAYS, Timings
from nightbench.reward.comparison import Row
from nightbench.reward.explanation import Difference, printable

MAX_SHOWN_DATABASES = 40
_MAX_SHOWN_ROWS = 30
_RATES = {"soft_f1": "soft F1", "majority_vote": "majority vote"}


def summary_tables(summary: Mapping[str, Any]) -> list[Table]:
    statuses = [
        [status, times, 100 * times / summary["rollouts"]]
        for status, times in summary["by_status"].items()
        if times
    ]
    tables = [
        Table(title="By status", columns=["status", "rollouts", "%"], rows=statuses),
        _group_table("database", summary["by_database"]),
        *(_group_table(*column) for column in summary.get("by_column", {}).items()),
        Table.from_records("Commonest errors", summary["commonest_errors"]),
    ]
    return [table for table in tables if table.rows]


def rates(totals: Mapping[str, Any]) -> dict[str, float | None]:
    """The rates in the totals other than accuracy, by the name that they are shown under."""
    return {
        _RATES.get(key, key): value
        for key, value in totals.items()
        if key in _RATES or key.startswith("pass@")
    }


def _group_table(column: str, groups: Mapping[str, Mapping[str, Any]]) -> Table:
    shares = {
        name: {"accuracy": totals["accuracy"], **rates(totals)} for name, totals in groups.items()
    }
    names = list(dict.fromkeys(name for values in shares.values() for name in values))
    rows: list[list[Any]] = [
        [group, totals["rollouts"], totals["matches"], totals["gold_errors"]]
        + [None if share is None else 100 * share for share in map(shares[group].get, names)]
        for group, totals in groups.items()
    ]
    title = f"By {column}"
    if len(rows) > MAX_SHOWN_DATABASES:
        title += f": the {MAX_SHOWN_DATABASES} largest of {len(rows):,}"
        rows = sorted(rows, key=lambda row: -row[1])[:MAX_SHOWN_DATABASES]
    columns = [column, "rollouts", "matches", "gold errors", *(f"{name} %" for name in names)]
    return Table(title=title, columns=columns, rows=rows)


def difference_tables(difference: Difference) -> list[Table]:
    """The rows of the database, and those that only the gold or only the prediction returns."""
    gold, prediction = difference.gold, difference.prediction
    results = [
        ("Only the gold returns", gold.columns, difference.only_in_gold),
        ("Only the prediction returns", prediction.columns, difference.only_in_prediction),
    ]
    if not any(rows for _, _, rows in results):
        results = [
            ("The gold's order", gold.columns, gold),
            ("The prediction's order", prediction.columns, prediction),
        ]
    data = [
        (f"{name} in {difference.database.name}", rows.columns, rows)
        for name, rows in difference.tables.items()
    ]
    return [_rows_table(*entry) for entry in [*data, *results] if entry[2]]


def _rows_table(title: str, columns: Sequence[str], rows: list[Row]) -> Table:
    if len(rows) > _MAX_SHOWN_ROWS:
        title += f": the first {_MAX_SHOWN_ROWS} of {len(rows):,} rows"
    # As text, since a table rounds its numbers and the last digit may be the difference.
    cells: list[list[Any]] = [
        ["NULL" if value is None else str(value) for value in row]
        for row in printable(rows[:_MAX_SHOWN_ROWS])
    ]
    return Table(title=title, columns=list(columns), rows=cells)


def status_chart(summary: Mapping[str, Any]) -> Chart:
    counts = {status: times for status, times in summary["by_status"].items() if times}
    bars = Trace(label="rollouts", x=list(counts), y=list(counts.values()), style="bars")
    return Chart(title="Rollouts by status", x_label="status", y_label="rollouts", traces=[bars])


def timings_table(timings: Timings) -> Table:
    return Table(
        title=f"Scoring {count(timings.rollouts, 'rollout')}; parallel workers: {timings.workers}",
        columns=["cache", "sequential s", "parallel s", "speedup"],
        rows=[[cache.replace("_", " "), *row.values()] for cache, row in timings.results().items()],
    )


def timings_chart(timings: Timings) -> Chart:
    groups = [cache.replace("_", " ") for cache in CACHES]
    return Chart(
        title=f"Scoring {count(timings.rollouts, 'rollout')}",
        x_label="each from a cold cache",
        y_label="seconds",
        traces=[
            Trace(
                label=way,
                x=groups,
                y=[timings.by_variant[cache, way].median_s for cache in CACHES],
                style="bars",
            )
            for way in WAYS
        ],
    )


def profile_table(stages: Mapping[str, float], rollouts: int) -> Table:
    total_s = sum(stages.values())
    return Table(
        title=f"Profile of the first {count(rollouts, 'rollout')}",
        columns=["stage", "mean ms", "share %"],
        rows=[[stage, 1000 * mean_s, 100 * mean_s / total_s] for stage, mean_s in stages.items()],
    )


def function_table(name: str, seconds: float, differences: int, timings: Timings) -> Table:
    scorer_s = timings.by_variant["with_cache", "parallel"].median_s
    return Table(
        title="Your function",
        columns=["function", "seconds", "times the scorer's", "other verdicts"],
        rows=[[name, seconds, seconds / scorer_s, differences]],
    )
