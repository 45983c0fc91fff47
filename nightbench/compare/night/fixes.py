"""Ends the findings whose slowdown is gone."""

import logging
import math

from nightbench.compare.night.inquiry import Inquiry
from nightbench.compare.night.laboratory import State
from nightbench.compare.night.search import is_sized
from nightbench.history.findings import Effect, Finding
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment

_MOSTLY = 0.6
_log = logging.getLogger(__name__)

Open = list[tuple[Finding, Effect]]


def end_fixed(inquiry: Inquiry, subject: Assessment, unfixed: Open) -> None:
    """The inquiry spans from before the oldest of the ``unfixed`` effects to the latest run."""
    question, series_id = inquiry.question, subject.series.id
    has_library = any(finding.library for finding, _ in unfixed)
    before = inquiry.old_state() if has_library else State(str(question.good.commit))
    after = State(str(question.bad.commit))
    left = high = 0.0
    is_faster = False
    if before != after:
        trial = inquiry.trial([subject], of_packages=bool(before.pins))
        compared = inquiry.laboratory.compare(trial, before, after, is_sized, "")
        if not compared.differences:
            return
        (difference,) = compared.differences
        left, high = difference.slowdown.estimate, difference.slowdown.high
        is_faster = difference.verdict == "faster"
    if has_library and any(each.name not in inquiry.restorable for each in question.changes):
        # The old packages were not measured, so only their return shows a library to be fixed.
        changed = {each.name for each in question.changes} - inquiry.restorable.keys()
        unfixed = [(f, e) for f, e in unfixed if not (f.library and f.library.name in changed)]
    accepted = sum(_size(effect) for _, effect in unfixed if effect.accepted)
    unaccepted = [(finding, effect) for finding, effect in unfixed if not effect.accepted]
    whole = sum(_size(effect) for _, effect in unaccepted)
    if left - accepted < min(math.log1p(subject.threshold), whole / 2) and high - accepted < whole:
        fixed = unaccepted
        if not accepted:
            reference = question.bad if is_faster else question.good
            inquiry.recorder.move_reference(series_id, reference, "a slowdown was fixed")
    else:
        fixed = _partly_fixed(inquiry, unaccepted, gain=whole + accepted - left)
    for finding, effect in fixed:
        _log.info("%s is no longer slower. %s", effect.label, finding.summary)
        inquiry.recorder.end(finding.id, series_id)


def _partly_fixed(inquiry: Inquiry, effects: Open, gain: float) -> Open:
    """Those that the gain pays for, first those whose function has been edited again.

    The series is still slower, so one always stays.
    """

    def rank(pair: tuple[Finding, Effect]) -> tuple[bool, float]:
        return not _was_revisited(inquiry, pair[0], inquiry.question.bad), abs(
            _size(pair[1]) - gain
        )

    fixed: Open = []
    for finding, effect in sorted(effects, key=rank):
        if gain >= _MOSTLY * _size(effect) and len(fixed) + 1 < len(effects):
            fixed.append((finding, effect))
            gain -= _size(effect)
    return fixed


def _was_revisited(inquiry: Inquiry, finding: Finding, latest: Run) -> bool:
    """Whether the lines that the commit added are no longer all there."""
    if finding.commit is None:
        return False
    git = inquiry.laboratory.repository.git

    def lines(mark: str, first: str, second: str) -> set[str]:
        patch = git("diff", "--no-ext-diff", "--no-color", "-U0", first, second, "--").splitlines()
        return {line[1:].strip() for line in patch if line[:1] == mark != line[1:2]} - {""}

    slow = finding.commit.id
    return bool(lines("+", f"{slow}^", slow) & lines("-", slow, str(latest.commit)))


def _size(effect: Effect) -> float:
    return abs(math.log1p(max(effect.change, -0.999999)))
