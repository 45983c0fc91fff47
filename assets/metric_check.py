"""The regression check that a team puts on a number in the metadata of its own asset."""

import math
import re
from datetime import UTC, datetime
from typing import Any, Literal

import dagster as dg

from dagster_nightbench.assets.checks import check_result
from dagster_nightbench.resources.history import HISTORY_ASSET
from dagster_nightbench.resources.nightbench import Nightbench
from dagster_nightbench.resources.order import one_step_at_a_time, planned_assets
from nightbench.errors import InputError
from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import suggest
from nightbench.history.records import imported_entry, series_of
from nightbench.model import Measurement, Parameters
from nightbench.steps import Outcome

_MOST_MATERIALIZATIONS = 1000


def regression_check(
    asset: dg.AssetsDefinition | dg.AssetKey | str,
    metric: str,
    *,
    better: Literal["higher", "lower"] | None = None,
    unit: str = "",
    blocking: bool = False,
) -> dg.AssetChecksDefinition:
    """Build a check that records a number of an asset's metadata, and fails when it gets worse.

    The series is named after the asset's key, with dots for its slashes. Each partition has a
    series of its own, unless it is a window of time. Without ``better``, a well-known name or unit
    decides, and otherwise a change either way fails. With ``blocking``, a value past the baseline
    stops the assets downstream at once, before later runs have confirmed it.
    """
    if better not in ("higher", "lower", None):
        raise InputError(f"better cannot be {better!r}", remedy='Write "higher" or "lower".')
    key = dg.AssetKey.from_user_string(asset) if isinstance(asset, str) else asset
    key = key if isinstance(key, dg.AssetKey) else key.key
    name = re.sub(r"\W", "_", f"no_regression_in_{metric}", flags=re.ASCII)
    direction: dict[str, Any] = {"lower_is_better": better == "lower"} if better else {}

    @dg.asset_check(
        asset=key, name=name, blocking=blocking, description=f"Fails when {metric} gets worse."
    )
    def check(
        context: dg.AssetCheckExecutionContext, nightbench: Nightbench
    ) -> dg.AssetCheckResult:
        from nightbench.history.review.assessment import assess  # It loads numpy.
        from nightbench.render.standing import Standing, standing_of

        op, history = context.op_execution_context, nightbench.history
        try:
            values = _read_values(op, key, metric)
        except InputError as error:
            return check_result(Standing("error", str(error)), key, name, {})
        with one_step_at_a_time(nightbench.home, op.run_id), history.open() as store:
            run, keys = history.current_run(op), set()
            for identity, (parameters, value) in values.items():
                fields = {"metric": metric, "unit": unit, "parameters": parameters, **direction}
                found = Measurement(benchmark=".".join(key.path), samples=[value], **fields)
                outcome, now = Outcome(measurements=[found]), datetime.now(UTC)
                # Like an imported result, it is not retired by the runs that do not measure it.
                entry = imported_entry(identity, run.id, now, found.benchmark, parameters, outcome)
                store.record(run, entry)  # It skips a value that an earlier check has recorded.
                recorded_in = store.find("run", store.find("entry", identity).run_id)
                keys.add(series_of(found, entry, recorded_in).key)
            if dg.AssetKey(HISTORY_ASSET) not in planned_assets(op):
                store.conclude(run)
                nightbench.refresh_report(context.log)
            review = assess(store, history.rules(), run.id)
        assessments = [found for found in review.assessments if found.series.key in keys]
        standing = standing_of(review, assessments)
        if blocking and any(found.looks_worse and not found.muted for found in assessments):
            standing = Standing("error", standing.summary, standing.tables)
        return check_result(standing, key, name, nightbench.report_link())

    return check


def _read_values(
    context: dg.OpExecutionContext, key: dg.AssetKey, metric: str
) -> dict[str, tuple[Parameters, float]]:
    """Return the values of this run, or else the latest one, by an id of the materialization."""
    records = context.instance.fetch_materializations(key, limit=_MOST_MATERIALIZATIONS).records
    own = [record for record in records if record.run_id == context.run_id]
    if not records:
        raise InputError(f"{key.to_user_string()} has no value yet", remedy="Materialize it.")
    partitions = context.job_def.asset_layer.get(key).partitions_def
    is_time = isinstance(partitions, dg.TimeWindowPartitionsDefinition)
    values = {}
    for record in reversed(own or records[:1]):
        assert record.asset_materialization
        metadata, partition = record.asset_materialization.metadata, record.partition_key
        if metric not in metadata:
            remedy = suggest(metric, metadata, "Return it in the asset's metadata.")
            raise InputError(f"the asset's metadata has no {metric}", remedy=remedy)
        value = metadata[metric].value
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise InputError(f"{metric} is {value!r}", remedy="Give it as a finite int or float.")
        parameters: Parameters = {"partition": partition} if partition and not is_time else {}
        identity = hash_value([key.path, metric, partition, record.run_id, record.timestamp])
        values[identity] = parameters, float(value)
    return values
