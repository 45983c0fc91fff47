"""The asset that has a partition for each commit, so that a backfill is Dagster's own."""

import logging
import re
import warnings
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import dagster as dg
from pydantic import Field

from dagster_nightbench.assets.checks import report_checks
from dagster_nightbench.resources.metadata import commit_metadata, plotted_values
from dagster_nightbench.resources.nightbench import Nightbench, NightbenchResource
from dagster_nightbench.resources.steps import log_progress
from nightbench.compare.night.backfill_choices import choose_benchmarks
from nightbench.errors import NightbenchError, describe
from nightbench.formats.messages import count, first_few
from nightbench.history.provenance import testbed_here
from nightbench.history.records import BACKFILL_JOB, Run
from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.model import Commit
from nightbench.redaction import redact
from nightbench.revisions.repository import Repository
from nightbench.runtime.worker import run_in_child

ASSET = "benchmarks_by_commit"
COMMITS = dg.DynamicPartitionsDefinition(name="nightbench_commits")
MEASURED_AT = "measured at"
_SUBJECT_CHARACTERS = 50
_FAILURES_QUOTED = 5


class BackfillConfig(dg.Config):
    benchmarks: list[str] = Field([], description="Only these benchmarks. Default: all.")


def partition_key(commit: Commit, day: str) -> str:
    """Return the short id, the date and the subject, by each of which the UI's list is filtered."""
    # Punctuation would break Dagster's notation for ranges.
    words = " ".join(re.findall(r"[\w-]+", redact(commit.subject)))
    return f"{commit.short} {day} {words[:_SUBJECT_CHARACTERS]}".strip()


def backfilled_runs(history: History, testbed: str) -> dict[str, Run]:
    """Return the run that holds each commit's backfilled results, by the commit's id."""
    runs = (run for run in history.runs() if run.job == BACKFILL_JOB and run.testbed == testbed)
    return {run.commit: run for run in runs if run.commit}


def materialization(
    history: History, run: Run, key: str, checkout: Path
) -> dg.AssetMaterialization:
    """Return a partition's event, with the latest backfilled results of each benchmark."""
    entries = {entry.name: entry for entry in history.entries(run.id)}
    metadata = commit_metadata(run, checkout)
    for entry in entries.values():
        # Without the title, each value's name says which benchmark it is of.
        metadata |= plotted_values(history, run, entry.model_copy(update={"title": None}), None)
    metadata[MEASURED_AT] = dg.MetadataValue.timestamp(max(one.time for one in entries.values()))
    return dg.AssetMaterialization(ASSET, metadata=metadata, partition=key)


def build_commits_asset(checked: Collection[dg.AssetKey]) -> dg.AssetsDefinition:
    # Dagster would warn at every load that backfill policies are in beta.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return _build_asset(checked)


def _build_asset(checked: Collection[dg.AssetKey]) -> dg.AssetsDefinition:
    @dg.asset(
        name=ASSET,
        group_name="backfill",
        kinds={"git"},
        partitions_def=COMMITS,
        # A run for each commit would start them all at once, to wait for one lock.
        backfill_policy=dg.BackfillPolicy.single_run(),
        # An output would mark the whole range as materialized, failed commits included.
        output_required=False,
    )
    def measure(
        context: dg.AssetExecutionContext, config: BackfillConfig, nightbench: Nightbench
    ) -> Iterator[dg.AssetMaterialization]:
        """Past commits, measured with today's benchmarks. One partition is one commit."""
        failures: dict[str, str] = {}
        try:
            yield from _measure(context, nightbench, config.benchmarks, failures)
            _investigate(context, nightbench)
        except NightbenchError as error:
            raise dg.Failure(redact(describe(error))) from None
        report_checks(context.instance, nightbench, checked)
        if failures:
            reasons = [f"{key}: {problem}" for key, problem in failures.items()]
            raise dg.Failure(
                f"No benchmark ran at {count(len(failures), 'commit')}. "
                f"{first_few(reasons, _FAILURES_QUOTED, ' ')}"
            )

    return measure


def _measure(
    context: dg.AssetExecutionContext,
    nightbench: NightbenchResource,
    names: list[str],
    failures: dict[str, str],
) -> Iterator[dg.AssetMaterialization]:
    """Yield each commit's event once it is measured, and add the others to ``failures``."""
    from nightbench.compare.night.backfill import backfill_commits  # It loads numpy.

    settings, home = nightbench.settings, nightbench.home
    benchmarks, testbed = choose_benchmarks(settings, names), testbed_here(settings.history)
    repository = Repository.around(settings.folder)
    keys = {repository.commit(key.partition(" ")[0]).id: key for key in context.partition_keys}
    results = backfill_commits(repository, list(keys), benchmarks, home, testbed)
    with nightbench.history.open() as history:
        # The results come commit by commit, with one for each benchmark.
        batches = iter(lambda: list(islice(results, len(benchmarks))), [])
        for done, of_commit in enumerate(batches, 1):
            commit = of_commit[0].commit
            key, problems = keys[commit.id], [one.problem for one in of_commit if one.problem]
            log_progress(context, ASSET, logging.INFO, f"Commit {done} of {len(keys)}: {commit}")
            for problem in problems:
                log_progress(context, ASSET, logging.WARNING, f"Stepping over {commit}: {problem}")
            if len(problems) == len(benchmarks):
                failures[key] = problems[0]
            else:
                run = backfilled_runs(history, testbed)[commit.id]
                yield materialization(history, run, key, repository.root)


def _investigate(context: dg.AssetExecutionContext, nightbench: NightbenchResource) -> None:
    from nightbench.compare.night.investigation import investigate
    from nightbench.compare.night.queue import Scope
    from nightbench.render.addresses import report_url
    from nightbench.render.report.page import report_page, write_report

    settings, log = nightbench.settings, partial(log_progress, context, ASSET)
    if settings.investigate.enabled:
        scope = Scope(testbed_here(settings.history))
        night = run_in_child(partial(investigate, settings, nightbench.home, scope), on_log=log)
        for warning in night.warnings:
            log(logging.WARNING, warning)
    written = write_report(nightbench.home, rules_of(settings), settings.report)
    where = report_url(nightbench.home, settings.report) or report_page(nightbench.home)
    log(logging.INFO, f"{written.overview.headline}. The report is at {where}")
