"""Queues documents on disk until MongoDB acknowledges them, and delivers them.

Every write is an upsert under a fixed id, so sending a document twice adds nothing.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import bson
import pymongo
from pymongo import UpdateOne
from pymongo.errors import (
    AutoReconnect,
    BulkWriteError,
    OperationFailure,
)

from nightbench.errors import NightbenchError
from nightbench.history.mongo.connection import MongoDatabase, connected, explain
from nightbench.history.mongo.endpoint import Endpoint
from nightbench.history.store.database import Database

FORMAT_VERSION = 1
SHARED = "shared"
"""The destination of the history's documents: whichever server is configured when they are sent."""

_APPLICATION_ID = int.from_bytes(b"NBob")
_SCHEMA = [
    """CREATE TABLE documents (number INTEGER PRIMARY KEY AUTOINCREMENT, destination TEXT NOT NULL,
       suffix TEXT NOT NULL, id TEXT NOT NULL, finishes INTEGER NOT NULL, rejection TEXT,
       body BLOB NOT NULL, UNIQUE (destination, suffix, id))""",
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value NOT NULL)",
]
_BATCH_BYTES = 2**20
_BATCH_DOCUMENTS = 200
_SLOWEST_BYTES_PER_S = 2**19
_REFUSALS_IN_A_ROW = 5
_FINAL_FIELDS = ("final_results", "nightbench")


class Upsert(NamedTuple):
    suffix: str
    """Appended to the name of the destination's collection."""
    document: dict[str, Any]
    finishes: bool = False
    """True if it adds the final results to a document that may be there already."""


class Queued(NamedTuple):
    number: int
    suffix: str
    size: int


