"""The sensors that post alerts, and send what waits for MongoDB."""

from datetime import UTC, datetime, timedelta

import dagster as dg

from dagster_nightbench.resources.nightbench import Nightbench, NightbenchResource
from nightbench.errors import NightbenchError
from nightbench.history.mongo.endpoint import why_off
from nightbench.runs import NIGHTLY_JOB
from nightbench.settings.loading import Settings

_INTERVAL_S = 120
_RUNS_LOOKED_AT = 100
_LONGEST_WAIT_FOR_A_CAUSE = timedelta(hours=8)


def build_alerts_sensors(settings: Settings) -> list[dg.SensorDefinition]:
    statuses = dg.DefaultSensorStatus

    @dg.sensor(
        minimum_interval_seconds=_INTERVAL_S,
        default_status=statuses.RUNNING if settings.alerts.enabled else statuses.STOPPED,
        description="Posts once when a regression opens or closes, and when a nightly run fails "
        "or none has finished for too long.",
    )
    def webhook_alerts(
        context: dg.SensorEvaluationContext, nightbench: Nightbench
    ) -> dg.SkipReason:
        return dg.SkipReason(_post_news(context, nightbench))

    return [webhook_alerts]


def _post_news(context: dg.SensorEvaluationContext, nightbench: NightbenchResource) -> str:
    # These import numpy, which loading the definitions can do without.
    from nightbench.render.alerts.messages import EndedRun
    from nightbench.render.alerts.sending import send_alerts
    from nightbench.render.alerts.webhook import URL_VARIABLE, webhook_url

    url = webhook_url()
    if url is None:
        return f"Set {URL_VARIABLE} to switch alerts on."
    ended = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
    records = context.instance.get_run_records(
        dg.RunsFilter(job_name=NIGHTLY_JOB, statuses=ended), limit=_RUNS_LOOKED_AT
    )
    # A killed run stays STARTED, and must not hold an alert back for good.
    recently = datetime.now(UTC) - _LONGEST_WAIT_FOR_A_CAUSE
    started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], created_after=recently)
    delivery = send_alerts(
        url,
        nightbench.home,
        nightbench.history.rules(),
        nightbench.settings.alerts,
        nightbench.settings.report,
        from_dagster=[
            EndedRun(run.dagster_run.run_id, run.create_timestamp, run.dagster_run.is_failure)
            for run in records
        ],
        running={run.run_id for run in context.instance.get_runs(started)},
    )
    if delivery.problem:
        context.log.warning(delivery.describe())
    return delivery.describe()


_OUTBOX_INTERVAL_S = 300
# Dagster ends an evaluation after 60 s.
_OUTBOX_BUDGET_S = 20


@dg.sensor(
    minimum_interval_seconds=_OUTBOX_INTERVAL_S, default_status=dg.DefaultSensorStatus.RUNNING
)
def mongo_outbox(nightbench: Nightbench) -> dg.SkipReason:
    """Sends what waits in the outbox. It starts no run, so an outage fills no list of runs."""
    try:
        delivery = nightbench.mongo.push(_OUTBOX_BUDGET_S)
    except NightbenchError as error:
        return dg.SkipReason(str(error))
    return dg.SkipReason(why_off(nightbench.settings.mongo) if delivery is None else str(delivery))
