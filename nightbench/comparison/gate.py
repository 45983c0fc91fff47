"""Compares the working tree with its base, and decides whether a change may be merged."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.sampling import counting
from nightbench.comparison.comparing import Comparison, Explain, compare_commits
from nightbench.comparison.contests import Contest, Difference, Problem
from nightbench.comparison.gate_cautions import missing_files, unpushed_commits, unused_names
from nightbench.comparison.planning import series_named_by
from nightbench.errors import InputError, NightbenchError
from nightbench.formats.messages import suggest
from nightbench.formats.units import format_quantity
from nightbench.history.rules import Rules, rules_of
from nightbench.history.trailers import TRAILER_LOG, Acceptance, acceptances_in
from nightbench.model import OWN_WORKLOAD, Benchmark, Measurement
from nightbench.revisions.base import NoBaseError, base_of
from nightbench.revisions.repository import Repository
from nightbench.runs import GATE_JOB
from nightbench.settings.benchmarks import PROCESS_METRICS
from nightbench.settings.loading import Settings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gate:
    comparison: Comparison
    commits: list[str]
    """Those that the change adds to its base."""
    acceptances: list[Acceptance]
    must_conclude: bool

    def acceptance_of(self, difference: Difference) -> Acceptance | None:
        each = difference.measurement
        covering = (
            acceptance
            for acceptance in self.acceptances
            if acceptance.covers(each.benchmark, each.parameters, each.metric)
        )
        return next(covering, None) if difference.verdict == "slower" else None

    @property
    def refused(self) -> list[Difference]:
        return [each for each in self.comparison.slower if not self.acceptance_of(each)]

    @property
    def unsteady(self) -> list[Problem]:
        """Failures at the base of what is not new, so that it was not compared."""
        return [each for each in self.comparison.problems if each.ran_before]

    @property
    def verdict(self) -> Literal["passed", "failed", "inconclusive"]:
        comparison = self.comparison
        if self.refused or comparison.second_failed:
            return "failed"
        unseen = comparison.open or self.unsteady or comparison.newly_skipped
        return "inconclusive" if unseen or not comparison.differences else "passed"

    @property
    def passed(self) -> bool:
        return self.verdict != "failed" and not (self.must_conclude and self.verdict != "passed")


def run_gate(
    settings: Settings,
    contests: Sequence[Contest],
    base: str | None = None,
    explain: Explain | None = None,
) -> Gate:
    checkout = _checkout(settings.folder)
    with base_of(checkout, settings, base) as (repository, first):
        second = checkout.working_tree()
        _log.info("The base is %s", first)
        comparison = compare_commits(repository, first, second, contests, explain)
        # Only the change's own commits count, or one trailer would accept all later slowdowns.
        span = f"{first.id}..{second.id}"
        commits = repository.git("rev-list", span, "--").split()
        trailers = acceptances_in(repository.git(*TRAILER_LOG, span, "--"))
    cautions = [
        *comparison.cautions,
        *unused_names(settings, trailers, comparison),
        *(() if base or settings.gate.base else unpushed_commits(checkout, settings, comparison)),
        *missing_files(checkout, settings, comparison),
    ]
    problems = [*comparison.problems, *_broken_bounds(comparison, rules_of(settings))]
    comparison = replace(comparison, problems=problems, cautions=cautions)
    return Gate(comparison, commits, trailers, must_conclude=settings.gate.inconclusive == "fail")


def has_base(folder: Path, settings: Settings) -> bool:
    try:
        with base_of(_checkout(folder), settings):
            return True
    except (NightbenchError, OSError):
        return False


def gated_benchmarks(settings: Settings) -> list[str]:
    """The team's own benchmarks among those that ``gate.benchmarks`` chooses."""
    chosen = set(settings.gate.benchmarks or [OWN_WORKLOAD])
    return [each.name for each in declared_benchmarks(settings) if chosen & _names_of(each)]


def warn_of_the_ungated(settings: Settings) -> None:
    """A misspelt name must not leave a benchmark out of the gate in silence."""
    own = {name for each in declared_benchmarks(settings) for name in _names_of(each)}
    for name in settings.gate.benchmarks:
        if name not in own:
            remedy = suggest(name, own, f"Only the job {GATE_JOB} gates a built-in workload.")
            _log.warning(
                "%s in gate.benchmarks is no benchmark of yours, and is left out. %s", name, remedy
            )


def with_kept_metrics(contests: Sequence[Contest], *, also_by_default: bool) -> list[Contest]:
    """Contests for all that each benchmark lists as its ``metrics``, and not for its time alone."""
    widened = [each for contest in contests for each in _for_metrics(contest, also_by_default)]
    error_rate = sum(each.error_rate for each in contests) / len(widened or [None])
    return [replace(each, error_rate=error_rate) for each in widened]


def _checkout(folder: Path) -> Repository:
    try:
        return Repository.around(folder)
    except InputError as error:
        raise NoBaseError(str(error)) from None


def _for_metrics(contest: Contest, also_by_default: bool) -> Iterator[Contest]:
    settings = contest.benchmark.settings
    is_listed = also_by_default or "metrics" in settings.model_fields_set
    is_timed = contest.metric in (None, "wall_time", counting.METRIC)
    if settings.writes_results or not is_timed or not is_listed:
        yield contest
        return
    metrics = set(settings.metrics)
    if contest.method == "instructions":  # The count stands in for the times.
        metrics = metrics - {"wall_time", "cpu_time"} | {counting.METRIC}
    if counting.METRIC in metrics:
        counting.require_valgrind()
        wanted = partial(_is_among, {counting.METRIC})
        yield replace(contest, wanted=wanted, metric=counting.METRIC, method="instructions")
    if "wall_time" in metrics or "cpu_time" in metrics:
        wanted = partial(_is_among, metrics & set(PROCESS_METRICS))
        yield replace(contest, wanted=wanted, metric="wall_time")
        metrics = metrics - set(PROCESS_METRICS)
    if rest := metrics - {counting.METRIC}:
        yield replace(contest, wanted=partial(_is_among, rest), metric=None, method="turns")


def _names_of(benchmark: Benchmark) -> set[str]:
    return {OWN_WORKLOAD, benchmark.name, benchmark.series_name, benchmark.asset_name}


def _is_among(metrics: Collection[str], measurement: Measurement) -> bool:
    return measurement.metric in metrics


def _broken_bounds(comparison: Comparison, rules: Rules) -> Iterator[Problem]:
    values = [(each.measurement, each.medians[1]) for each in comparison.differences]
    values += [(each, each.value) for each in comparison.without_base]
    for measurement, value in values:
        if bound := rules.broken_bound(series_named_by(measurement), value):
            name, unit = measurement.label, measurement.unit
            found = f"{measurement.metric} is {format_quantity(value, unit)}"
            message = f"{name}: {found}, and must be {bound.describe(unit)}"
            yield Problem(comparison.second, message, name, at_second=True)
