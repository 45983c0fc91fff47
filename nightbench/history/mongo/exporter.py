"""Sends the results of any script to the collection that dashboards read."""

import json
import logging
from argparse import Namespace
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bson import ObjectId

from nightbench.errors import NightbenchError, describe
from nightbench.history.mongo.dashboard import finished_document, started_document
from nightbench.history.mongo.delivery import deliver
from nightbench.history.mongo.endpoint import Endpoint, parse_endpoint
from nightbench.history.mongo.outbox import Letter, Outbox
from nightbench.history.mongo.overflow import within_limit
from nightbench.history.mongo.sharing import destination_of
from nightbench.settings.loading import home_folder
from nightbench.settings.tables import MongoSettings

_logger = logging.getLogger(__name__)
_BUDGET_S = 60


class DBExporter:
    """One document: made now, so that a crash is visible, and finished by ``upload_results``.

    ``args["db_endpoint"]`` is the server, or None for no export. What the server does not take
    waits in the outbox under ``NIGHTBENCH_HOME``.
    """

    def __init__(self, args: Mapping[str, Any] | Namespace, worker_id: object) -> None:
        args = vars(args) if isinstance(args, Namespace) else args
        address = args.get("db_endpoint")
        self._endpoint = parse_endpoint(str(address), "db_endpoint") if address else None
        if self._endpoint is None:
            return
        self._home = home_folder()
        self._started = started_document(ObjectId(), datetime.now(UTC), args)
        self._send(self._endpoint, Letter("", self._started))
        announcement = json.dumps({"_id": str(self._started["_id"])})
        print(f"JSON-OUTPUT:###{worker_id}###DB-ID###{announcement}", flush=True)

    def upload_results(self, results: Mapping[Any, Any] | None, return_code: int) -> None:
        if self._endpoint is not None:
            named = () if results is None else results.items()
            document = finished_document(self._started, named, return_code)
            self._send(self._endpoint, Letter("", document, finishes=True))

    def _send(self, endpoint: Endpoint, letter: Letter) -> None:
        letters, destination = within_limit(letter), destination_of(endpoint)
        timeout_s = MongoSettings().timeout_s
        try:
            with Outbox(self._home) as outbox:
                outbox.put(destination, letters)
                delivery = deliver(outbox, destination, endpoint, timeout_s, _BUDGET_S)
        except (NightbenchError, OSError) as error:
            # A script in a read-only folder must still reach a server that is up.
            _logger.warning("There is no lasting outbox: %s", describe(error))
            with TemporaryDirectory() as folder, Outbox(Path(folder)) as outbox:
                outbox.put(destination, letters)
                delivery = deliver(outbox, destination, endpoint, timeout_s)
            if letter.finishes and not delivery.complete:
                raise NightbenchError(
                    "the results reached neither MongoDB nor the outbox",
                    remedy="Point NIGHTBENCH_HOME at a folder that you may write to.",
                ) from None
        if not delivery.complete:
            _logger.warning("%s", delivery)
