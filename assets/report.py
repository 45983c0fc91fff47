"""The report, and the check that gates CI."""

import atexit
import sys
from pathlib import Path

import dagster as dg

from dagster_nightbench.assets.history import review_counts
from dagster_nightbench.resources.history import HistoryResource
from dagster_nightbench.resources.nightbench import Nightbench
from dagster_nightbench.resources.steps import AssetEvents
from nightbench.runs import GATE_JOB, HISTORY_GROUP

GATE_CHECK = "ci_gate_passes"


@dg.asset(
    group_name=HISTORY_GROUP,
    kinds={"html"},
    deps=["regressions"],
    check_specs=[
        dg.AssetCheckSpec(
            GATE_CHECK,
            asset="benchmark_report",
            blocking=True,
            description="In the ci_gate job, no benchmark got slower. Other jobs pass it.",
        )
    ],
)
def benchmark_report(context: dg.AssetExecutionContext, nightbench: Nightbench) -> AssetEvents:
    """One page that says what got slower or broke. One row is a regression or a failure."""
    from nightbench.render.report.page import report_page, write_report  # It loads numpy.

    home, history, settings = nightbench.home, nightbench.history, nightbench.settings.report
    if context.job_name == GATE_JOB:
        check = _judge(context, history)
    else:
        why = f"Only the job {GATE_JOB} can fail this check."
        check = dg.AssetCheckResult(check_name=GATE_CHECK, passed=True, description=why)
    written = write_report(home, history.rules(), settings, context.run.run_id)
    yield dg.MaterializeResult(
        metadata={
            **review_counts(written.review),
            "summary": dg.MetadataValue.md(written.markdown),
            "report": dg.MetadataValue.path(report_page(home)),
            **nightbench.report_link(),
        },
        check_results=[check],
    )


def _judge(context: dg.AssetExecutionContext, history: HistoryResource) -> dg.AssetCheckResult:
    from nightbench.compare.ci_gate import comparison_of_run
    from nightbench.render.comparison import headline
    from nightbench.render.comparison_files import summary_file, write_gate_files

    home, run = Path(history.home), history.current_run(context)
    with history.open() as store:
        comparison = comparison_of_run(store, run.id, history.rules())
        if not comparison.passed:
            store.merge(run.model_copy(update={"status": "failed"}))
    markdown, _ = write_gate_files(comparison, home)
    # In CI's log, Dagster's own messages and traceback would otherwise bury the verdict.
    verdict = f"\nThe gate's summary is in {summary_file(home)}\n{headline(comparison)}"
    atexit.register(print, verdict, file=sys.__stderr__)
    return dg.AssetCheckResult(
        check_name=GATE_CHECK,
        passed=comparison.passed,
        description=headline(comparison),
        metadata={"verdict": comparison.verdict, "summary": dg.MetadataValue.md(markdown)},
    )
