"""A cache that is bounded in bytes."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")

_ENTRY_BYTES = 400
"""The overhead of one entry: its slot, its tuples and the objects' headers."""


class BoundedCache(Generic[Item]):
    """A cache with two generations. When the young one is full, the old one is dropped.

    That keeps recently used items, and is faster than a linked list.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self._generation_bytes = capacity_bytes // 2
        self.clear()

    def clear(self) -> None:
        self._young: dict[Hashable, tuple[Item, int]] = {}
        self._old: dict[Hashable, tuple[Item, int]] = {}
        self._young_bytes = 0

    def get(self, key: Hashable) -> Item | None:
        if entry := self._young.get(key):
            return entry[0]
        if self._old and (entry := self._old.pop(key, None)):
            self.put(key, *entry)
            return entry[0]
        return None

    def put(self, key: Hashable, item: Item, size_bytes: int) -> None:
        if replaced := self._young.pop(key, None):
            self._young_bytes -= replaced[1] + _ENTRY_BYTES
        cost = size_bytes + _ENTRY_BYTES
        if cost > self._generation_bytes:
            return
        if self._young_bytes + cost > self._generation_bytes:
            self._old, self._young, self._young_bytes = self._young, {}, 0
        self._young[key] = (item, size_bytes)
        self._young_bytes += cost
