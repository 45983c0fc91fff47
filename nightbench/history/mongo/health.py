"""Whether the export works."""

from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.history.mongo.endpoint import configured_endpoint, why_off
from nightbench.settings.tables import URI_VARIABLE, MongoSettings


def check_mongo(settings: MongoSettings, home: Path) -> str:
    """A one-line finding, or an error with a remedy."""
    endpoint = configured_endpoint(settings)
    if endpoint is None:
        if settings.enabled:
            raise NightbenchError(
                "the settings have a [mongo] table, but there is no connection string",
                remedy=f"Set {URI_VARIABLE}.",
            )
        return why_off(settings)

    from nightbench.history.mongo.connection import connected  # pymongo is slow to import.
    from nightbench.history.mongo.outbox import SHARED, Outbox

    with connected(endpoint, settings.timeout_s) as database:
        database[endpoint.collection].find_one({}, {"_id": True})
        version = database.client.server_info()["version"]
    with Outbox(home) as outbox:
        waiting, rejections = outbox.count(SHARED), outbox.rejections(SHARED)
    if rejections:
        raise NightbenchError(
            f"MongoDB at {endpoint} rejected {len(rejections)} documents: {rejections[0]}",
            remedy="Mend the cause, and run `nightbench history push`.",
        )
    return f"MongoDB {version} at {endpoint}; documents in the outbox: {waiting}"
