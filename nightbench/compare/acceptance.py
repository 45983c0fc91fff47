"""Marks the results that a trailer, a label, ``history accept`` or ``history mute`` accepts."""

import json
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME
from nightbench.history.store.history import History
from nightbench.history.trailers import covers, stated_size
from nightbench.model import (
    Acceptance,
    Commit,
    Comparison,
    Interval,
    Result,
    label,
)

ACCEPT_LABEL = "nightbench-accept"

SizeAt = Callable[[str, list[Result]], Comparison]
"""Compares a commit with the base, for the benchmarks of these results."""


def accepted_by_label() -> list[Acceptance]:
    """Return an acceptance of everything, if the pull request has the label for that."""
    labels = os.environ.get("CI_MERGE_REQUEST_LABELS", "").split(",")
    with suppress(KeyError, TypeError, OSError, ValueError):  # It is no pull request on GitHub.
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        labels += [found["name"] for found in event["pull_request"]["labels"]]
    return [Acceptance("*", f"the label {ACCEPT_LABEL}", "")] if ACCEPT_LABEL in labels else []


def accepted_in_history(home: Path, commits: list[str]) -> list[Acceptance]:
    """Return what ``history accept`` accepted in runs of these commits."""
    if not (home / "history.sqlite").exists():
        return []
    with History(home) as history:
        series = {stored.series.id: stored.series for stored in history.stored_series()}
        runs = {run.id: run.commit for run in history.runs() if run.commit in commits}
        decisions = [found for found in history.decisions() if found.kind == "accept"]
    return [
        Acceptance(label(f"{known.name}:{known.metric}", known.parameters), found.reason, commit)
        for found in reversed(decisions)
        if not found.undone
        if (known := series.get(found.series_id or "")) and (commit := runs.get(found.run_id or ""))
    ]


def accept(
    results: list[Result], acceptances: list[Acceptance], head: Commit, size_at: SizeAt
) -> list[Result]:
    """Apply to each result the first acceptance that names it, up to the size that it accepted."""
    covered: dict[int, Acceptance] = {}
    for index, result in enumerate(results):
        if _needs_accepting(result) and result.verdict != "failed":
            series = as_listed(result).series
            if found := next((found for found in acceptances if covers(found, series)), None):
                covered[index] = found
    earlier: dict[str, list[Result]] = {}
    for index, acceptance in covered.items():
        is_head = acceptance.commit == head.id and not head.uncommitted
        if results[index].change and acceptance.commit and not (is_head or stated_size(acceptance)):
            earlier.setdefault(acceptance.commit, []).append(results[index])
    sizes = {
        (commit, found.label, found.series.metric): found.slowdown
        for commit, waiting in earlier.items()
        for found in size_at(commit, waiting).results
        if found.change
    }
    accepted = list(results)
    for index, acceptance in covered.items():
        result, size = results[index], None
        if stated := acceptance.commit and stated_size(acceptance):
            size = Interval(*[math.log(stated)] * 3)
        elif result in earlier.get(acceptance.commit, []):
            key = (acceptance.commit, result.label, result.series.metric)
            size = sizes.get(key, Interval(0.0, 0.0, 0.0))
        accepted[index] = _accept_up_to(result, acceptance, size)
    return accepted


def _accept_up_to(result: Result, acceptance: Acceptance, size: Interval | None) -> Result:
    if size and result.change:
        limit = math.log1p(result.threshold)
        noise = min(limit, math.hypot(size.margin, result.slowdown.margin))
        if result.slowdown.estimate > max(0.0, size.estimate) + limit + noise:
            note = (
                f"Commit {acceptance.commit[:10]} accepts {math.expm1(size.estimate):+.0%}, and "
                "this is more. Accept it again in a later commit."
            )
            return result.model_copy(update={"notes": [*result.notes, note]})
    return result.model_copy(update={"accepted": acceptance})


def _needs_accepting(result: Result) -> bool:
    return result.verdict in ("slower", "inconclusive", "removed", "failed") and not result.accepted


def as_listed(result: Result) -> Result:
    """Return the result under the metric by which users know it: a first call is wall time too."""
    if result.series.metric not in (FIRST_CALL_TIME, MEAN_TIME):
        return result
    series = result.series.model_copy(update={"metric": "wall_time"})
    return result.model_copy(update={"series": series})


def mute(results: Sequence[Result], home: Path) -> list[Result]:
    """Mark as accepted the results of the series that ``history mute`` has silenced."""
    if not (home / "history.sqlite").exists():
        return list(results)
    with History(home) as history:
        series = {stored.series.id: stored.series for stored in history.stored_series()}
        mutes = [
            (series[decision.series_id], decision.reason)
            for decision in history.decisions()
            if decision.series_id in series and decision.mutes_now
        ]

    def muted(result: Result) -> Result:
        own = as_listed(result).series
        for known, reason in mutes if _needs_accepting(result) else ():
            # A benchmark that gave no value has no metric, and answers for all of its series.
            is_same = (known.name, known.metric) == (own.name, own.metric) or (
                not own.metric and f"{known.name}.".startswith(f"{own.name}.")
            )
            if is_same and known.parameters == own.parameters:
                accepted = Acceptance(known.name, f"muted: {reason}", "")
                return result.model_copy(update={"accepted": accepted})
        return result

    return list(map(muted, results))