class Outbox(Database):
    def __init__(self, home: Path) -> None:
        super().__init__(home / "outbox.sqlite", _APPLICATION_ID, FORMAT_VERSION, _SCHEMA)

    def put(self, destination: str, upserts: Iterable[Upsert]) -> None:
        with self.transaction():
            for suffix, document, finishes in upserts:
                self._rows(
                    f"INSERT OR {'REPLACE' if finishes else 'IGNORE'} INTO documents"
                    " VALUES (NULL, ?, ?, ?, ?, NULL, ?)",
                    *(destination, suffix, str(document["_id"]), finishes, bson.encode(document)),
                )

    def queued(self, destination: str) -> list[Queued]:
        """List a destination's documents, oldest first and the rejected ones last."""
        query = """SELECT number, suffix, length(body) FROM documents WHERE destination = ?
            ORDER BY rejection IS NOT NULL, number"""
        return [Queued(*row) for row in self._rows(query, destination)]

    def newest(self, destination: str, most: int) -> list[Queued]:
        """List a destination's newest documents that were not rejected, newest first."""
        query = """SELECT number, suffix, length(body) FROM documents
            WHERE destination = ? AND rejection IS NULL ORDER BY number DESC LIMIT ?"""
        return [Queued(*row) for row in self._rows(query, destination, most)]

    def upsert(self, number: int) -> Upsert | None:
        """Read a queued document. Return None if another process has sent or replaced it."""
        query = "SELECT suffix, body, finishes FROM documents WHERE number = ?"
        for suffix, body, finishes in self._rows(query, number):
            try:
                return Upsert(suffix, bson.decode(body), bool(finishes))
            except bson.InvalidBSON as error:
                raise self.damaged(error) from None
        return None

    def settle(self, sent: Iterable[int], rejected: dict[int, str]) -> None:
        with self.transaction():
            for number in sent:
                self._rows("DELETE FROM documents WHERE number = ?", number)
            for number, reason in rejected.items():
                self._rows("UPDATE documents SET rejection = ? WHERE number = ?", reason, number)

    def count(self, destination: str) -> int:
        query = "SELECT count(*) FROM documents WHERE destination = ?"
        return int(self._rows(query, destination)[0][0])

    def destinations(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT DISTINCT destination FROM documents")]

    def rejections(self, destination: str) -> list[str]:
        query = "SELECT id, rejection FROM documents WHERE destination = ? AND rejection NOT NULL"
        return [f"{name}: {reason}" for name, reason in self._rows(query, destination)]

    def note(self, name: str) -> Any:
        found = self._rows("SELECT value FROM notes WHERE name = ?", name)
        return found[0][0] if found else None

    def set_note(self, name: str, value: str | float) -> None:
        self._rows("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, value)

    def note_outage(self, server: str, *, over: bool = False) -> None:
        self.set_note(f"outage of {server}", 0 if over else time.time())

    def seconds_since_outage(self, server: str) -> float:
        return time.time() - float(self.note(f"outage of {server}") or 0)


@dataclass
class Delivery:
    sent: int = 0
    waiting: int = 0
    """The number of documents still in the outbox, including the rejected ones."""
    rejections: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.waiting and not self.problems

    def include(self, other: "Delivery") -> None:
        self.sent += other.sent
        self.waiting += other.waiting
        self.rejections += other.rejections
        self.problems += other.problems

    def __str__(self) -> str:
        parts = [f"Documents sent: {self.sent:,}.", *self.problems]
        if self.waiting:
            parts.append(f"Kept in the outbox: {self.waiting:,}.")
        if self.rejections:
            parts.append(f"The server rejected {len(self.rejections):,}: {self.rejections[0]}")
        return " ".join(parts)


def deliver(
    outbox: Outbox,
    destination: str,
    endpoint: Endpoint,
    timeout_s: float,
    budget_s: float = math.inf,
    *,
    newest_only: bool = False,
) -> Delivery:
    """Send what waits for a destination. No batch is begun after ``budget_s``.

    ``newest_only`` sends one batch, and leaves any backlog for later.
    """
    delivery, deadline = Delivery(), time.monotonic() + budget_s
    queued = _newest(outbox, destination) if newest_only else outbox.queued(destination)
    if queued:
        try:
            with connected(endpoint, timeout_s) as database:
                # A wrong password shows here, and is not taken for a fault of the documents.
                database.command("ping")
                sender = _Sender(outbox, database, endpoint, timeout_s, delivery)
                for batch in _batches(queued):
                    sender.send(batch)
                    if time.monotonic() > deadline:
                        break
        except NightbenchError as error:
            delivery.problems.append(str(error))
        outbox.note_outage(str(endpoint), over=not delivery.problems)
    delivery.waiting = outbox.count(destination)
    delivery.rejections = outbox.rejections(destination)
    return delivery


def _newest(outbox: Outbox, destination: str) -> list[Queued]:
    newest = outbox.newest(destination, _BATCH_DOCUMENTS)
    return next(_batches([item for item in newest if item.size <= _BATCH_BYTES]))[::-1]


def _batches(queued: list[Queued]) -> Iterator[list[Queued]]:
    batch: list[Queued] = []
    size = 0
    for item in queued:
        if batch and (size + item.size > _BATCH_BYTES or len(batch) == _BATCH_DOCUMENTS):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item.size
    yield batch


@dataclass
class _Sender:
    outbox: Outbox
    database: MongoDatabase
    endpoint: Endpoint
    timeout_s: float
    delivery: Delivery
    refusals: int = 0

    def send(self, batch: list[Queued]) -> None:
        for suffix in dict.fromkeys(item.suffix for item in batch):
            self._send_to(suffix, [item for item in batch if item.suffix == suffix])

    def _send_to(self, suffix: str, batch: list[Queued]) -> None:
        try:
            self._write_or_retry(suffix, batch)
            self.refusals = 0
        except OperationFailure as error:
            if error.timeout or isinstance(error, BulkWriteError):
                raise
            # The server refused the whole command, which one document may have caused.
            if len(batch) > 1:
                for item in batch:
                    self._send_to(suffix, [item])
                return
            self.outbox.settle([], {batch[0].number: explain(error, self.endpoint)})
            self.refusals += 1
            if self.refusals == _REFUSALS_IN_A_ROW:
                raise

    def _write_or_retry(self, suffix: str, batch: list[Queued]) -> None:
        try:
            self._write(suffix, batch)
        except AutoReconnect as error:
            if error.timeout:
                raise
            self._write(suffix, batch)

    def _write(self, suffix: str, batch: list[Queued]) -> None:
        upserts = {
            item.number: found for item in batch if (found := self.outbox.upsert(item.number))
        }
        if not upserts:
            return
        numbers, rejected = list(upserts), {}
        collection = self.database[self.endpoint.collection + suffix]
        transfer_s = sum(item.size for item in batch) / _SLOWEST_BYTES_PER_S
        try:
            with pymongo.timeout(self.timeout_s + transfer_s):
                collection.bulk_write([*map(_operation, upserts.values())], ordered=False)
        except BulkWriteError as error:
            if error.details.get("writeConcernErrors"):
                raise
            rejected = {
                numbers[item["index"]]: self.endpoint.hide_password(item["errmsg"])
                for item in error.details["writeErrors"]
            }
        self.outbox.settle([number for number in numbers if number not in rejected], rejected)
        self.delivery.sent += len(numbers) - len(rejected)


def _operation(upsert: Upsert) -> UpdateOne:
    """Build the update. Finishing a document keeps what other tools have added to it meanwhile."""
    rest = dict(upsert.document)
    final = {name: rest.pop(name) for name in _FINAL_FIELDS if upsert.finishes and name in rest}
    update = {"$setOnInsert": rest, "$set": final} if final else {"$setOnInsert": rest}
    return UpdateOne({"_id": rest["_id"]}, update, upsert=True)
