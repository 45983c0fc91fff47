"""Pushes the history to MongoDB. Each revision of a record is one document that never changes."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nightbench.history.mongo.dashboard import entry_finished, entry_started
from nightbench.history.mongo.delivery import Delivery, deliver
from nightbench.history.mongo.endpoint import Endpoint
from nightbench.history.mongo.outbox import SHARED, Letter, Outbox
from nightbench.history.mongo.overflow import within_limit
from nightbench.history.records import Entry, Run
from nightbench.history.store.history import Change, History
from nightbench.history.store.packing import revision, unpack
from nightbench.settings.tables import MongoSettings

FORMAT_VERSION = 2
RECORDS_SUFFIX = ".history"
UPLOAD_TAG = "nightbench/upload"
"""On a run that was made from a document which dashboards already have."""

_STAGED_AT_ONCE = 200
_STAGED_BYTES_AT_ONCE = 2**20
_BACKLOG_CHARACTERS = 2**18
_OUTAGE_MEMORY_S = 600
_NEEDS_CREDENTIALS = " (with credentials or options)"


def record_key(kind: str, record_id: str, record_revision: int) -> str:
    return f"{kind}:{record_revision}:{record_id}"


def destination_of(endpoint: Endpoint) -> str:
    """The name of an endpoint in the outbox, which holds no secret."""
    return str(endpoint) + ("" if endpoint.is_plain else _NEEDS_CREDENTIALS)


@dataclass(frozen=True)
class SharedCopy:
    home: Path
    endpoint: Endpoint
    settings: MongoSettings

    def announce_start(self, run: Run, entry: Entry) -> None:
        with Outbox(self.home) as outbox:
            outbox.put(SHARED, [Letter("", entry_started(run, entry, self.settings.metadata))])

    def push_in_passing(self) -> Delivery | None:
        """Push between benchmarks: what is fresh, and nothing while the server is known to be down.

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

    def is_staged(self, outbox: Outbox, history: History) -> bool:
        return not history.changes(self._staged(outbox, history))

    def mark_staged(self, outbox: Outbox, change: Change) -> None:
        outbox.set_note(self._note, f"{change.number} {change.kind} {change.id}")

    @property
    def _note(self) -> str:
        return f"staged for {self.endpoint}"

    def _staged(self, outbox: Outbox, history: History) -> int:
        """The number of the last change that went to the outbox."""
        number, kind, record_id = (outbox.note(self._note) or "0  ").split(" ", 2)
        # A history that was replaced or restored from a backup numbers its records otherwise.
        later = history.changes(int(number) - 1)
        is_same = any((each.kind, each.id) == (kind, record_id) for each in later)
        return int(number) if is_same else 0

    def _stage(
        self, outbox: Outbox, history: History, after: int, deadline: float = math.inf
    ) -> int:
        """Put the changes in the outbox. Return how many were left at the deadline."""
        changes = history.changes(after)
        letters: list[Letter] = []
        size = 0
        for done, change in enumerate(changes, 1):
            content = history.packed(change)
            letters += self._letters(history, change, content)
            size += len(content)
            if (
                len(letters) >= _STAGED_AT_ONCE
                or size >= _STAGED_BYTES_AT_ONCE
                or done == len(changes)
            ):
                with outbox.transaction():
                    outbox.put(SHARED, letters)
                    self.mark_staged(outbox, change)
                letters, size = [], 0
                if time.monotonic() > deadline:
                    return len(changes) - done
        return 0

    def _letters(self, history: History, change: Change, content: str) -> Iterator[Letter]:
        record = unpack(change.kind, json.loads(content), history.machine)
        document = {
            "_id": record_key(change.kind, change.id, revision(record)),
            "format_version": FORMAT_VERSION,
            "content": content,
        }
        yield from within_limit(Letter(RECORDS_SUFFIX, document))
        if isinstance(record, Entry) and record.is_benchmark:
            run = history.find("run", record.run_id)
            if UPLOAD_TAG not in run.tags:
                finished = entry_finished(run, record, self.settings.metadata)
                yield from within_limit(Letter("", finished, finishes=True))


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
            if target := _reach(destination, endpoint):
                delivery.include(deliver(outbox, destination, target, settings.timeout_s, budget_s))
            else:
                problem = f"Set NIGHTBENCH_MONGO_URI to send what waits for {destination}."
                delivery.include(Delivery(waiting=outbox.count(destination), problems=[problem]))
    return delivery


def _reach(destination: str, configured: Endpoint | None) -> Endpoint | None:
    """Credentials are never stored, and the configured ones go to their own hosts only."""
    hosts, _, namespace = destination.removesuffix(_NEEDS_CREDENTIALS).partition("/")
    database, _, collection = namespace.partition(".")
    if configured and configured.hosts == hosts:
        return Endpoint(configured.uri, hosts, database, collection, configured.password)
    if destination.endswith(_NEEDS_CREDENTIALS):
        return None
    return Endpoint(f"mongodb://{hosts}", hosts, database, collection)
