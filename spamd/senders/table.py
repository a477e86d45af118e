"""The correspondents' keys in a flat table of fixed size, which several processes can share.

There are no locks. A key is one aligned word, so a reader sees it whole or not at all. If two writers
take one slot at once, a key is lost until the follower reads it from the store.
"""

import mmap
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from spamd.store.correspondents import MOST_KEPT, Correspondents, Cursor

SLOTS = 1 << (2 * MOST_KEPT).bit_length()  # under half full with all that the store keeps
SIZE = 8 * (SLOTS + 1)

_FREE = 0
_MOST_PROBES = 64


class KeyTable:
    """Without `memory` it takes its own, which every process forked later shares."""

    def __init__(self, memory: mmap.mmap | bytearray | memoryview | None = None) -> None:
        words = memoryview(mmap.mmap(-1, SIZE) if memory is None else memory).cast("B").cast("Q")
        self._is_used, self._slots = words[:1], words[1:]
        self._array = np.frombuffer(self._slots, np.uint64)
        self._cursor = Cursor()

    def __bool__(self) -> bool:
        return bool(self._is_used[0])

    def __contains__(self, key: int) -> bool:
        for probe in range(_MOST_PROBES):
            found = self._slots[(key + probe) % len(self._slots)]
            if found == _FREE:
                return False
            if found == key:
                return True
        return False

    def add(self, keys: Iterable[int]) -> None:
        added = np.fromiter(keys, np.uint64)
        _insert(self._array, added)
        self._is_used[0] |= len(added) > 0

    def follow(self, stored: Correspondents) -> None:
        """Catches up with the store; cheap when nothing is new. Raises StoreError."""
        cursor, anew = self._cursor, False
        keys: list[int] = []
        while True:
            news = stored.since(cursor)
            cursor = news.cursor
            if news.anew:
                anew, keys = True, []
            if not news.keys:
                break
            keys += (row.key for row in news.keys)
        if anew and self:
            self._replace(keys)
        else:
            self.add(keys)
        self._cursor = cursor

    def _replace(self, keys: list[int]) -> None:
        """Built aside, so that readers never meet an empty table."""
        fresh = np.zeros_like(self._array)
        _insert(fresh, np.array(keys, np.uint64))
        self._array[:] = fresh
        self._is_used[0] = bool(keys)


def _insert(slots: NDArray[np.uint64], keys: NDArray[np.uint64]) -> None:
    """Linear probing, all keys at once. A key that finds no room is dropped."""
    homes = (keys % np.uint64(len(slots))).astype(np.intp)
    for probe in range(_MOST_PROBES):
        if not len(keys):
            return
        places = (homes + probe) % len(slots)
        is_free = slots[places] == _FREE
        slots[places[is_free]] = keys[is_free]
        is_left = slots[places] != keys
        keys, homes = keys[is_left], homes[is_left]
