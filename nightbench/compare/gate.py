"""The gate: compares the working tree with its base, by the base's rules and what was accepted."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.runner import Runner
from nightbench.compare import plan
from nightbench.compare.acceptance import (
    accept,
    accepted_by_label,
    accepted_in_history,
    as_listed,
    mute,
)
from nightbench.compare.comparison import Options, compare
from nightbench.errors import InputError
from nightbench.formats.messages import first_few, suggest
from nightbench.history.patterns import names_member
from nightbench.history.rules import is_baseline_branch, rules_of
from nightbench.history.trailers import TRAILER_LOG, acceptances_in, covers
from nightbench.model import (
    OWN_WORKLOAD,
    Acceptance,
    Benchmark,
    Commit,
    Comparison,
    Result,
)
from nightbench.revisions.base import NoBaseError, base_of, pull_request_target
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.repository import Repository
from nightbench.runs import GATE_JOB
from nightbench.runtime.git import git, git_or_none, records
from nightbench.settings.loading import Settings, load_settings
from nightbench.workloads.registry import known_workloads

_JUDGING_TABLES = {"gate", "metrics", "history", "benchmarks"}
_MOST_NAMED = 5
_log = logging.getLogger(__name__)


def run_gate(
    settings: Settings,
    home: Path,
    options: Options,
    base: str | None = None,
    names: Sequence[str] = (),
    runner: Runner | None = None,
) -> Comparison:
    """Judge the change in the working tree. Raises ``NoBaseError`` if it has no base."""
    checkout = _checkout(settings.folder)
    benchmarks, wanted = (
        plan.choose(settings, names) if names else (gate_benchmarks(settings), None)
    )
    base_ref = base or _base_set_at_target(checkout, settings)
    with (
        base_of(checkout, settings, base_ref) as (repository, base_commit, base_name),
        Checkouts(repository, declared_benchmarks(settings)) as checkouts,
    ):
        head = checkout.working_tree()
        _log.info("The base is %s", base_commit)
        base_settings = _settings_at(checkouts, base_commit, settings)
        rules = replace(rules_of(settings), base=rules_of(base_settings) if base_settings else None)
        at_base = _at_base(base_settings, settings, benchmarks if names else None)
        benchmarks = [_with_metrics_of(benchmark, base_settings) for benchmark in benchmarks]
        options = replace(options, series_filter=wanted or options.series_filter)
        comparison = compare(
            checkouts,
            base_commit,
            head,
            benchmarks,
            rules,
            replace(options, base_benchmarks=at_base),
            runner,
        )

        def compare_at(commit: str, results: list[Result]) -> Comparison:
            members = {result.benchmark for result in results}
            again = replace(
                options, explain=False, shard=None, suite_from=head, base_benchmarks=at_base
            )
            again = replace(again, benchmark_filter=lambda benchmark: benchmark.name in members)
            start = repository.commit(repository.git("merge-base", base_commit.id, commit))
            end = repository.commit(commit)
            return compare(checkouts, start, end, benchmarks, rules, again, runner)

        both_settings = [settings, base_settings] if base_settings else [settings]
        acceptances = accepted_by_label()
        by_label_only = any(version.gate.accept == "label" for version in both_settings)
        if not by_label_only:
            # Only the change's own commits count, or one trailer would accept every later slowdown.
            span = f"{base_commit.id}..{head.id}"
            acceptances += acceptances_in(repository.git(*TRAILER_LOG, span, "--"))
            acceptances += accepted_in_history(home, repository.git("rev-list", span, "--").split())
        results = accept(mute(comparison.results, home), acceptances, head, compare_at)
    comparison = comparison.model_copy(update={"results": results})
    cautions = [
        *comparison.cautions,
        *_edited_settings(base_settings, settings),
        *_unused_names(settings, acceptances, comparison, is_whole=not (names or options.shard)),
        *([] if base or settings.gate.base else _unpushed_commits(checkout, settings, base_commit)),
        *_ignored_files(checkout, settings, comparison),
    ]
    return comparison.model_copy(
        update={
            "base_name": base_name,
            "head_name": "this change",
            "cautions": cautions,
            "accept_with": "label" if by_label_only else "any",
            "inconclusive_passes": all(
                version.gate.inconclusive == "pass" for version in both_settings
            ),
        }
    )


def gate_benchmarks(settings: Settings) -> list[Benchmark]:
    """Return the team's own benchmarks that ``gate.benchmarks`` chooses."""
    declared, _ = plan.choose(settings, [])
    own = {name for benchmark in declared for name in _names_of(benchmark)}
    others = set(known_workloads())
    others |= {step.name for workload in known_workloads().values() for step in workload.steps}
    for name in settings.gate.benchmarks:
        if name not in own | others:
            raise InputError(
                f"there is no workload, asset or benchmark {name}",
                path=settings.file,
                place="gate.benchmarks",
                remedy=suggest(name, own | others),
            )
    chosen = named_by_gate_setting(settings)
    if not chosen:
        raise InputError(
            "this names none of your own benchmarks",
            path=settings.file,
            place="gate.benchmarks",
            remedy=f"Add one, or use the job {GATE_JOB}, which gates the built-in workloads.",
        )
    return chosen


