"""What the DNS said, for as long as it holds, in bounded memory."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_ENTRY_BYTES = 600  # roughly, with its key and Python's own overhead


class _Entry(NamedTuple, Generic[Value]):
    value: Value
    expires: float  # by time.monotonic
    size: int


class Cache(Generic[Key, Value]):
    """When it is full, what was used longest ago goes."""

    def __init__(self, most_bytes: int) -> None:
        self._entries: OrderedDict[Key, _Entry[Value]] = OrderedDict()
        self._room = most_bytes

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        if entry is None or entry.expires <= time.monotonic():
            return None
        self._entries.move_to_end(key)
        return entry.value

    def put(self, key: Key, value: Value, expires: float, size: int = 0) -> None:
        if replaced := self._entries.pop(key, None):
            self._room += replaced.size
        self._entries[key] = _Entry(value, expires, _ENTRY_BYTES + size)
        self._room -= _ENTRY_BYTES + size
        while self._room < 0:
            self._room += self._entries.popitem(last=False)[1].size
