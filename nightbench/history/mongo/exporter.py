"""``DBExporter`` uploads any script's results, and ``import_uploads`` adds them to the history."""

import json
import logging
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bson import ObjectId

from nightbench.errors import NightbenchError, describe
from nightbench.formats.hashing import hash_value
from nightbench.formats.rows import time_readings
from nightbench.history.exchange import Added
from nightbench.history.importers.commits import CommitFinder
from nightbench.history.importers.metadata import names_the_run
from nightbench.history.importers.results import Missing, Results
from nightbench.history.mongo.connection import connected_for_reading
from nightbench.history.mongo.documents import (
    Document,
    finished_document,
    started_document,
    within_limit,
)
from nightbench.history.mongo.endpoint import Endpoint, parse_endpoint
from nightbench.history.mongo.outbox import Outbox, Upsert, deliver
from nightbench.history.recording import as_parameters, as_samples, outcome_of
from nightbench.history.records import IMPORT_JOB, Entry, Run, imported_entry, with_setting
from nightbench.history.rules import is_baseline_branch
from nightbench.history.store.history import History
from nightbench.model import Parameters
from nightbench.settings.loading import home_folder
from nightbench.settings.tables import HistorySettings, MongoSettings
from nightbench.steps import Failure, Outcome

UPLOAD_TAG = "nightbench/upload"
"""Marks a run that was made from an upload, which dashboards therefore have already."""

_logger = logging.getLogger(__name__)
_BUDGET_S = 60
_PREFIX, _RETURN_CODE = "xcli_", "xcli_return_code"
# The history's own documents have the field nightbench, and a running script's no return code.
_FINISHED_UPLOADS = {
    "nightbench": {"$exists": False},
    f"final_results.{_RETURN_CODE}": {"$exists": True},
}
_DOCUMENTS_AT_ONCE = 500


class DBExporter:
    """Creates a document at once, so that a crash is visible. ``upload_results`` finishes it.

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
        self._send(self._endpoint, Upsert("", self._started))
        announcement = json.dumps({"_id": str(self._started["_id"])})
        print(f"JSON-OUTPUT:###{worker_id}###DB-ID###{announcement}", flush=True)

    def upload_results(self, results: Mapping[Any, Any] | None, return_code: int) -> None:
        if self._endpoint is not None:
            named = () if results is None else results.items()
            document = finished_document(self._started, named, return_code)
            self._send(self._endpoint, Upsert("", document, finishes=True))

    def _send(self, endpoint: Endpoint, upsert: Upsert) -> None:
        upserts, destination = within_limit(upsert), endpoint.destination
        timeout_s = MongoSettings().timeout_s
        try:
            with Outbox(self._home) as outbox:
                outbox.put(destination, upserts)
                delivery = deliver(outbox, destination, endpoint, timeout_s, _BUDGET_S)
        except (NightbenchError, OSError) as error:
            # A script in a read-only folder must still reach a server that is up.
            _logger.warning("There is no lasting outbox: %s", describe(error))
            with TemporaryDirectory() as folder, Outbox(Path(folder)) as outbox:
                outbox.put(destination, upserts)
                delivery = deliver(outbox, destination, endpoint, timeout_s)
            if upsert.finishes and not delivery.complete:
                raise NightbenchError(
                    "the results reached neither MongoDB nor the outbox",
                    remedy="Point NIGHTBENCH_HOME at a folder that you may write to.",
                ) from None
        if not delivery.complete:
            _logger.warning("%s", delivery)


def import_uploads(
    home: Path, endpoint: Endpoint, mongo: MongoSettings, settings: HistorySettings, checkout: Path
) -> Added:
    """Add each new upload as a run. Batches are stored as they arrive, so none is lost midway."""
    added, skipped, commits = Added(), [], CommitFinder(checkout)
    with (
        History(home) as history,
        connected_for_reading(endpoint, mongo.timeout_s) as database,
    ):
        for documents in _new_documents(database[endpoint.collection], history):
            with history.transaction():
                for document in documents:
                    if read := _read(document, mongo.upload_parameters, settings, history):
                        run, entry = read
                        if history.record(commits.place(run), entry):
                            added.runs += 1
                            added.count_entry(entry)
                    else:
                        skipped.append(document["_id"])
    if skipped:
        _logger.warning(
            "Skipped %d uploads, such as %s, that lack a model_name or an execution_date.",
            *(len(skipped), skipped[0]),
        )
    return added


def _new_documents(collection: Any, history: History) -> Iterator[list[Document]]:
    known = history.run_numbers()
    finished = collection.find(_FINISHED_UPLOADS, ["_id"])
    ids = [upload["_id"] for upload in finished if _run_id(upload["_id"]) not in known]
    for start in range(0, len(ids), _DOCUMENTS_AT_ONCE):
        some = {"_id": {"$in": ids[start : start + _DOCUMENTS_AT_ONCE]}}
        yield list(collection.find(some, {"internal_results": False}))


def _run_id(document_id: object) -> str:
    return hash_value(["upload", str(document_id)])


def _read(
    document: Document, parameter_fields: list[str], settings: HistorySettings, history: History
) -> tuple[Run, Entry] | None:
    name, time = _text(document, "model_name", "model"), document.get("execution_date")
    if (
        not name
        or not isinstance(time, datetime)
        or not isinstance(document["final_results"], dict)
    ):
        return None
    setting = as_parameters(
        {field: document[field] for field in parameter_fields if document.get(field) is not None}
    )
    outcome, branch = _outcome(name, document, setting, history), _text(document, "branch")
    commit_times = set(time_readings(_text(document, "commit_date", "commit_time") or "").values())
    run = Run(
        id=_run_id(document["_id"]),
        time=time,
        testbed=_text(document, "testbed") or settings.testbed or "imported",
        status="failed" if outcome.failures else "passed",
        job=IMPORT_JOB,
        tags={UPLOAD_TAG: str(document["_id"])},
        commit=_text(document, "commit", "model_version"),
        commit_time=commit_times.pop() if len(commit_times) == 1 else None,
        branch=branch,
        feeds_baseline=branch is None or is_baseline_branch(branch, settings),
    )
    return run, imported_entry(run.id, run.id, time, name, setting, outcome)


def _outcome(name: str, document: Document, setting: Parameters, history: History) -> Outcome:
    results = dict(document["final_results"])
    if (return_code := results.pop(_RETURN_CODE)) not in (0, "0", None):
        message = with_setting(f"it returned {return_code}", setting)
        return Outcome(failures=[Failure(benchmark=name, message=message)])
    samples, unread = {}, Results(name)
    for key, value in results.items():
        metric = key.removeprefix(_PREFIX)
        if isinstance(value, str):
            if names_the_run(metric, value):
                continue
            with suppress(ValueError):
                value = float(value)
        # A list may be a curve or a histogram as well as samples, so only single numbers count.
        if not isinstance(value, list | bool) and (values := as_samples(value)):
            samples[metric] = values
        else:
            unread.missing += Missing.of(name, metric, value)
    outcome = outcome_of(name, samples, setting, {})
    failures = unread.all_failures(f"The upload {document['_id']}", history)
    return outcome.model_copy(update={"failures": [*outcome.failures, *failures]})


def _text(document: Document, *fields: str) -> str | None:
    return next((str(document[key]) for key in fields if document.get(key) not in (None, "")), None)
