"""The asset in which the job ``ci_gate`` measures a change beside its base."""

from functools import partial

import dagster as dg

from dagster_nightbench.resources.nightbench import Nightbench
from dagster_nightbench.resources.order import one_step_at_a_time, priority
from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings
from nightbench.workloads.registry import installed_workloads, known_workloads


# It runs first, so that the benchmarks' own assets can record what it measured.
@dg.asset(group_name="gate", kinds={"python"}, op_tags=priority(1))
def gate_comparison(
    context: dg.AssetExecutionContext, nightbench: Nightbench
) -> dg.MaterializeResult[None]:
    """Your own benchmarks, measured beside the base of the change. One row is one series."""
    from nightbench.compare.ci_gate import compare_with_base  # numpy is slow to import.
    from nightbench.render.comparison import comparison_document
    from nightbench.render.markdown import to_markdown

    settings, run_id = nightbench.settings, context.run.run_id
    try:
        gated_assets(settings)
    except InputError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    work = partial(compare_with_base, settings, nightbench.home, run_id)
    with one_step_at_a_time(nightbench.home, run_id):
        saved = run_in_child(work, on_log=context.log.log) if settings.benchmarks else work()
    summary = "None of your own benchmarks was compared with a base."
    if saved.assets:
        summary = to_markdown(comparison_document(saved.comparison))
    return dg.MaterializeResult(
        metadata={"results": len(saved.comparison.results), "summary": dg.MetadataValue.md(summary)}
    )


def gated_assets(settings: Settings) -> set[str]:
    """Return the names of the assets that ``gate.benchmarks`` chooses."""
    own = declared_benchmarks(settings)
    choices = {name: [step.name for step in one.steps] for name, one in known_workloads().items()}
    choices["custom"] = [benchmark.asset_name for benchmark in own]
    choices |= {asset: [asset] for name in installed_workloads() for asset in choices[name]}
    choices |= {name: [one.asset_name] for one in own for name in (one.name, one.series_name)}
    chosen = settings.gate.benchmarks or (["custom"] if own else installed_workloads())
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
    return {asset for name in chosen for asset in choices[name]}
