"""The assets that follow every workload: the history, its regressions and its export."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import dagster as dg

from dagster_nightbench.resources.artifacts import IO_MANAGER
from dagster_nightbench.resources.history import HISTORY_ASSET, TIMED_TAG, HistoryResource
from dagster_nightbench.resources.metadata import outcome_metadata
from dagster_nightbench.resources.nightbench import Nightbench
from dagster_nightbench.resources.order import Context, planned_assets, priority, wait_for
from dagster_nightbench.resources.steps import AssetEvents, log_progress
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.figures import Cell, Table
from nightbench.history.mongo.endpoint import why_off
from nightbench.history.records import SKIPPED_ERROR, Entry
from nightbench.runs import HISTORY_GROUP
from nightbench.steps import Outcome

if TYPE_CHECKING:
    from nightbench.history.review.assessment import Review

LAST = -1_000_000
"""The priority of ``benchmark_history``. What must follow it has a lower one."""
REVIEW_CHECK = dg.AssetCheckKey(dg.AssetKey("regressions"), "no_open_regression")
_EXPORT_BUDGET_S = 60
_PREVIEW_ROWS = 100

Specs = dict[dg.AssetKey, dg.AssetSpec]


def build_history_assets(
    workloads: Sequence[dg.AssetsDefinition],
) -> tuple[dg.AssetSpec, list[dg.AssetsDefinition]]:
    """Return the external asset that stands for what the steps record, and the assets after it.

    With that asset between them, the history is in the workloads' lineage and needs none of them:
    it runs after one has failed, and in a job that holds only some.
    """
    specs = {asset.key: asset.get_asset_spec() for asset in workloads}
    measurements = dg.AssetSpec(
        "recorded_measurements",
        deps=[key for key, spec in specs.items() if TIMED_TAG in spec.tags],
        group_name=HISTORY_GROUP,
        kinds={"sqlite"},
        description="What each benchmark writes to the history as it ends, in any run.",
    )

    @dg.asset(
        name=HISTORY_ASSET,
        deps=[measurements],
        group_name=HISTORY_GROUP,
        kinds={"sqlite"},
        op_tags=priority(LAST),
        io_manager_key=IO_MANAGER,
    )
    def close_run(context: dg.AssetExecutionContext, nightbench: Nightbench) -> AssetEvents:
        """Every result so far. One row is one metric of one benchmark in one run."""
        wait_for(context, specs)
        entries = _record_silence(context, nightbench.history, specs)
        try:
            nightbench.mongo.bring_uploads(nightbench.settings.history, nightbench.settings.folder)
        except NightbenchError as error:  # The next run brings them.
            warning = f"What DBExporter uploaded was not read: {describe(error)}"
            log_progress(context, HISTORY_ASSET, logging.WARNING, warning)
        try:
            pruned = nightbench.artifacts.store().prune(nightbench.artifacts.keep_days)
        except (OSError, ValueError) as error:  # The report must still be written.
            context.log.warning(f"Old artifacts were not pruned: {describe(error)}")
            pruned = 0
        yield dg.MaterializeResult(metadata=outcome_metadata(_describe(entries, pruned)))

    return measurements, [close_run, regressions, mongo_export]


def _record_silence(context: Context, history: HistoryResource, specs: Specs) -> list[Entry]:
    """Record the timed assets that did not report, and the run's status. Return its entries."""
    run, planned = history.current_run(context), planned_assets(context)
    with history.open() as store, store.transaction():
        entries = {entry.name: entry for entry in store.entries(run.id)}
        failed = {name for name, entry in entries.items() if entry.failed}
        for key, spec in specs.items():
            if TIMED_TAG in spec.tags and key in planned and key.path[-1] not in entries:
                cause = next((name for name in _upstream(key, specs) if name in failed), None)
                error = f"{SKIPPED_ERROR} {cause} failed" if cause else "did not report"
                blank = history.blank_entry(context, spec)
                store.record(run, blank.model_copy(update={"error": error}))
        declared = {key.path[-1] for key in specs}
        undeclared = [name for name in store.assets() if name not in declared]
        store.conclude(run.model_copy(update={"undeclared": undeclared}))
        return store.entries(run.id)


def _upstream(key: dg.AssetKey, specs: Specs) -> Iterator[str]:
    for dependency in specs[key].deps:
        if dependency.asset_key in specs:
            yield from _upstream(dependency.asset_key, specs)
            yield dependency.asset_key.path[-1]


