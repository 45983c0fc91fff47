"""Brings what ``DBExporter`` uploaded into the history: one document is one run."""

import logging
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from nightbench.formats.hashing import hash_value
from nightbench.history.exchange.archive import Added
from nightbench.history.mongo.connection import connected_patiently
from nightbench.history.mongo.sharing import UPLOAD_TAG, SharedCopy
from nightbench.history.recording import as_parameters, as_samples, outcome_of
from nightbench.history.records import IMPORT_JOB, Entry, Run, imported_entry, with_setting
from nightbench.history.rules import is_baseline_branch
from nightbench.history.store.history import History
from nightbench.model import Parameters
from nightbench.settings.tables import HistorySettings
from nightbench.steps import Failure, Outcome

Document = dict[str, Any]

_logger = logging.getLogger(__name__)
_PREFIX, _RETURN_CODE = "xcli_", "xcli_return_code"
# The history's own documents have the field nightbench, and a running script's no return code.
_FINISHED_UPLOADS = {
    "nightbench": {"$exists": False},
    f"final_results.{_RETURN_CODE}": {"$exists": True},
}
_DOCUMENTS_AT_ONCE = 500


def import_uploads(copy: SharedCopy, settings: HistorySettings) -> Added:
    """Each batch is stored as it arrives, so a dropped connection loses only the rest."""
    added, skipped = Added(), []
    with (
        History(copy.home) as history,
        connected_patiently(copy.endpoint, copy.settings.timeout_s) as database,
    ):
        for documents in _new_documents(database[copy.endpoint.collection], history):
            with history.transaction():
                for document in documents:
                    if read := _read(document, copy.settings.upload_parameters, settings):
                        run, entry = read
                        if history.record(run, entry):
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
    ids = [each["_id"] for each in collection.find(_FINISHED_UPLOADS, ["_id"])]
    ids = [each for each in ids if _run_id(each) not in known]
    for start in range(0, len(ids), _DOCUMENTS_AT_ONCE):
        some = {"_id": {"$in": ids[start : start + _DOCUMENTS_AT_ONCE]}}
        yield list(collection.find(some, {"internal_results": False}))


def _run_id(document_id: object) -> str:
    return hash_value(["upload", str(document_id)])


def _read(
    document: Document, parameter_fields: list[str], settings: HistorySettings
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
    outcome, branch = _outcome(name, document, setting), _text(document, "branch")
    run = Run(
        id=_run_id(document["_id"]),
        time=time,
        testbed=_text(document, "testbed") or settings.testbed or "imported",
        status="failed" if outcome.failures else "passed",
        job=IMPORT_JOB,
        tags={UPLOAD_TAG: str(document["_id"])},
        commit=_text(document, "commit", "model_version"),
        branch=branch,
        feeds_baseline=branch is None or is_baseline_branch(branch, settings),
    )
    return run, imported_entry(run.id, run.id, time, name, setting, outcome)


def _outcome(name: str, document: Document, setting: Parameters) -> Outcome:
    results = dict(document["final_results"])
    if (return_code := results.pop(_RETURN_CODE)) not in (0, "0", None):
        message = with_setting(f"it returned {return_code}", setting)
        return Outcome(failures=[Failure(benchmark=name, message=message)])
    # A list may be a curve or a histogram as well as samples, so only single numbers count.
    samples = {
        metric.removeprefix(_PREFIX): values
        for metric, value in results.items()
        if not isinstance(value, list | bool) and (values := as_samples(value))
    }
    return outcome_of(name, samples, setting, {})


def _text(document: Document, *fields: str) -> str | None:
    return next(
        (str(document[each]) for each in fields if document.get(each) not in (None, "")), None
    )
