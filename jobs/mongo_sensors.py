"""The sensor that drains the outbox once MongoDB is back."""

import dagster as dg

from nightbench.errors import NightbenchError
from nightbench.history.mongo.endpoint import why_off
from resources.mongo import MongoResource

_OUTBOX_INTERVAL_S = 300
# Dagster ends an evaluation after 60 s.
_OUTBOX_BUDGET_S = 20


@dg.sensor(
    minimum_interval_seconds=_OUTBOX_INTERVAL_S, default_status=dg.DefaultSensorStatus.RUNNING
)
def mongo_outbox(mongo: MongoResource) -> dg.SkipReason:
    """Sends what waits in the outbox. It starts no run, so an outage fills no list of runs."""
    try:
        delivery = mongo.push(_OUTBOX_BUDGET_S)
    except NightbenchError as error:
        return dg.SkipReason(str(error))
    return dg.SkipReason(why_off(mongo.settings()) if delivery is None else str(delivery))
