"""Orders the steps of a run in ways that Dagster's dependencies cannot, under any executor.

Dagster skips whatever is downstream of a failure, so a step that must follow failures too has no
dependencies. A low priority starts it late, and ``wait_for`` holds it until its turn.
"""

import fcntl
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import dagster as dg

Context = dg.AssetExecutionContext | dg.OpExecutionContext

_Event = dg.DagsterEventType
_RUNNING = {_Event.STEP_WORKER_STARTING, _Event.STEP_START, _Event.STEP_RESTARTED}
_ENDED = {_Event.STEP_SUCCESS, _Event.STEP_FAILURE, _Event.STEP_SKIPPED}
_POLL_S = 2.0
_LONGEST_STALL_S = 10.0
_MOST_STALLS = 1000


def priority(value: int) -> dict[str, str]:
    """Return the tags of an op. Of the steps that could start, the highest does."""
    return {"dagster/priority": str(value)}


def planned_assets(context: Context) -> set[dg.AssetKey]:
    """Return the assets that this run sets out to materialize."""
    return set(_plan(context).asset_selection)


def wait_for(context: Context, assets: Collection[dg.AssetKey]) -> None:
    """Return once each of these assets that is in the run has ended, or can no longer start."""
    plan = _plan(context)
    planned = set(plan.step_keys_to_execute)
    upstream = {key: deps & planned for key, deps in plan.step_deps.items() if key in planned}
    awaited = {
        step.key
        for step in plan.steps
        if step.key in planned and any(out.properties.asset_key in assets for out in step.outputs)
    }
    last_active = time.monotonic()
    while awaited:
        events = _latest_events(context)
        unfinished = _unfinished(awaited, upstream, events)
        if not unfinished:
            return
        if any(events.get(key) in _RUNNING for key in unfinished):
            last_active = time.monotonic()
        elif time.monotonic() - last_active > _LONGEST_STALL_S:
            # A step that is to be retried may need the executor's slot which this one holds.
            raise dg.RetryRequested(_MOST_STALLS, seconds_to_wait=_LONGEST_STALL_S)
        time.sleep(_POLL_S)


@contextmanager
def one_step_at_a_time(home: Path, run_id: str) -> Iterator[None]:
    """Keep the steps of one run apart, since any work beside a timed step would slow it."""
    home.mkdir(parents=True, exist_ok=True)
    with (home / ".steps.lock").open("a") as file:
        # Each run locks a byte of its own, so that it leaves no file behind.
        fcntl.lockf(file, fcntl.LOCK_EX, 1, zlib.crc32(run_id.encode()))
        yield


def _plan(context: Context) -> Any:
    return _stored_plan(context.instance, str(context.run.execution_plan_snapshot_id))


@lru_cache(maxsize=1)
def _stored_plan(instance: dg.DagsterInstance, snapshot_id: str) -> Any:
    return instance.get_execution_plan_snapshot(snapshot_id)


def _latest_events(context: Context) -> dict[str | None, dg.DagsterEventType | None]:
    kinds = {*_RUNNING, *_ENDED, _Event.STEP_UP_FOR_RETRY}
    records = context.instance.get_records_for_run(context.run.run_id, of_type=kinds).records
    entries = (record.event_log_entry for record in records)
    return {entry.step_key: entry.dagster_event_type for entry in entries}


def _unfinished(
    awaited: set[str], upstream: Mapping[str, set[str]], events: Mapping[Any, Any]
) -> set[str]:
    """Return the awaited steps that may still run, with the steps that they wait for."""
    in_order = list(TopologicalSorter(upstream).static_order())
    failed: set[str] = set()
    for key in in_order:  # Dagster logs no event for a step that follows a failure.
        if events.get(key) == _Event.STEP_FAILURE or upstream[key] & failed:
            failed.add(key)
    open_steps = {key for key in in_order if key not in failed and events.get(key) not in _ENDED}
    unfinished = awaited & open_steps
    for key in reversed(in_order):
        if key in unfinished:
            unfinished |= upstream[key] & open_steps
    return unfinished
