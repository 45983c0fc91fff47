"""The one word by which the report shows, sorts and filters a series."""

from nightbench.history.review.assessment import Assessment

STATUS_ORDER = ("regression", "failed", "inconclusive", "watch", "ok", "new", "muted", "retired")
"""In the order in which they are listed."""
_OF_STATUS = {"no baseline yet": "new"}


def shown_status(assessment: Assessment, of_gate: str | None = None) -> str:
    """``of_gate`` is the status that the last run gave it, if that was a CI gate."""
    status = assessment.status
    if of_gate and (of_gate == "regression" or status in ("ok", "no baseline yet")):
        return of_gate
    if assessment.retired and status != "regression":
        return "retired"
    if status == "ok" and _latest_is_worse(assessment):
        return "watch"
    return _OF_STATUS.get(status, status)


def _latest_is_worse(assessment: Assessment) -> bool:
    """Beyond both the noise and the threshold, which for one night is not yet a regression."""
    if assessment.level is None or assessment.points.excluded[-1]:
        return False
    return assessment.level.is_beyond(assessment.latest)
