"""The generated databases of one gold, and their cache on disk.

Each gold has one file, and one more for each set of conditions that predictions add to it. Files
are replaced atomically. Generation is seeded, so processes that race for one need no lock. A file
that is damaged, or that was made from another state of the database, counts as missing. The folder
may be deleted at any time.
"""

import hashlib
import marshal
import sys
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import apsw

from nightbench.formats.atomic import write_bytes
from nightbench.home import keep_out_of_git
from nightbench.reward.comparison import Row, results_are_close, results_match
from nightbench.reward.databases import DatabaseVersion
from nightbench.reward.generation.conditions import Condition

VERSION = 2
"""Raise this whenever the files' layout, or the way that databases are generated, changes."""
PAGE_BYTES = 512
_CHECKSUM_BYTES = 4
_ROUNDING = 1e-9
"""Right queries may add or divide in another order than the gold, which changes the last digits."""


class Expected(NamedTuple):
    """The gold's result on a generated database."""

    rows: list[Row]
    ordered: bool
    """Whether the gold's ORDER BY leaves only one order of the rows."""
    distinct: bool
    """Whether the gold asks for DISTINCT rows."""

    def accepts(self, rows: list[Row], mode: str = "spider", tolerance: float = 0.0) -> bool:
        """Whether the rows are the gold's. Repeats count only if the gold asks for DISTINCT."""
        if rows == self.rows:
            return True
        if self.distinct and mode != "bird" and len(rows) > max(1, len(self.rows)):
            return False
        if not self.ordered and set(rows) == set(self.rows):
            return True
        gold, predicted = list(dict.fromkeys(self.rows)), list(dict.fromkeys(rows))
        if is_blank(gold) and is_blank(predicted):
            return True
        if not gold or not predicted or len(gold[0]) != len(predicted[0]):
            return False
        if mode == "strict" and not self.ordered:
            mode = "bird"
        if results_match(gold, predicted, mode, self.ordered):
            return True
        if not any(isinstance(value, float) for row in gold + predicted for value in row):
            return False
        return results_are_close(gold, predicted, mode, self.ordered, max(tolerance, _ROUNDING))


def is_blank(rows: list[Row]) -> bool:
    """Whether a query found nothing. An aggregate such as ``max`` says so with a row of NULLs."""
    return all(value is None for row in rows for value in row)


class GeneratedDatabase(NamedTuple):
    pages: list[bytes]
    """The pages of an ordinary SQLite file. Those of one gold all have the same schema."""
    expected: Expected


class Generated(NamedTuple):
    """The databases for one gold."""

    schema_hash: str
    databases: list[GeneratedDatabase]


class Store:
    def __init__(self, home: str, count: int) -> None:
        self._home = Path(home)
        self._count = count
        # The gold's rows are stored too, and another release of SQLite could give other ones.
        self._versions = sys.version_info[:2], apsw.sqlite_lib_version()

    def load(
        self, database: DatabaseVersion, gold: str, added: list[Condition]
    ) -> Generated | None:
        try:
            content = self._path(database, gold, added).read_bytes()
        except OSError:
            return None
        checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(database, body):
            return None
        schema_hash, entries = marshal.loads(body)
        return Generated(
            schema_hash, [GeneratedDatabase(pages, Expected(*rest)) for pages, *rest in entries]
        )

    def save(
        self, database: DatabaseVersion, gold: str, added: list[Condition], generated: Generated
    ) -> None:
        # marshal writes an object that occurs again as a reference, and most pages do.
        shared: dict[bytes, bytes] = {}
        entries = [
            ([shared.setdefault(page, page) for page in pages], *expected)
            for pages, expected in generated.databases
        ]
        body = marshal.dumps((generated.schema_hash, entries))
        try:
            if not self._home.exists():
                keep_out_of_git(self._home)
            write_bytes(self._path(database, gold, added), _checksum(database, body) + body)
        except OSError as error:
            warnings.warn(
                f"Generated databases cannot be cached in {self._home} ({error.strerror}), so they "
                "are made again each time. Point NIGHTBENCH_HOME at a writable folder.",
                stacklevel=1,
            )

    def _path(self, database: DatabaseVersion, gold: str, added: list[Condition]) -> Path:
        key = ascii((database[0], gold, added, self._count, self._versions))
        name = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
        return self._home / f"cache/generated-databases/{VERSION}/{name[:2]}/{name}"


def _checksum(database: DatabaseVersion, body: bytes) -> bytes:
    """Return a checksum of the content and of the state of the database that it was made from."""
    return zlib.crc32(body, zlib.crc32(database[1].encode())).to_bytes(_CHECKSUM_BYTES)
