"""The asset that follows a slowdown to its cause, in the night that measured it."""

import logging
from functools import partial
from pathlib import Path

import dagster as dg

from dagster_nightbench.resources.history import HISTORY_ASSET, HistoryResource
from dagster_nightbench.resources.section import Resource
from dagster_nightbench.resources.steps import outcome_metadata
from nightbench.errors import describe
from nightbench.history.records import Run
from nightbench.redaction import redact
from nightbench.runs import GATE_JOB, HISTORY_GROUP, announce
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings
from nightbench.settings.tables import InvestigateSettings
from nightbench.steps import Outcome

ASSET = "investigations"
_GRACE_S = 20.0


def build_investigations_asset(settings: Settings) -> dg.AssetsDefinition:
    @dg.asset(name=ASSET, group_name=HISTORY_GROUP, kinds={"python"}, deps=[HISTORY_ASSET])
    def investigations(
        context: dg.AssetExecutionContext,
        history: HistoryResource,
        investigate: dg.ResourceParam[Resource],
    ) -> dg.MaterializeResult[None]:
        """Why it got slower. One row is one series, and the commit, library or machine to blame."""
        try:
            # The Launchpad may have changed these two for this run.
            tables = {
                "investigate": investigate.plain(InvestigateSettings),
                "history": history.settings(),
            }
            outcome = _investigate(context, settings.model_copy(update=tables), history)
        except Exception as error:  # The history's own checks and the report must still follow.
            summary = redact(f"The investigation stopped: {describe(error)}")
            _log(context, logging.WARNING, summary)
            outcome = Outcome(numbers={"steps": 0}, facts={"summary": summary})
        return dg.MaterializeResult(metadata=outcome_metadata(outcome))

    return investigations


def _investigate(
    context: dg.AssetExecutionContext, settings: Settings, history: HistoryResource
) -> Outcome:
    run, home = history.current_run(context), Path(history.home)
    if reason := _why_not(settings, run):
        return Outcome(
            numbers={"steps": 0}, facts={"summary": f"Nothing was investigated: {reason}."}
        )
    # These load numpy, which loading the definitions can do without.
    from nightbench.compare.night.investigation import Night, has_work, investigate
    from nightbench.compare.night.queue import Scope
    from nightbench.history.review.assessment import assess
    from nightbench.render.regressions import causes_table, night_headline

    with history.open() as store:
        scope = Scope(run.testbed, run.id if store.has_entries(run.id) else None)
    night = Night()
    if has_work(settings, home, scope):
        work = partial(investigate, settings, home, scope)
        night = run_in_child(work, on_log=partial(_log, context), grace_s=_GRACE_S)
    with history.open() as store:
        causes = assess(store, history.rules(), run.id).causes
    for cause, _ in causes if night.steps else ():
        _log(context, logging.WARNING, cause.summary)
    return Outcome(
        numbers={"open_findings": len(causes), "steps": night.steps},
        facts={"summary": night_headline(night, causes)},
        tables=[causes_table(causes)] if causes else [],
        warnings=night.warnings,
    )


def _why_not(settings: Settings, run: Run) -> str | None:
    if not settings.investigate.enabled:
        return "investigate.enabled is false"
    if run.job == GATE_JOB or not run.feeds_baseline:
        return "this run feeds no baseline"
    return None if run.commit_time else "git names no commit here (`git log` says why)"


def _log(context: dg.AssetExecutionContext, level: int, message: str) -> None:
    message = redact(message)
    context.log.log(level, message)
    announce(context.run.run_id, ASSET, level, message)
