"""Compares benchmarks between two commits.

``nightbench compare``, the gate, bisection and the nightly check all call ``compare``.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.benchmarks.process_runner import ProcessRunner
from nightbench.benchmarks.runner import Pair, Runner
from nightbench.compare import plan
from nightbench.compare.profiles.explain import explain
from nightbench.compare.rounds import Criteria, Rounds, measure_pairs, unmeasured
from nightbench.compare.selection import find_unaffected
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.messages import first_few
from nightbench.history.rules import Rules
from nightbench.model import (
    Benchmark,
    Commit,
    Comparison,
    Measurement,
    Result,
    Revision,
    VersionChange,
)
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.environments import Pins
from nightbench.revisions.interpreters import python_of
from nightbench.runtime.locks import measurement_lock
from nightbench.settings.benchmarks import Method

_MOST_NAMED = 3
_MOST_COUNTED = 3
_CLEARED = ("faster", "no difference shown", "unaffected")
_log = logging.getLogger(__name__)

_Retries = dict[Pair, tuple[Pair, list[Result]]]
"""For a pair, the one that was measured in its place, with its results."""


@dataclass(frozen=True)
class Options:
    """How to compare. The defaults judge every metric that the benchmarks' settings keep."""

    metric: str | None = None
    """The only metric to judge."""
    only_time: bool = False
    """Judges the wall time alone, of the benchmarks that have one."""
    method: Method | None = None
    threshold: float | None = None
    rounds: int | None = None
    """Exactly so many, whatever they show and however long they take."""
    measure_all: bool = False
    """Also measures the benchmarks that the change cannot affect."""
    explain: bool = False
    shard: tuple[int, int] | None = None
    """Measures only part I of N."""
    base_benchmarks: Sequence[Benchmark] | None = None
    """What the base declares. With it, the comparison finds what was removed or renamed."""
    suite_from: Commit | None = None
    """The commit whose ``suite`` files both sides run. Default: the head."""
    pins: tuple[Pins, Pins] = ((), ())
    """For the base and the head, packages to use in place of the installed ones."""
    benchmark_filter: Callable[[Benchmark], bool] = lambda _: True
    """Chooses among the members and parameter sets that were discovered."""
    series_filter: Callable[[Measurement], bool] = lambda _: True
    """Chooses among the series that those report."""
    should_stop: Callable[[Result], bool] | None = None
    """Replaces the usual rule for when measuring may stop."""


def compare(
    checkouts: Checkouts,
    base: Commit,
    head: Commit,
    benchmarks: Sequence[Benchmark],
    rules: Rules,
    options: Options,
    runner: Runner | None = None,
) -> Comparison:
    """Measure the declared ``benchmarks`` at both commits, and give every series a verdict."""
    for benchmark in benchmarks:
        benchmark.input_paths()
        plan.split_by_method(benchmark, options.metric, options.method, options.only_time)
    with measurement_lock(f"{base.short} and {head.short}"), ProcessRunner() as real:
        comparer = _SuiteComparer(checkouts, base, head, rules, options, runner or real)
        results = comparer.run(benchmarks)
    if not results and not options.shard and benchmarks:
        raise InputError(
            "the benchmarks reported no such series or metric",
            remedy="See `nightbench history list` for their names. A timed benchmark has the "
            "metrics wall_time, cpu_time, peak_memory and instructions, and a function also "
            "allocated_memory.",
        )
    return Comparison(
        base=base, head=head, results=results, cautions=comparer.cautions, shard=options.shard
    )


