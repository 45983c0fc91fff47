"""The job that fails a CI build when a benchmark got slower."""

from collections.abc import Sequence

import dagster as dg

from dagster_nightbench.assets.checks import REGRESSION_CHECK, checked_keys
from dagster_nightbench.assets.gate import gate_comparison, gated_assets
from dagster_nightbench.jobs.benchmarks import AssetJob, in_groups
from nightbench.errors import InputError
from nightbench.runs import GATE_JOB, HISTORY_GROUP
from nightbench.settings.loading import Settings


def build_gate_job(settings: Settings, assets: Sequence[dg.AssetsDefinition]) -> AssetJob:
    selection: dg.AssetSelection = dg.AssetSelection.assets(gate_comparison)
    try:
        names = gated_assets(settings)
    except InputError as error:  # The gate fails with it when it runs, and other jobs still load.
        return dg.define_asset_job(GATE_JOB, selection, description=f"This job will fail: {error}")
    keys = [key for asset in assets for key in asset.keys if key.path[-1] in names]
    needed = dg.AssetSelection.assets(*keys).upstream() & dg.AssetSelection.assets(*assets)
    # The gate has a check of its own, which compares with the change's base.
    nightly_checks = [dg.AssetCheckKey(key, REGRESSION_CHECK) for key in checked_keys(assets)]
    selection |= needed | in_groups(assets, [HISTORY_GROUP])
    return dg.define_asset_job(
        GATE_JOB,
        selection - dg.AssetSelection.checks(*nightly_checks),
        description="Measures the chosen benchmarks, and fails if one has become slower.",
    )