def _describe(entries: list[Entry], pruned: int) -> Outcome:
    measurements = [found for entry in entries for found in entry.outcome.measurements]
    records: list[dict[str, Cell]] = [
        {
            "benchmark": found.benchmark,
            "metric": found.metric,
            "median": found.value,
            "spread": found.spread,
            "unit": found.unit,
            "parameters": ", ".join(f"{key}={value}" for key, value in found.parameters.items()),
        }
        for found in measurements[:_PREVIEW_ROWS]
    ]
    failed = [entry.name for entry in entries if entry.failed]
    return Outcome(
        numbers={
            "measurements": len(measurements),
            "pruned_artifacts": pruned,
        },
        facts={"failed in this run": ", ".join(failed)} if failed else {},
        tables=[Table.from_records("This run", records)] if measurements else [],
    )


@dg.asset(
    group_name=HISTORY_GROUP,
    kinds={"numpy"},
    op_tags=priority(LAST - 1),
    deps=["investigations"],
    check_specs=[
        dg.AssetCheckSpec(
            REVIEW_CHECK.name,
            asset="regressions",
            description="Warns until each regression is fixed, accepted or muted, "
            "and while a slowdown is not ruled out.",
        )
    ],
)
def regressions(context: dg.AssetExecutionContext, nightbench: Nightbench) -> AssetEvents:
    """What got worse. One row is one series that is worse than its baseline."""
    from nightbench.history.review.assessment import assess  # It loads numpy.
    from nightbench.render.regressions import causes_table, review_tables, review_warnings

    wait_for(context, [dg.AssetKey(HISTORY_ASSET)])  # A selection may lack the asset between them.
    with nightbench.history.open() as store:
        review = assess(store, nightbench.history.rules(), context.run.run_id)
    check = review_check(review)
    outcome = Outcome(
        numbers={
            **review_counts(review),
            "causes": len(review.causes),
            "series_without_baseline": len(review.lacking_baseline),
            "muted_series": len(review.with_verdict("muted")),
        },
        facts={"summary": str(check.description)},
        warnings=review_warnings(review),
        tables=[
            table.model_copy(update={"rows": table.rows[:_PREVIEW_ROWS]})
            for table in (causes_table(review.causes), *review_tables(review))
            if table.rows
        ],
    )
    yield dg.MaterializeResult(metadata=outcome_metadata(outcome), check_results=[check])


def review_counts(review: "Review") -> dict[str, int]:
    """Return the counts that every page shows."""
    return {
        "open_regressions": len(review.regressions),
        "failing_benchmarks": len(review.failures),
        "series": len(review.assessments),
    }


def review_check(review: "Review") -> dg.AssetCheckResult:
    from nightbench.render.regressions import review_headline

    passed = review.is_within_baselines and not review.suspected
    return _warning_check(REVIEW_CHECK.name, passed, review_headline(review))


@dg.asset(
    group_name=HISTORY_GROUP,
    kinds={"mongodb"},
    deps=[HISTORY_ASSET],
    check_specs=[
        dg.AssetCheckSpec(
            "outbox_is_empty",
            asset="mongo_export",
            description="Warns while documents wait for the server. None is lost meanwhile.",
        )
    ],
)
def mongo_export(context: dg.AssetExecutionContext, nightbench: Nightbench) -> AssetEvents:
    """The team's shared copy. One document is one run of one benchmark."""
    mongo = nightbench.mongo
    numbers: dict[str, int | float] = {"sent": 0, "waiting": 0, "rejected": 0}
    try:
        delivery = mongo.push(_EXPORT_BUDGET_S)
    except InputError as error:
        summary, passed = str(error), False
    else:
        summary, passed = why_off(mongo.settings()), not mongo.enabled
        if delivery is not None:
            summary, passed = str(delivery), delivery.complete
            rejected = len(delivery.rejections)
            numbers = {"sent": delivery.sent, "waiting": delivery.waiting, "rejected": rejected}
    if not passed:
        log_progress(context, "mongo_export", logging.WARNING, summary)
    outcome = Outcome(numbers=numbers, facts={"summary": summary})
    check = _warning_check("outbox_is_empty", passed, summary)
    yield dg.MaterializeResult(metadata=outcome_metadata(outcome), check_results=[check])


def _warning_check(name: str, passed: bool, description: str) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=name, passed=passed, severity=dg.AssetCheckSeverity.WARN, description=description
    )
