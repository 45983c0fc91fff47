"""The job that fails a CI build when a benchmark got slower."""

from collections.abc import Sequence

import dagster as dg

from dagster_nightbench.assets.gate import GATE_ASSET
from dagster_nightbench.jobs.benchmarks import AssetJob
from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.runs import GATE_JOB, HISTORY_GROUP
from nightbench.settings.loading import Settings
from nightbench.workloads.registry import installed_workloads, known_workloads


def build_gate_job(settings: Settings, assets: Sequence[dg.AssetsDefinition]) -> AssetJob:
    choices = _choices(settings, assets)
    chosen = settings.gate.benchmarks or (
        ["custom"] if settings.benchmarks else installed_workloads()
    )
    selection: dg.AssetSelection = dg.AssetSelection.groups(
        HISTORY_GROUP
    ) | dg.AssetSelection.assets(GATE_ASSET)
    for name in chosen:
        if name in known_workloads():
            known_workloads()[name].require_installed()
        if name not in choices:
            raise InputError(
                f"there is no workload, asset or benchmark {name}",
                path=settings.file,
                place="gate.benchmarks",
                remedy=suggest(name, choices),
            )
        selection |= choices[name].upstream()
    return dg.define_asset_job(
        GATE_JOB,
        selection,
        description="Measures the chosen benchmarks, and fails if one has become slower.",
    )


def _choices(
    settings: Settings, assets: Sequence[dg.AssetsDefinition]
) -> dict[str, dg.AssetSelection]:
    workloads = installed_workloads()
    keys = [spec.key for asset in assets for spec in asset.specs if spec.group_name in workloads]
    return {
        **{workload: dg.AssetSelection.groups(workload) for workload in workloads},
        **{key.to_user_string(): dg.AssetSelection.assets(key) for key in keys},
        **{
            name: dg.AssetSelection.assets(benchmark.asset_name)
            for benchmark in declared_benchmarks(settings)
            for name in (benchmark.name, benchmark.series_name)
        },
    }
