"""The two things that a search can walk: commits, and packages."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nightbench.compare.night.laboratory import Laboratory, State, Trial
from nightbench.compare.night.search import Rule
from nightbench.comparison.contests import Difference
from nightbench.model import VersionChange

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Measuring:
    laboratory: Laboratory
    trial: Trial

    def state(self, point: str) -> State:
        raise NotImplementedError

    def measure(self, first: str, second: str, rule: Rule, purpose: str) -> Difference | None:
        states = self.state(first), self.state(second)
        compared = self.laboratory.compare(self.trial, *states, rule, purpose)
        if not compared.differences:
            _log.warning("Stepping over what does not run: %s", "; ".join(compared.problems))
        return next(iter(compared.differences), None)


@dataclass(frozen=True)
class CommitRoute(_Measuring):
    """A point is a commit's id."""

    _lacks: dict[tuple[str, str], bool] = field(default_factory=dict)

    def state(self, point: str) -> State:
        return State(point)

    def suspects(self, slow: str, fast: Sequence[str]) -> list[str]:
        return [line.split()[0] for line in self._list("--bisect-all", slow, "--not", *fast)]

    def parent(self, point: str) -> str | None:
        return next(iter(self.laboratory.repository.git("rev-parse", f"{point}^@").split()), None)

    def contains(self, point: str, other: str) -> bool:
        if (point, other) not in self._lacks:
            self._lacks[point, other] = bool(self._list("-1", other, "--not", point))
        return not self._lacks[point, other]

    def _list(self, *arguments: str) -> list[str]:
        return self.laboratory.repository.git("rev-list", *arguments, "--").splitlines()


@dataclass(frozen=True)
class PackageRoute(_Measuring):
    """A point is how many of the changes have been made, in their order."""

    changes: Sequence[VersionChange]
    state_with: Callable[[Sequence[VersionChange]], State]
    """The state in which these changes are still to be made."""

    def state(self, point: str) -> State:
        return self.state_with(self.changes[int(point) :])

    def change(self, point: str) -> VersionChange:
        return self.changes[int(point) - 1]

    def suspects(self, slow: str, fast: Sequence[str]) -> list[str]:
        first, last = max(map(int, fast)), int(slow)
        points = sorted(range(first + 1, last + 1), key=lambda each: abs(2 * each - first - last))
        return list(map(str, points))

    def parent(self, point: str) -> str | None:
        return str(int(point) - 1) if int(point) else None

    def contains(self, point: str, other: str) -> bool:
        return int(point) >= int(other)
