"""The asset that follows a slowdown to its cause, in the night that measured it."""

import logging
from functools import partial

import dagster as dg

from dagster_nightbench.resources.history import HISTORY_ASSET
from dagster_nightbench.resources.metadata import outcome_metadata
from dagster_nightbench.resources.nightbench import Nightbench, NightbenchResource
from dagster_nightbench.resources.order import Context
from dagster_nightbench.resources.steps import log_progress
from nightbench.errors import describe
from nightbench.history.records import Run
from nightbench.redaction import redact
from nightbench.runs import GATE_JOB, HISTORY_GROUP
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings
from nightbench.steps import Outcome

ASSET = "investigations"
_GRACE_S = 20.0


@dg.asset(group_name=HISTORY_GROUP, kinds={"python"}, deps=[HISTORY_ASSET])
def investigations(
    context: dg.AssetExecutionContext, nightbench: Nightbench
) -> dg.MaterializeResult[None]:
    """Why it got slower. One row is one series, and the commit, library or machine to blame."""
    return dg.MaterializeResult(metadata=outcome_metadata(investigate_run(context, nightbench)))


def investigate_run(context: Context, nightbench: NightbenchResource) -> Outcome:
    """Compare what this run measured with its references, and find the causes."""
    try:
        return _investigate(context, nightbench)
    except Exception as error:  # The checks and the report must still follow.
        summary = redact(f"The investigation stopped: {describe(error)}")
        log_progress(context, ASSET, logging.WARNING, summary)
        return Outcome(numbers={"steps": 0}, facts={"summary": summary})


def _investigate(context: Context, nightbench: NightbenchResource) -> Outcome:
    settings, history, home = nightbench.settings, nightbench.history, nightbench.home
    run, log = history.current_run(context), partial(log_progress, context, ASSET)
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
        night = run_in_child(work, on_log=log, grace_s=_GRACE_S)
    with history.open() as store:
        causes = assess(store, history.rules(), run.id).causes
    for cause, _ in causes if night.steps else ():
        log(logging.WARNING, cause.summary)
    return Outcome(
        numbers={"causes": len(causes), "steps": night.steps},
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