def named_by_gate_setting(settings: Settings) -> list[Benchmark]:
    names = set(settings.gate.benchmarks or [OWN_WORKLOAD])
    return [found for found in declared_benchmarks(settings) if names & _names_of(found)]


def _names_of(benchmark: Benchmark) -> set[str]:
    return {OWN_WORKLOAD, benchmark.name, benchmark.series_name, benchmark.asset_name}


def _checkout(folder: Path) -> Repository:
    try:
        return Repository.around(folder)
    except InputError as error:
        raise NoBaseError(str(error)) from None


def _base_set_at_target(checkout: Repository, settings: Settings) -> str | None:
    """Return the base that a pull request's target asks for, so a change cannot choose its own."""
    target = pull_request_target()
    if not (target and settings.gate.base):
        return None
    with base_of(checkout, settings, target) as (found, commit, _), Checkouts(found) as checkouts:
        base_settings = _settings_at(checkouts, commit, settings)
    return (base_settings.gate.base or target) if base_settings else None


def _settings_at(checkouts: Checkouts, commit: Commit, settings: Settings) -> Settings | None:
    """Return the tables that judge a change, as a commit has them. None if it lacks the file."""
    if settings.file is None:
        return None
    file = checkouts.get(commit).path(settings.folder.resolve() / settings.file.name)
    try:
        return load_settings(file, only=_JUDGING_TABLES) if file.is_file() else None
    except InputError as error:
        _log.warning("The base's settings cannot be read, so they do not judge this: %s", error)
        return None


def _at_base(
    base_settings: Settings | None, settings: Settings, named: list[Benchmark] | None
) -> list[Benchmark]:
    """Return what the base gates. Of those that the command line names, only these."""
    benchmarks = named_by_gate_setting(base_settings) if base_settings else []
    if base_settings and named is not None:
        only = {benchmark.name: benchmark.only for benchmark in named}
        benchmarks = [
            replace(benchmark, only=only[benchmark.name])
            for benchmark in declared_benchmarks(base_settings)
            if benchmark.name in only
        ]
    return [replace(benchmark, folder=settings.folder) for benchmark in benchmarks]


def _with_metrics_of(benchmark: Benchmark, base_settings: Settings | None) -> Benchmark:
    """Add the metrics that the base judged, so that a change cannot drop one that it worsens."""
    old, new = base_settings and base_settings.benchmarks.get(benchmark.name), benchmark.settings
    if not old or "metrics" not in old.model_fields_set | new.model_fields_set:
        return benchmark
    if "metrics" in old.model_fields_set:
        dropped = [name for name in old.metrics if name not in new.metrics]
    else:
        dropped = [] if "wall_time" in new.metrics or old.writes_results else ["wall_time"]
    is_alike = (old.writes_results, bool(old.command)) == (new.writes_results, bool(new.command))
    keeps_all = new.writes_results and "metrics" not in new.model_fields_set
    if not dropped or not is_alike or keeps_all:
        return benchmark
    return benchmark.with_settings(metrics=[*new.metrics, *dropped])


