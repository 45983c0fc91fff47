"""The asset in which the job ``ci_gate`` measures a change beside its base."""

from functools import partial
from pathlib import Path

import dagster as dg

from dagster_nightbench.resources.history import HistoryResource
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings

GATE_ASSET = "gate_comparison"


def build_gate_asset(settings: Settings) -> dg.AssetsDefinition:
    # It runs first, so that the benchmarks' own assets can record what it measured.
    @dg.asset(
        name=GATE_ASSET, group_name="gate", kinds={"python"}, op_tags={"dagster/priority": "1"}
    )
    def gate_comparison(
        context: dg.AssetExecutionContext, history: HistoryResource
    ) -> dg.MaterializeResult[None]:
        """Your own benchmarks, measured beside the base of the change. One row is one series."""
        from nightbench.compare.ci_gate import compare_with_base  # numpy is slow to import.
        from nightbench.render.comparison import comparison_document
        from nightbench.render.markdown import to_markdown

        # The Launchpad may have changed the [history] table for this run.
        current = settings.model_copy(update={"history": history.settings()})
        work = partial(compare_with_base, current, Path(history.home), context.run.run_id)
        saved = run_in_child(work, on_log=context.log.log) if settings.benchmarks else work()
        summary = "None of your own benchmarks was compared with a base."
        if saved.assets:
            summary = to_markdown(comparison_document(saved.comparison))
        return dg.MaterializeResult(
            metadata={
                "results": len(saved.comparison.results),
                "summary": dg.MetadataValue.md(summary),
            }
        )

    return gate_comparison
