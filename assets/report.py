"""The report, and the check that gates CI."""

import atexit
import sys
from functools import partial
from pathlib import Path

import dagster as dg

from nightbench.runs import GATE_JOB, HISTORY_GROUP
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings
from nightbench.settings.tables import ReportSettings
from resources.history import HistoryResource
from resources.section import Resource
from resources.steps import AssetEvents

GATE_CHECK = "ci_gate_passes"


def build_report_asset(settings: Settings) -> dg.AssetsDefinition:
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
    def benchmark_report(
        context: dg.AssetExecutionContext, history: HistoryResource, report: Resource
    ) -> AssetEvents:
        """One page that says what got slower or broke. One row is a regression or a failure."""
        from nightbench.render.report.writing import (  # numpy is slow to import.
            report_page,
            write_report,
        )

        home = Path(history.home)
        if context.job_name == GATE_JOB:
            check = _judge(context, history, settings)
        else:
            why = f"Only the job {GATE_JOB} can fail this check."
            check = dg.AssetCheckResult(check_name=GATE_CHECK, passed=True, description=why)
        written = write_report(home, history.rules(), report.plain(ReportSettings))
        yield dg.MaterializeResult(
            metadata={
                "regressions": written.overview.number_of("regression"),
                "failures": written.overview.number_of("failed"),
                "series": written.series,
                "summary": dg.MetadataValue.md(written.markdown),
                "report": dg.MetadataValue.path(report_page(home)),
            },
            check_results=[check],
        )

    return benchmark_report


def _judge(
    context: dg.AssetExecutionContext, history: HistoryResource, settings: Settings
) -> dg.AssetCheckResult:
    from nightbench.compare.profiles.explain import explain
    from nightbench.comparison.gate_job import Paired, joined, judge_own_benchmarks
    from nightbench.history.review.gate import write_summary
    from nightbench.render.report.explained import write_explained

    home, run_id = Path(history.home), context.run.run_id
    settings = settings.model_copy(update={"history": history.settings()})  # The Launchpad's.
    judge = partial(judge_own_benchmarks, settings, home, run_id, explain)
    own = run_in_child(judge, on_log=context.log.log) if settings.benchmarks else None
    compared = own.record.compared if isinstance(own, Paired) else []
    whole = joined(own, history.examine_gate(context, compared), run_id)
    verdict, headline = whole.record.verdict, whole.record.headline
    passed = verdict == "passed" or (verdict != "failed" and settings.gate.inconclusive == "pass")
    if not passed:
        history.fail_run(context)
    whole.record.save(home)
    write_explained(whole.explained, home / "gate")
    _say_last(f"The gate's summary is in {write_summary(whole.markdown, home)}\n{headline}")
    return dg.AssetCheckResult(
        check_name=GATE_CHECK,
        passed=passed,
        description=headline,
        metadata={"verdict": verdict, "summary": dg.MetadataValue.md(whole.markdown)},
    )


def _say_last(text: str) -> None:
    """On a command line, Dagster's own log and traceback would otherwise bury the verdict."""
    if {"execute", "launch"} & set(sys.argv):
        atexit.register(print, f"\n{text}", file=sys.stderr)