def _edited_settings(base_settings: Settings | None, after: Settings) -> Iterator[str]:
    if base_settings is None:
        return
    old, new = (
        dict(_flat(found.model_dump(include=_JUDGING_TABLES))) for found in (base_settings, after)
    )
    tables = {
        f"benchmarks.{name}." for name in base_settings.benchmarks.keys() ^ after.benchmarks.keys()
    }
    edited = [key for key in old | new if old.get(key) != new.get(key)]
    if edited := [key for key in edited if not key.startswith(tuple(tables))]:
        yield (
            f"The change edits the settings {first_few(edited, _MOST_NAMED)}. Where the base's "
            "thresholds, bounds and metrics are stricter, they judged it."
        )


def _flat(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _unused_names(
    settings: Settings, acceptances: Sequence[Acceptance], comparison: Comparison, is_whole: bool
) -> Iterator[str]:
    """Name each bound or trailer that matches nothing, and each that is short for a member."""
    series = [as_listed(result).series for result in comparison.results]
    others = known_workloads().keys() - {OWN_WORKLOAD}
    # An unaffected benchmark does not say which metrics it has.
    is_whole &= not comparison.with_verdict("unaffected")
    named: list[tuple[str, str, bool]] = [*rules_of(settings).unused_patterns(series)]
    named += [
        (f"The trailer for {found.name}", found.name, bool(comparison.unaccepted("slower")))
        for found in acceptances
        if not any(covers(found, known) for known in series)
    ]
    for place, name, matters in named:
        if meant := [
            found.name for found in series if names_member(name, found.name, found.metric)
        ]:
            yield f"{place} was not applied. Write the whole name, as in {meant[0]}."
        elif matters and is_whole and name.partition(".")[0] not in others:
            yield f"{place} was not applied: it matches nothing that was measured."


def _unpushed_commits(checkout: Repository, settings: Settings, base: Commit) -> Iterator[str]:
    """On the baseline branch itself the base is the latest commit, whether or not it was gated."""
    if not is_baseline_branch(git(checkout.root, "branch", "--show-current"), settings.history):
        return
    upstream = git_or_none(checkout.root, "rev-parse", "--abbrev-ref", "@{upstream}")
    if upstream and git_or_none(checkout.root, "rev-list", "-1", f"{upstream}..{base.id}", "--"):
        yield f"The base has commits that {upstream} lacks. `--base {upstream}` gates those too."


def _ignored_files(
    checkout: Repository, settings: Settings, comparison: Comparison
) -> Iterator[str]:
    """Name the files that git ignores, and that a failure's message mentions."""
    messages = [found.message for found in comparison.with_verdict("failed", "removed", "skipped")]
    if not messages:
        return
    words = set(re.findall(r"[\w-]+", " ".join(messages)))
    flags = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    listed = [
        (settings.folder / name).resolve()
        for table in settings.benchmarks.values()
        for name in (*table.inputs, *table.untracked)
    ]
    ignored = [checkout.root / name for name in records(git(checkout.root, "ls-files", *flags))]
    mentioned = [
        path
        for path in ignored
        if (path.name if path.is_dir() else path.name.partition(".")[0]) in words
        and not ((path / "pyvenv.cfg").exists() or any(map(path.is_relative_to, listed)))
    ]
    for path in mentioned[:_MOST_NAMED]:
        yield (
            f"Git ignores {path.relative_to(checkout.root)}, so the revisions lack it. "
            "If a benchmark needs it, list it under untracked in its table."
        )
