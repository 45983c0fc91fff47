"""Runs a workload's step for an asset: its folders, its process, its record and its metadata."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from dagster_nightbench.resources.history import HISTORY_ASSET
from dagster_nightbench.resources.metadata import commit_metadata, outcome_metadata, plotted_values
from dagster_nightbench.resources.nightbench import KEY, NightbenchResource
from dagster_nightbench.resources.order import Context, one_step_at_a_time, planned_assets
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.history.records import Entry, Run
from nightbench.history.store.masking import Scrubber
from nightbench.redaction import redact
from nightbench.runs import announce
from nightbench.runtime.worker import run_in_child
from nightbench.steps import Outcome, Step

Work = Callable[[Step], Outcome]
AssetEvents = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]


def run_step(
    context: Context,
    work: Work,
    *,
    upstream: Callable[[], Sequence[str]] = tuple,
    grace_s: float = 20.0,
    fresh_process: bool = True,
    main_metric: str | None = None,
) -> AssetEvents:
    """Call ``work``, a module's function or a ``functools.partial`` of one, and record it.

    ``upstream`` names the folders that it reads. An error that it raises is the step's failure.
    When the run is cancelled, the work gets a KeyboardInterrupt and ``grace_s`` seconds.
    Work that only starts other processes needs no ``fresh_process``, and shares one.
    Work that seems to have become slower may be called a second time. Given a
    ``main_metric``, the outcome's numbers are taken to repeat its measurements, and are not shown.
    """
    nightbench: NightbenchResource = getattr(context.resources, KEY)
    name, run_id = context.asset_key.path[-1], context.run.run_id
    store, log = nightbench.artifacts.store(), partial(log_progress, context, name)
    call = run_in_child if fresh_process else nightbench.worker.call

    def produce() -> tuple[Outcome, Path]:
        with store.begin(name, run_id, upstream()) as step:
            outcome = call(partial(work, step), on_log=log, grace_s=grace_s)
            outcome = outcome.model_copy(update={"source": outcome.source or step.source})
            return outcome, store.publish(name, run_id, step, outcome.source)

    with one_step_at_a_time(nightbench.home, run_id):
        started = time.monotonic()
        announce(run_id, name, logging.INFO, "started")  # Dagster logs a start and an end itself.
        entry, folder = _recorded(context, nightbench, produce, repeat=False)
        if suspects := nightbench.history.suspects(context):
            names = ", ".join(dict.fromkeys(series.name for series in suspects))
            log(logging.INFO, f"{names} may be slower: measuring again")
            entry, folder = _recorded(context, nightbench, produce, repeat=True)
    entry = Scrubber()(entry)
    outcome = entry.outcome
    for warning in outcome.warnings:
        log(logging.WARNING, warning)
    announce(run_id, name, logging.INFO, f"finished in {time.monotonic() - started:.1f} s")
    run = nightbench.history.current_run(context)
    with nightbench.history.open() as history:
        metadata = plotted_values(history, run, entry, main_metric)
    metadata |= commit_metadata(run, Path(nightbench.history.checkout))
    metadata |= nightbench.report_link()
    metadata |= outcome_metadata(outcome.model_copy(update={"numbers": {}} if main_metric else {}))
    yield dg.MaterializeResult(
        metadata={**metadata, "folder": dg.MetadataValue.path(folder)},
        data_version=_data_version(outcome),
        check_results=[
            dg.AssetCheckResult(
                check_name=check.name, passed=check.passed, description=check.detail
            )
            for check in outcome.checks
        ],
    )


def log_progress(context: Context, asset: str, level: int, message: str) -> None:
    """Write a message to Dagster's log, and to the command that started the run."""
    message = redact(message)
    context.log.log(level, message)
    announce(context.run.run_id, asset, level, message)


def _recorded(
    context: Context,
    nightbench: NightbenchResource,
    produce: Callable[[], tuple[Outcome, Path]],
    repeat: bool,
) -> tuple[Entry, Path]:
    history = nightbench.history
    run = history.current_run(context)
    spec = context.assets_def.get_asset_spec(context.asset_key)
    entry = history.blank_entry(context, spec).model_copy(update={"repeat": repeat})
    if entry.timed:
        _share(context, nightbench, starting=(run, entry))
    try:
        outcome, folder = produce()
        entry = entry.model_copy(update={"outcome": outcome})
    except Exception as error:
        message, bad_input = redact(describe(error)), isinstance(error, InputError)
        entry = entry.model_copy(update={"error": message, "bad_input": bad_input})
        announce(run.id, entry.name, logging.ERROR, message)
    # Without benchmark_history any step may be the last, and nothing else writes the report.
    is_last = dg.AssetKey(HISTORY_ASSET) not in planned_assets(context)
    history.record(context, entry, is_last)
    if is_last:
        nightbench.refresh_report(context.log)
    _share(context, nightbench)
    if entry.error is not None:
        # Raised out here, since the original's traceback could show a secret.
        raise dg.Failure(entry.error, commit_metadata(run, Path(history.checkout)))
    return entry, folder


def _share(
    context: Context, nightbench: NightbenchResource, starting: tuple[Run, Entry] | None = None
) -> None:
    """Push to MongoDB. A failure is only logged here, and the asset mongo_export reports it."""
    try:
        if shared := nightbench.mongo.shared_copy():
            if starting:
                shared.announce_start(*starting)
            shared.push_recent()
    except (NightbenchError, OSError) as error:
        context.log.warning(redact(describe(error)))


def _data_version(outcome: Outcome) -> dg.DataVersion | None:
    """Return the input's hash, so that Dagster marks only assets with new data as changed."""
    input_hash = outcome.source and outcome.source.input_hash
    return dg.DataVersion(input_hash) if input_hash else None
