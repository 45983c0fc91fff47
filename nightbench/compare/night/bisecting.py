"""``compare --bisect``: the commits that made a benchmark slower, and the functions in them."""

from dataclasses import dataclass, replace

from nightbench.compare.night.laboratory import Laboratory, State, Trial
from nightbench.compare.night.routes import CommitRoute
from nightbench.compare.night.search import Search, Step
from nightbench.comparison.comparing import Comparison
from nightbench.comparison.contests import Difference
from nightbench.errors import NightbenchError
from nightbench.model import Commit
from nightbench.revisions.repository import Repository


@dataclass(frozen=True)
class Probe:
    commit: Commit
    difference: Difference | None
    """From the fast end. None if the benchmark fails at this commit."""
    is_slow: bool


@dataclass(frozen=True)
class Culprit:
    commit: Commit
    from_parent: Difference
    """With its explanation."""


@dataclass(frozen=True)
class Bisection:
    followed: Difference
    """The series that slowed most."""
    probes: list[Probe]
    suspects: list[Commit]
    """The first slow commit, or several if the benchmark fails where it would tell them apart."""
    from_parent: Difference | None
    """A fresh measurement of the one suspect beside its parent."""
    culprits: list[Culprit]
    """Every commit that was shown to cost something, the oldest first."""

    @property
    def is_confirmed(self) -> bool:
        return any([culprit.commit] == self.suspects for culprit in self.culprits)


def bisect(repository: Repository, comparison: Comparison) -> Bisection:
    """``comparison`` must have found something slower."""
    followed = max(comparison.slower, key=lambda each: each.slowdown.estimate)
    fast, slow = comparison.first.id, comparison.second.id
    trial = Trial(followed.contest.only(followed.measurement), suite=slow, identity="")
    with Laboratory(repository) as laboratory:
        route = CommitRoute(laboratory, trial.following(followed))
        if route.contains(fast, slow):
            raise NightbenchError(
                f"{comparison.first} already contains {comparison.second}, so no commit in "
                "between made it slower",
                remedy="Name the older commit first.",
            )
        search = Search(route, fast, slow, followed)
        steps = list(search.steps())
        counted = [step for step in steps if step.counts(followed.threshold)]
        counted = sorted(
            counted, key=lambda step: sum(route.contains(step.after, e.after) for e in counted)
        )
        culprits = [_culprit(route, step) for step in counted if len(step.suspects) == 1]
        first = (counted or steps)[0]
        probes = [
            Probe(repository.commit(point), difference, route.contains(point, first.after))
            for point, difference in search.probes.items()
        ]
    suspects = list(map(repository.commit, first.suspects))
    from_parent = None
    if len(suspects) == 1:
        from_parent = culprits[0].from_parent if counted else first.difference
    return Bisection(followed, probes, suspects, from_parent, culprits)


def _culprit(route: CommitRoute, step: Step) -> Culprit:
    assert step.difference
    assert step.before
    states = State(step.before), State(step.after)
    explanation = route.laboratory.explain(route.trial, step.difference, *states)
    commit = route.laboratory.repository.commit(step.after)
    return Culprit(commit, replace(step.difference, explanation=explanation))
