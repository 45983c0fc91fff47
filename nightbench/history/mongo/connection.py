"""Connects to MongoDB with short timeouts, and keeps passwords out of the driver's errors."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pymongo import MongoClient, WriteConcern
from pymongo.database import Database
from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

from nightbench.errors import InputError, NightbenchError
from nightbench.history.mongo.endpoint import Endpoint

MongoDatabase = Database[dict[str, Any]]

_logger = logging.getLogger(__name__)
_READ_TIMEOUT_FACTOR = 10
_DENIED = (13, 18)
# A document leaves the outbox once acknowledged, so it must survive the server's crash.
_DURABLE = WriteConcern(w="majority", j=True)


@contextmanager
def connected(endpoint: Endpoint, timeout_s: float) -> Iterator[MongoDatabase]:
    milliseconds = max(round(timeout_s * 1000), 1)
    try:
        # The driver warns of an option that it drops, and may quote its value.
        with warnings.catch_warnings(record=True, action="always") as dropped:
            client: MongoClient[dict[str, Any]] = MongoClient(
                endpoint.uri,
                connect=False,
                timeoutMS=milliseconds,
                connectTimeoutMS=milliseconds,
                serverSelectionTimeoutMS=milliseconds,
            )
        for text in {str(item.message) for item in dropped if item.category is UserWarning}:
            _logger.warning("The MongoDB address: %s", endpoint.hide_password(text))
        database = client.get_database(endpoint.database, write_concern=_DURABLE)
    except (PyMongoError, ValueError, OSError) as error:
        raise InputError(
            f"the MongoDB address cannot be used ({explain(error, endpoint)})", remedy="Correct it."
        ) from None
    try:
        with client:
            yield database
    except PyMongoError as error:
        if isinstance(error, ConnectionFailure) or error.timeout:
            problem, remedy = "does not answer", "Check the server and the network."
        elif isinstance(error, OperationFailure) and error.code in _DENIED:
            problem, remedy = "denies access", "Check the user, its password and its authSource."
        else:
            problem, remedy = "gave an error", "See the server's log."
        raise NightbenchError(
            f"MongoDB at {endpoint} {problem} ({explain(error, endpoint)})", remedy=remedy
        ) from None


@contextmanager
def connected_for_reading(endpoint: Endpoint, timeout_s: float) -> Iterator[MongoDatabase]:
    """Connect with a longer timeout for large reads, once the server has answered a ping."""
    with connected(endpoint, timeout_s) as database:
        database.command("ping")
    with connected(endpoint, timeout_s * _READ_TIMEOUT_FACTOR) as database:
        yield database


def explain(error: Exception, endpoint: Endpoint) -> str:
    """Return the driver's message without its dump of the topology."""
    text = str(error)
    for appendix in (" (configured timeouts", ", Timeout: ", ", full error: "):
        text = text.partition(appendix)[0]
    return endpoint.hide_password(text)
