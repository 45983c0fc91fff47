"""The sensor that keeps a partition for each commit, and shows what was backfilled elsewhere."""

from collections.abc import Collection
from contextlib import suppress

import dagster as dg

from dagster_nightbench.assets.commits import (
    ASSET,
    COMMITS,
    MEASURED_AT,
    backfilled_runs,
    materialization,
    partition_key,
)
from dagster_nightbench.resources.nightbench import Nightbench
from nightbench.compare.night.backfill_choices import baseline_tip, first_parents
from nightbench.errors import NightbenchError, describe
from nightbench.history.provenance import testbed_here
from nightbench.history.records import BACKFILL_JOB
from nightbench.history.store.history import History
from nightbench.model import Commit
from nightbench.redaction import redact
from nightbench.revisions.repository import Repository

_LATEST_OFFERED = 1000


@dg.sensor(minimum_interval_seconds=15, default_status=dg.DefaultSensorStatus.RUNNING)
def benchmark_commits(
    context: dg.SensorEvaluationContext, nightbench: Nightbench
) -> dg.SensorResult | dg.SkipReason:
    """Keeps a partition for each commit of the baseline branch, and shows the results of
    `nightbench backfill` in them. It starts no run."""
    settings = nightbench.settings
    try:
        repository = Repository.around(settings.folder)
        tip = baseline_tip(repository, settings)
    except NightbenchError as error:
        return dg.SkipReason(redact(describe(error)))
    known_tip, _, known_change = (context.cursor or "").partition(" ")
    with nightbench.history.open() as history:
        cursor = f"{tip} {history.last_change()}"
        changed = _changed_backfills(history, int(known_change)) if known_change else None
        if tip == known_tip and not changed:
            return dg.SensorResult(skip_reason="There is no new commit or backfill.", cursor=cursor)
        runs = backfilled_runs(history, testbed_here(settings.history))
        commits = _keep_partitions(context.instance, repository, tip, runs)
        events = [
            materialization(history, runs[commit.id], key, repository.root)
            for key, commit in commits.items()
            if commit.id in runs and (changed is None or runs[commit.id].id in changed)
        ]
    return dg.SensorResult(
        asset_events=[event for event in events if not _is_shown(context.instance, event)],
        cursor=cursor,
    )


def _changed_backfills(history: History, after: int) -> set[str]:
    """Return the ids of the backfilled runs that gained results after that change."""
    entries = (change.id for change in history.changes(after) if change.kind == "entry")
    run_ids = {history.find("entry", entry_id).run_id for entry_id in entries}
    return {run_id for run_id in run_ids if history.find("run", run_id).job == BACKFILL_JOB}


def _keep_partitions(
    instance: dg.DagsterInstance, repository: Repository, tip: str, backfilled: Collection[str]
) -> dict[str, Commit]:
    """Make the partitions follow the branch, oldest first, and return their commits by key."""
    name = str(COMMITS.name)
    current = list(instance.get_dynamic_partitions(name))
    offered = {key.partition(" ")[0] for key in current}
    line = first_parents(repository, tip)
    on_line = {commit.id for commit in line}
    days: dict[Commit, str] = {}
    # Backfilled commits of other branches come first, where no range of this one includes them.
    for commit_id in backfilled:
        if commit_id not in on_line:
            with suppress(NightbenchError):  # git no longer has it.
                days |= first_parents(repository, commit_id, 1)
    latest = set(list(line)[-_LATEST_OFFERED:])
    for commit, day in line.items():
        if commit in latest or commit.id in backfilled or commit.short in offered:
            days[commit] = day
    wanted = {partition_key(commit, day): commit for commit, day in days.items()}
    # Dagster lists partitions in the order in which they were added. Their events outlive them.
    keys, in_place = list(wanted), 0
    for key in current:
        if keys[in_place : in_place + 1] == [key]:
            in_place += 1
        else:
            instance.delete_dynamic_partition(name, key)
    instance.add_dynamic_partitions(name, keys[in_place:])
    return wanted


def _is_shown(instance: dg.DagsterInstance, event: dg.AssetMaterialization) -> bool:
    of_partition = dg.AssetRecordsFilter(dg.AssetKey(ASSET), [str(event.partition)])
    return any(
        shown.metadata.get(MEASURED_AT) == event.metadata[MEASURED_AT]
        for record in instance.fetch_materializations(of_partition, limit=1).records
        if (shown := record.asset_materialization)
    )
