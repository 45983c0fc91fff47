"""Formats the dates, revisions and anchors that the page, its summary and the alerts share."""

from datetime import UTC, datetime

from nightbench.formats.hashing import hash_value
from nightbench.history.records import Run
from nightbench.model import Cause, Series
from nightbench.render.changes import short_commit


def day(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time.day} {time:%b %Y}"


def moment(time: datetime) -> str:
    return f"{day(time)}, {time.astimezone(UTC):%H:%M} UTC"


def revision(run: Run) -> str:
    """Return ``main at 1a2b3c4``, or as much of that as is known."""
    return " at ".join(filter(None, [run.branch, short_commit(run.commit or "")]))


def series_anchor(series: Series) -> str:
    return f"series-{series.id}"


def cause_anchor(cause: Cause) -> str:
    return f"finding-{cause.id}"


def asset_anchor(name: str) -> str:
    return f"asset-{hash_value(name)}"
