"""The small phrases that the page, its summary and the alerts share."""

from datetime import UTC, datetime

from nightbench.formats.hashing import hash_value
from nightbench.history.findings import Finding
from nightbench.history.records import Run
from nightbench.history.review.run_differences import short_commit
from nightbench.model import Series


def day(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time.day} {time:%b %Y}"


def moment(time: datetime) -> str:
    return f"{day(time)}, {time.astimezone(UTC):%H:%M} UTC"


def revision(run: Run) -> str:
    """``main at 1a2b3c4``, or as much of that as is known."""
    return " at ".join(filter(None, [run.branch, short_commit(run.commit or "")]))


def series_anchor(series: Series) -> str:
    return f"series-{series.id}"


def finding_anchor(finding: Finding) -> str:
    return f"finding-{finding.id}"


def asset_anchor(name: str) -> str:
    return f"asset-{hash_value(name)}"
