"""Brings in what other machines pushed."""

import json
import logging
from collections.abc import Iterator
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.json_files import refuse_newer
from nightbench.history.exchange.archive import Added, Archive, WaitingEntry
from nightbench.history.mongo.connection import MongoDatabase, connected_patiently
from nightbench.history.mongo.outbox import Outbox
from nightbench.history.mongo.overflow import restored
from nightbench.history.mongo.sharing import FORMAT_VERSION, RECORDS_SUFFIX, SharedCopy, record_key
from nightbench.history.mongo.uploads import import_uploads
from nightbench.history.store.history import History
from nightbench.history.store.packing import (
    KINDS,
    UNPACKING_ERRORS,
    Kind,
    Revised,
    kind_of,
    revision,
    unpack,
)
from nightbench.runtime.machine import Machine
from nightbench.settings.tables import HistorySettings

_logger = logging.getLogger(__name__)
_KEYS_AT_ONCE = 20_000
_DOCUMENTS_AT_ONCE = 100


def pull(copy: SharedCopy, settings: HistorySettings) -> Added:
    endpoint, timeout_s = copy.endpoint, copy.settings.timeout_s
    with History(copy.home) as history, Outbox(copy.home) as outbox:
        with connected_patiently(endpoint, timeout_s) as database:
            archive = _Download(history, database, endpoint.collection).archive()
        with history.transaction():
            # What came from the server need not go back to it.
            was_staged = copy.is_staged(outbox, history)
            added = archive.add_to(history)
            changes = history.changes()
        if was_staged and changes:
            copy.mark_staged(outbox, changes[-1])
    if copy.settings.import_uploads:
        added.include(import_uploads(copy, settings))
    return added


class _Download:
    def __init__(self, history: History, database: MongoDatabase, collection: str) -> None:
        self._history, self._database, self._collection = history, database, collection
        self._records = database[collection + RECORDS_SUFFIX]
        self._machines: dict[str, Machine] = {}
        self._archive = Archive()

    def archive(self) -> Archive:
        known = self._known_keys()
        missing = [key for key in self._server_keys() if key not in known]
        skipped = []
        for kind in KINDS:
            keys = [key for key in missing if key.startswith(f"{kind}:")]
            for document in self._documents(keys):
                try:
                    self._take(kind, document)
                except InputError:
                    raise
                except UNPACKING_ERRORS:
                    skipped.append(document["_id"])
        if skipped:
            _logger.warning(
                "Skipped %d records, such as %s: they are damaged, or refer to one that has not "
                "arrived. The next pull tries them again.",
                *(len(skipped), skipped[0]),
            )
        return self._archive

    def _known_keys(self) -> set[str]:
        keys = {record_key(each.kind, each.id, 0) for each in self._history.changes()}
        history = self._history
        revised: list[Revised] = [*history.runs(), *history.decisions()]
        revised += [*history.findings(), *history.references()]
        for record in revised:
            kind = kind_of(record)
            keys.update(record_key(kind, record.id, each) for each in range(revision(record) + 1))
        return keys

    def _server_keys(self) -> Iterator[str]:
        last = ""
        while page := list(
            self._records.find({"_id": {"$gt": last}}, ["_id"], limit=_KEYS_AT_ONCE).sort("_id")
        ):
            yield from (each["_id"] for each in page)
            last = page[-1]["_id"]

    def _documents(self, keys: list[str]) -> Iterator[dict[str, Any]]:
        """In the order of their keys, which puts a run's newest revision last."""
        for start in range(0, len(keys), _DOCUMENTS_AT_ONCE):
            some = keys[start : start + _DOCUMENTS_AT_ONCE]
            yield from list(self._records.find({"_id": {"$in": some}}).sort("_id"))

    def _take(self, kind: Kind, document: dict[str, Any]) -> None:
        refuse_newer(document["format_version"], FORMAT_VERSION, self._records.full_name)
        content = restored(document["content"], self._database, self._collection)
        record = self._unpack(kind, content)
        if kind == "machine":
            self._machines[document["_id"].split(":", 2)[2]] = record
        elif kind == "run":
            self._archive.runs[record.id] = record
        elif kind != "entry":
            self._archive.notes.append(record)
        else:
            if record.run_id not in self._archive.runs:
                self._archive.runs[record.run_id] = self._local("run", record.run_id)
            waiting = WaitingEntry(record.time, lambda: self._unpack(kind, content))
            self._archive.entries.append(waiting)

    def _unpack(self, kind: Kind, content: str) -> Any:
        return unpack(kind, json.loads(content), self._machine)

    def _machine(self, reference: str) -> Machine:
        if reference not in self._machines:
            self._machines[reference] = self._local("machine", reference)
        return self._machines[reference]

    def _local(self, kind: Kind, record_id: str) -> Any:
        if (record := self._history.find(kind, record_id)) is None:
            raise LookupError(record_id)
        return record
