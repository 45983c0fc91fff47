"""Pushes the history to MongoDB, and pulls what other machines pushed.

Each revision of a record is one document in ``COLLECTION.history`` that never changes. A run that
finds the server down leaves it alone for ten minutes.
"""

import json
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.json_files import refuse_newer
from nightbench.history.exchange import Added, Archive, WaitingEntry
from nightbench.history.mongo.connection import MongoDatabase, connected_for_reading
from nightbench.history.mongo.documents import entry_finished, entry_started, restored, within_limit
from nightbench.history.mongo.endpoint import Endpoint, endpoint_of
from nightbench.history.mongo.exporter import UPLOAD_TAG, import_uploads
from nightbench.history.mongo.outbox import SHARED, Delivery, Outbox, Upsert, deliver
from nightbench.history.records import Entry, Run
from nightbench.history.store.history import Change, History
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
from nightbench.settings.tables import HistorySettings, MongoSettings

FORMAT_VERSION = 3
RECORDS_SUFFIX = ".history"

_STAGED_AT_ONCE = 200
_STAGED_BYTES_AT_ONCE = 2**20
_BACKLOG_CHARACTERS = 2**18
_OUTAGE_MEMORY_S = 600
_logger = logging.getLogger(__name__)
_KEYS_AT_ONCE = 20_000
_DOCUMENTS_AT_ONCE = 100


def record_key(kind: str, record_id: str, record_revision: int) -> str:
    return f"{kind}:{record_revision}:{record_id}"


@dataclass(frozen=True)
class SharedCopy:
    home: Path
    endpoint: Endpoint
    settings: MongoSettings

    def announce_start(self, run: Run, entry: Entry) -> None:
        with Outbox(self.home) as outbox:
            outbox.put(SHARED, [Upsert("", entry_started(run, entry, self.settings.metadata))])

    def push_recent(self) -> Delivery | None:
        """Push the newest records between benchmarks, unless the server is known to be down.

        A backlog, such as a history that was never pushed, waits for the end of the run.
        """
        with Outbox(self.home) as outbox, History(self.home) as history:
            staged = self._staged(outbox, history)
            if history.size_of_changes(staged, _BACKLOG_CHARACTERS) < _BACKLOG_CHARACTERS:
                self._stage(outbox, history, staged)
            if 0 <= outbox.seconds_since_outage(str(self.endpoint)) < _OUTAGE_MEMORY_S:
                return None
            return deliver(outbox, SHARED, self.endpoint, self.settings.timeout_s, newest_only=True)

    def push(self, *, everything: bool = False, budget_s: float = math.inf) -> Delivery:
        """Send what is new, or with ``everything``, the whole history again."""
        with Outbox(self.home) as outbox, History(self.home) as history:
            staged = 0 if everything else self._staged(outbox, history)
            left = self._stage(outbox, history, staged, time.monotonic() + budget_s / 2)
            delivery = deliver(outbox, SHARED, self.endpoint, self.settings.timeout_s, budget_s / 2)
        delivery.waiting += left
        return delivery

    def pull(self, settings: HistorySettings, checkout: Path = Path()) -> Added:
        """Add the records that other machines pushed, and uploads if the settings ask for them."""
        with History(self.home) as history, Outbox(self.home) as outbox:
            with connected_for_reading(self.endpoint, self.settings.timeout_s) as database:
                archive = _Download(history, database, self.endpoint.collection).archive()
            with history.transaction():
                # What came from the server need not go back to it.
                was_staged = not history.changes(self._staged(outbox, history))
                added = archive.add_to(history)
                changes = history.changes()
            if was_staged and changes:
                self._mark_staged(outbox, changes[-1])
        added.include(self.pull_uploads(settings, checkout))
        return added

    def pull_uploads(self, settings: HistorySettings, checkout: Path = Path()) -> Added:
        """Add DBExporter's uploads. Their commits are looked up in the checkout."""
        if not self.settings.import_uploads:
            return Added()
        return import_uploads(self.home, self.endpoint, self.settings, settings, checkout)

    def _mark_staged(self, outbox: Outbox, change: Change) -> None:
        outbox.set_note(self._note, f"{change.number} {change.kind} {change.id}")

    @property
    def _note(self) -> str:
        return f"staged for {self.endpoint}"

    def _staged(self, outbox: Outbox, history: History) -> int:
        """Return the number of the last change that went to the outbox."""
        number, kind, record_id = (outbox.note(self._note) or "0  ").split(" ", 2)
        # A history that was replaced or restored from a backup numbers its records otherwise.
        later = history.changes(int(number) - 1)
        is_same = any((change.kind, change.id) == (kind, record_id) for change in later)
        return int(number) if is_same else 0

    def _stage(
        self, outbox: Outbox, history: History, after: int, deadline: float = math.inf
    ) -> int:
        """Put the changes in the outbox. Return how many were left at the deadline."""
        changes = history.changes(after)
        upserts: list[Upsert] = []
        size = 0
        for done, change in enumerate(changes, 1):
            content = history.packed(change)
            upserts += self._upserts(history, change, content)
            size += len(content)
            if (
                len(upserts) >= _STAGED_AT_ONCE
                or size >= _STAGED_BYTES_AT_ONCE
                or done == len(changes)
            ):
                with outbox.transaction():
                    outbox.put(SHARED, upserts)
                    self._mark_staged(outbox, change)
                upserts, size = [], 0
                if time.monotonic() > deadline:
                    return len(changes) - done
        return 0

    def _upserts(self, history: History, change: Change, content: str) -> Iterator[Upsert]:
        record = unpack(change.kind, json.loads(content), history.machine)
        document = {
            "_id": record_key(change.kind, change.id, revision(record)),
            "format_version": FORMAT_VERSION,
            "content": content,
        }
        yield from within_limit(Upsert(RECORDS_SUFFIX, document))
        if isinstance(record, Entry) and record.is_benchmark:
            run = history.find("run", record.run_id)
            if UPLOAD_TAG not in run.tags:
                finished = entry_finished(run, record, self.settings.metadata)
                yield from within_limit(Upsert("", finished, finishes=True))


