"""What an investigation asks about two runs."""

from dataclasses import dataclass
from functools import cached_property

from nightbench.compare.night.packages import shown
from nightbench.formats.hashing import hash_value
from nightbench.history.records import BACKFILL_JOB, Run
from nightbench.history.review.assessment import Assessment
from nightbench.history.review.run_differences import Versions
from nightbench.model import Parameters, VersionChange


@dataclass(frozen=True)
class Question:
    """Is the later run slower than the earlier one, in series that are measured together?"""

    name: str
    """Of the benchmark or, in a suite, of its member."""
    parameters: Parameters
    metric: str | None
    """To ask the comparison for. None for a file of results."""
    subjects: list[Assessment]
    good: Run
    bad: Run
    packages: Versions
    """Those that changed."""

    @property
    def is_backfilled(self) -> bool:
        return BACKFILL_JOB in (self.good.job, self.bad.job)

    @cached_property
    def changes(self) -> list[VersionChange]:
        return shown(self.packages)

    def key(self, subject: Assessment) -> str:
        return hash_value([subject.series.id, self.good.commit, self.bad.commit, self.packages])

    @property
    def suspicion(self) -> float:
        """By how many thresholds the two runs' own values differ, for the worse."""
        return max(
            worsening(each, *(value_in(each, run) for run in (self.good, self.bad)))
            / (each.threshold or 1e-9)
            for each in self.subjects
        )


def value_in(subject: Assessment, run: Run) -> float:
    return float(subject.points.values[subject.points.run_ids == run.id][0])


def worsening(subject: Assessment, before: float, after: float) -> float:
    change = (after - before) / (abs(before) or abs(after) or 1.0)
    lower_is_better = subject.series.lower_is_better
    return abs(change) if lower_is_better is None else change if lower_is_better else -change