class _SuiteComparer:
    def __init__(
        self,
        checkouts: Checkouts,
        base: Commit,
        head: Commit,
        rules: Rules,
        options: Options,
        runner: Runner,
    ) -> None:
        self.cautions: list[str] = []
        self._checkouts, self._options, self._runner = checkouts, options, runner
        self._base = checkouts.get(base)
        self._head = checkouts.get(head, side="head" if base == head else "")
        self._suite = checkouts.get(options.suite_from) if options.suite_from else self._head
        self._criteria = Criteria(
            rules, 1, options.threshold, options.rounds, options.series_filter, options.should_stop
        )
        self._prepared: dict[tuple[str, Path, Path], list[Revision]] = {}

    def run(self, declared: Sequence[Benchmark]) -> list[Result]:
        options = self._options
        benchmarks, failures = self._discover(declared, self._suite)
        before, _ = self._discover(options.base_benchmarks or [], self._base)
        matching = plan.match(before, benchmarks)
        self.cautions += matching.cautions
        self._criteria = replace(self._criteria, benchmarks=max(1, len(benchmarks)))
        # A table that cannot be prepared has one failure. Its members were not removed.
        broken = tuple(f"{failure.benchmark}." for failure in failures)
        removed = [
            unmeasured(benchmark, "removed", f"{benchmark.label} is no longer measured")
            for benchmark in matching.removed
            if not f"{benchmark.name}.".startswith(broken)
        ]
        number, count = options.shard or (1, 1)
        benchmarks = sorted(benchmarks, key=lambda found: found.label) if count > 1 else benchmarks
        results = self._compare(benchmarks[number - 1 :: count], matching)
        return [*results, *(failures + removed if number == 1 else [])]

    def _discover(
        self, declared: Sequence[Benchmark], revision: Revision
    ) -> tuple[list[Benchmark], list[Result]]:
        """Return the members that a revision has, and a failure for each table that has none."""
        found: list[Benchmark] = []
        failures = []
        for table in declared:
            other = self._head if revision is self._base else self._base
            try:
                _, prepared = self._prepare(table.expand()[0], other, revision)
            except InputError:
                raise
            except (NightbenchError, OSError) as error:
                failures.append(unmeasured(table, "failed", f"{table.name}: {describe(error)}"))
                continue
            try:
                found += filter(
                    self._options.benchmark_filter, self._runner.discover(table.at(prepared))
                )
            except InputError:
                if revision is not self._base:  # A name on the command line may be new.
                    raise
        return found, failures

    def _compare(self, benchmarks: list[Benchmark], matching: plan.Matching) -> list[Result]:
        at_base = matching.at_base
        base, head = (
            self._checkouts.with_suite(revision, benchmarks, self._suite)
            for revision in (self._base, self._head)
        )
        self._name_edited_files(benchmarks)
        pairs = [pair for found in benchmarks for pair in self._pairs(found, base, found, head)]
        results = self._unaffected(pairs, at_base)
        affected = [pair for pair in pairs if pair not in results]
        measured = measure_pairs(affected, self._runner, self._criteria)
        results |= {rounds.pair: self._finish(rounds) for rounds in measured}
        lacking = [
            (rounds.pair, at_base[rounds.pair.head.label])
            for rounds in measured
            if rounds.lacks_base and rounds.pair.head.label in at_base
        ]
        retried = self._retry_with_the_bases_version(lacking, head)
        cleared = [pair for pair in pairs if all(r.verdict in _CLEARED for r in results[pair])]
        retried |= self._recheck_edited(cleared, at_base | matching.replaced)
        results = dict(retried.get(pair, (pair, results[pair])) for pair in pairs)
        self._count_instructions(results)
        if self._options.explain:
            results = explain(results, self._runner)
        return [result for found in results.values() for result in found]

    def _unaffected(
        self, pairs: list[Pair], at_base: dict[str, Benchmark]
    ) -> dict[Pair, list[Result]]:
        """Return the results of the pairs that need no measuring. A new member always does."""
        if self._options.measure_all or self._options.rounds:
            return {}
        known = [
            pair
            for pair in pairs
            if pair.head.label in at_base
            or not (self._options.base_benchmarks and pair.head.adapter)
        ]
        return find_unaffected(known, self._runner, self._criteria)

    def _retry_with_the_bases_version(
        self, lacking: list[tuple[Pair, Benchmark]], head: Revision
    ) -> _Retries:
        """Compare benchmarks that the base has, but whose version at the head it cannot run.

        The base's version on both sides is the fairer comparison, so it is tried first.
        """
        if not lacking:
            return {}
        olds = [old for _, old in lacking]
        head_with_old_files = self._checkouts.with_suite(self._head, olds, self._base)
        attempts = [
            (True, "Both sides ran the base's version, since the head's fails at the base."),
            (False, "Each side ran its own version, since neither runs at the other."),
        ]
        retried: _Retries = {}
        for runs_old_at_head, note in attempts:
            retries = {}
            for pair, old in lacking:
                old = plan.measured_like(old, pair.head)
                new, at = (old, head_with_old_files) if runs_old_at_head else (pair.head, head)
                if pair not in retried or not any(found.change for found in retried[pair][1]):
                    retries[self._pair(old, self._base, new, at)] = pair
            for rounds in measure_pairs(list(retries), self._runner, self._criteria):
                results = [
                    result if rounds.lacks_base == "skipped" else _not_new(result, note)
                    for result in self._finish(rounds)
                ]
                retried[retries[rounds.pair]] = (rounds.pair, results)
        return retried

    def _recheck_edited(self, cleared: list[Pair], at_base: dict[str, Benchmark]) -> _Retries:
        """Also run the base's version of edited benchmarks, so that no edit hides a slowdown."""
        olds = {pair: old for pair in cleared if (old := at_base.get(pair.head.label))}
        edited = plan.edited_benchmarks(olds, self._base, self._head)
        if not edited:
            return {}
        head = self._checkouts.with_suite(self._head, list(edited.values()), self._base)
        retries = {}
        for pair, old in edited.items():
            old = plan.measured_like(old, pair.head)
            retries[self._pair(old, self._base, old, head)] = pair
        _log.info("The change edits benchmarks, so their versions at the base run too")
        unaffected = self._unaffected(list(retries), at_base)
        affected = [pair for pair in retries if pair not in unaffected]
        note = "Both sides ran the base's version. The change's edited version shows no slowdown."
        return {
            retries[rounds.pair]: (
                rounds.pair,
                [_not_new(result, note) for result in self._finish(rounds)],
            )
            for rounds in measure_pairs(affected, self._runner, self._criteria)
            if any(found.change and found.verdict not in _CLEARED for found in rounds.results)
        }

    def _pairs(
        self, old: Benchmark, base: Revision, new: Benchmark, head: Revision
    ) -> Iterator[Pair]:
        options = self._options
        for part in plan.split_by_method(new, options.metric, options.method, options.only_time):
            yield self._pair(plan.measured_like(old, part), base, part, head)

    def _pair(self, old: Benchmark, base: Revision, new: Benchmark, head: Revision) -> Pair:
        base, _ = self._prepare(old, base, head)
        return Pair(old.at(base), new.at(self._prepare(new, self._base, head)[1]))

    def _prepare(self, benchmark: Benchmark, first: Revision, second: Revision) -> list[Revision]:
        """Return both revisions, ready for the benchmark. A suite's members share the answer."""
        needs = benchmark.settings.model_dump_json(exclude={"metrics", "method", "suite"})
        key = (f"{needs} {python_of(benchmark)}", first.tree, second.tree)
        if key not in self._prepared:
            pins = self._options.pins[:: -1 if second is self._base else 1]
            self._prepared[key] = self._checkouts.prepare(benchmark, first, second, pins=pins)
        return self._prepared[key]

    def _finish(self, rounds: Rounds) -> list[Result]:
        base, head = rounds.pair.base.revision, rounds.pair.head.revision
        assert base
        assert head
        packages = [
            VersionChange(name=name, before=base.packages.get(name), after=head.packages.get(name))
            for name in sorted(base.packages | head.packages)
            if base.packages.get(name) != head.packages.get(name)
        ]
        # A script that does less work would read as no slowdown, or as a gain.
        edited = [
            f"{name} differs between the two. If it is the benchmark itself, list it under suite."
            for name in plan.edited_scripts(rounds.pair.head, base)
        ]
        return [
            result.model_copy(
                update={
                    "packages": packages,
                    "notes": [*result.notes, *(edited if result.verdict in _CLEARED else [])],
                }
            )
            for result in rounds.results
        ]

    def _count_instructions(self, results: dict[Pair, list[Result]]) -> None:
        """Add the ratio of instructions as evidence where timing left a few benchmarks open."""
        if self._options.rounds or self._options.should_stop:
            return
        undecided = [
            (pair, result)
            for pair, found in results.items()
            for result in found
            if result.verdict == "inconclusive" and plan.can_count(pair.head, result)
        ]
        for pair, result in undecided[:_MOST_COUNTED]:
            _log.info("Timing leaves %s open: counting its instructions", result.label)
            counted = Pair(plan.as_counted(pair.base), plan.as_counted(pair.head))
            ((_, found),) = self._runner.run_round([counted], 1)
            if found.base.measurements and found.head.measurements:
                ratio = found.head.measurements[0].value / found.base.measurements[0].value
                at = results[pair].index(result)
                results[pair][at] = result.model_copy(update={"instruction_ratio": ratio})

    def _name_edited_files(self, benchmarks: list[Benchmark]) -> None:
        if names := plan.edited_files(benchmarks, self._base, self._head):
            self.cautions.append(
                f"The edit of {first_few(names, _MOST_NAMED)} was not measured: both sides run "
                "one version of a benchmark's own files."
            )


def _not_new(result: Result, note: str) -> Result:
    """Return the result of a benchmark that the base declares, and that therefore is not new."""
    if result.verdict == "new":
        message = f"It cannot be measured at the base. {result.message}"
        return result.model_copy(update={"verdict": "inconclusive", "message": message})
    return result.model_copy(update={"notes": [*result.notes, note]})