def push_all(
    home: Path,
    endpoint: Endpoint | None,
    settings: MongoSettings,
    *,
    everything: bool = False,
    budget_s: float = math.inf,
) -> Delivery:
    """Push the history, if there is an endpoint for it, and what ``DBExporter`` left behind."""
    delivery = Delivery()
    if endpoint:
        delivery = SharedCopy(home, endpoint, settings).push(
            everything=everything, budget_s=budget_s
        )
    with Outbox(home) as outbox:
        for destination in outbox.destinations():
            if destination == SHARED:
                continue
            if target := endpoint_of(destination, endpoint):
                delivery.include(deliver(outbox, destination, target, settings.timeout_s, budget_s))
            else:
                problem = f"Set NIGHTBENCH_MONGO_URI to send what waits for {destination}."
                delivery.include(Delivery(waiting=outbox.count(destination), problems=[problem]))
    return delivery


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
        keys = {record_key(change.kind, change.id, 0) for change in self._history.changes()}
        history = self._history
        revised: list[Revised] = [*history.runs(), *history.decisions()]
        revised += [*history.findings(), *history.references()]
        for record in revised:
            kind = kind_of(record)
            keys.update(record_key(kind, record.id, n) for n in range(revision(record) + 1))
        return keys

    def _server_keys(self) -> Iterator[str]:
        last = ""
        while page := list(
            self._records.find({"_id": {"$gt": last}}, ["_id"], limit=_KEYS_AT_ONCE).sort("_id")
        ):
            yield from (document["_id"] for document in page)
            last = page[-1]["_id"]

    def _documents(self, keys: list[str]) -> Iterator[dict[str, Any]]:
        """Fetch documents in the order of their keys, which puts a run's newest revision last."""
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
