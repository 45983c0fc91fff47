"""Whether a slow commit was accepted before it was merged."""

from collections.abc import Sequence

from nightbench.compare.night.question import Question, value_in
from nightbench.compare.night.routes import CommitRoute
from nightbench.history.review.assessment import Assessment
from nightbench.history.trailers import TRAILER_LOG, acceptances_in, covers


def reason_for_accepting(
    route: CommitRoute,
    question: Question,
    subject: Assessment,
    commit: str,
    culprits: Sequence[str],
) -> str | None:
    """``culprits`` are all the slow commits of the question, with ``commit`` among them."""
    series = subject.series
    span = f"{question.good.commit}..{question.bad.commit}"
    for trailer in acceptances_in(route.laboratory.repository.git(*TRAILER_LOG, span)):
        is_for_series = covers(trailer, series)
        if is_for_series and _speaks_for(route, span, trailer.commit, commit, culprits):
            return trailer.reason
    # `history accept` on a branch's run names a level, and squashing leaves nothing else of it.
    for decision in subject.accepted:
        is_by_hand = decision.ahead and not decision.commit
        if is_by_hand and decision.value is not None and decision.time > question.good.time:
            margin = abs(decision.value) * subject.threshold * (1 if series.lower_is_better else -1)
            if not series.is_worse(value_in(subject, question.bad), than=decision.value + margin):
                return decision.reason
    return None


def _speaks_for(
    route: CommitRoute, span: str, holder: str, commit: str, culprits: Sequence[str]
) -> bool:
    """A trailer speaks for its merged branch or, without one, for the nearest slow commit."""
    git = route.laboratory.repository.git
    mainline = git("rev-list", "--first-parent", "--reverse", span, "--").split()
    landed = next(each for each in mainline if route.contains(each, holder))
    if len(git("rev-parse", f"{landed}^@").split()) > 1:
        return route.contains(landed, commit) and not route.contains(f"{landed}^", commit)
    between = [each for each in culprits if each != commit and route.contains(each, commit)]
    return route.contains(holder, commit) and not any(
        route.contains(holder, each) for each in between
    )
