"""The check on each benchmark's asset, which shows what the history's review says about it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import dagster as dg

from dagster_nightbench.assets.history import LAST, REVIEW_CHECK, review_check
from dagster_nightbench.assets.investigations import investigate_run, investigations
from dagster_nightbench.resources.history import TIMED_TAG
from dagster_nightbench.resources.metadata import Metadata, outcome_metadata
from dagster_nightbench.resources.nightbench import Nightbench, NightbenchResource
from dagster_nightbench.resources.order import planned_assets, priority, wait_for
from nightbench.runs import CHECKS_STEP
from nightbench.steps import Outcome

if TYPE_CHECKING:
    from nightbench.history.review.assessment import Review
    from nightbench.render.standing import Standing

REGRESSION_CHECK = "no_regression"


def checked_keys(assets: Sequence[dg.AssetsDefinition]) -> list[dg.AssetKey]:
    """Return the keys of the assets that have the check."""
    return [spec.key for asset in assets for spec in asset.specs if TIMED_TAG in spec.tags]


def build_regression_checks(workloads: Sequence[dg.AssetsDefinition]) -> list[dg.AssetsDefinition]:
    """Build one step for all the checks. It has no inputs, so one failed asset skips none."""
    description = "Fails while the benchmark has an open regression, or its latest run failed."
    specs = [
        dg.AssetCheckSpec(REGRESSION_CHECK, asset=key, description=description)
        for key in checked_keys(workloads)
    ]
    outputs = {f"check_{number}": spec for number, spec in enumerate(specs)}
    earlier = {investigations.key, *(asset.key for asset in workloads)}

    @dg.op(
        name=CHECKS_STEP,
        tags=priority(LAST - 2),
        out={name: dg.Out(dg.Nothing, is_required=False) for name in outputs},
    )
    def check(
        context: dg.OpExecutionContext, nightbench: Nightbench
    ) -> Iterator[dg.AssetCheckResult]:
        wait_for(context, earlier)
        planned, run_id = planned_assets(context), context.run.run_id
        # A benchmark that is materialized alone must be compared with its reference too.
        is_alone = bool(planned & earlier) and investigations.key not in planned
        if is_alone and investigate_run(context, nightbench).numbers["steps"]:
            nightbench.refresh_report(context.log)
        keys = sorted(selected.asset_key for selected in context.selected_asset_check_keys)
        review, results = _evaluate(nightbench, keys, run_id)
        if REVIEW_CHECK.asset_key not in planned:  # Its check would contradict these.
            _report_changed(context.instance, {REVIEW_CHECK: review_check(review)})
        yield from results.values()

    if not specs:
        return []
    return [
        dg.AssetChecksDefinition.create(
            keys_by_input_name={},
            node_def=check,
            check_specs_by_output_name=outputs,
            can_subset=True,
        )
    ]


def report_checks(
    instance: dg.DagsterInstance, nightbench: NightbenchResource, keys: Collection[dg.AssetKey]
) -> int:
    """Report, outside any run, each evaluated check whose answer has changed. Return how many."""
    review, results = _evaluate(nightbench, keys)
    return _report_changed(instance, {**results, REVIEW_CHECK: review_check(review)})


def _report_changed(
    instance: dg.DagsterInstance, results: Mapping[dg.AssetCheckKey, dg.AssetCheckResult]
) -> int:
    changed = 0
    for key, result in results.items():
        record = instance.get_latest_asset_check_evaluation_record(key)
        shown = record and record.evaluation
        if not isinstance(shown, dg.AssetCheckEvaluation):  # It has not run, or is about to.
            continue
        if (shown.passed, shown.description) != (result.passed, result.description):
            evaluation = dg.AssetCheckEvaluation(
                key.asset_key,
                key.name,
                result.passed,
                metadata=result.metadata,
                target_materialization_data=shown.target_materialization_data,
                severity=result.severity,
                description=result.description,
            )
            instance.report_runless_asset_event(evaluation)
            changed += 1
    return changed


def check_result(
    standing: "Standing", key: dg.AssetKey, name: str, report_link: Metadata
) -> dg.AssetCheckResult:
    severities = dg.AssetCheckSeverity
    return dg.AssetCheckResult(
        asset_key=key,
        check_name=name,
        passed=standing.level == "ok",
        severity=severities.WARN if standing.level == "warning" else severities.ERROR,
        description=standing.summary,
        metadata=outcome_metadata(Outcome(tables=standing.tables)) | report_link,
    )


def _evaluate(
    nightbench: NightbenchResource, keys: Collection[dg.AssetKey], run_id: str | None = None
) -> tuple["Review", dict[dg.AssetCheckKey, dg.AssetCheckResult]]:
    from nightbench.history.review.assessment import assess  # It loads numpy.
    from nightbench.render.standing import standing_of

    history, link = nightbench.history, nightbench.report_link()
    with history.open() as store:
        review = assess(store, history.rules(), run_id)
        assets = {stored.series.key: stored.asset for stored in store.stored_series()}
    series, failures = defaultdict(list), defaultdict(list)
    for assessment in review.assessments:
        series[assets[assessment.series.key]].append(assessment)
    for event in review.unmatched_failures:
        failures[event.asset].append(event)
    results = {}
    for key in keys:
        standing = standing_of(review, series[key.path[-1]], failures[key.path[-1]])
        results[dg.AssetCheckKey(key, REGRESSION_CHECK)] = check_result(
            standing, key, REGRESSION_CHECK, link
        )
    return review, results
