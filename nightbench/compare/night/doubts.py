"""The series whose latest commit was neither cleared nor blamed, so that a check can say so."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from nightbench.compare.night.notebook import FILE, Notebook
from nightbench.errors import NightbenchError
from nightbench.formats.messages import first_few
from nightbench.history.review.assessment import Assessment, Review

_MOST_NAMED = 3


def with_doubts(review: Review, home: Path) -> Review:
    doubts = _describe_doubts(review, home)
    return replace(review, warnings=[*doubts, *review.warnings], is_in_doubt=bool(doubts))


def _describe_doubts(review: Review, home: Path) -> list[str]:
    if not (home / FILE).exists():
        return []
    try:
        with Notebook(home) as notebook:
            doubts = notebook.doubts()
    except NightbenchError as error:  # The report must still be written.
        return [f"What the investigations left open is not known: {error}"]
    labels = defaultdict(list)
    for each in review.assessments:
        doubt = doubts.get(each.series.id)
        if doubt and _still_holds(doubt[0], each, review):
            labels[doubt].append(each.series.label)
    return [
        f"A slowdown of {first_few(names, _MOST_NAMED)} up to {commit:.10} is not ruled out: "
        f"{reason.rstrip('.')}. `nightbench investigate` takes it up again."
        for (commit, reason), names in labels.items()
    ]


def _still_holds(commit: str, subject: Assessment, review: Review) -> bool:
    counted = subject.points.run_ids[subject.points.in_baseline]
    if subject.retired or subject.muted or subject.regressions or not len(counted):
        return False
    latest = review.runs[counted[-1]]
    accepted = (each.until for each in subject.accepted if each.until and not each.ahead)
    return latest.commit == commit and all(latest.time > until for until in accepted)
