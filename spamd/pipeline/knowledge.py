"""All that judging reads. It is in memory, so a verdict never waits for the store."""

import mmap
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from spamd.isolation.shared import numbers
from spamd.model.tables import Tables

T = TypeVar("T")


class Knowledge(Protocol):
    @property
    def ready(self) -> bool:
        """Whether there is a model yet."""

    @property
    def tables(self) -> Tables: ...

    def read(self, use: Callable[[Tables], T]) -> T: ...


class FixedKnowledge:
    """A command's own: as the store stood when it started."""

    ready = True

    def __init__(self, tables: Tables) -> None:
        self.tables = tables

    def read(self, use: Callable[[Tables], T]) -> T:
        return use(self.tables)


class SharedKnowledge:
    """The daemon's: its learner writes, and every other process reads.

    Lessons change the tables in place. A refit is copied into a second set of tables, which then
    takes over, so that nobody waits for the copy. Only the set in use takes memory.
    """

    def __init__(self, slots: int) -> None:
        self._memory = [mmap.mmap(-1, Tables.size(slots)) for _ in range(2)]
        self._sets = [Tables(slots, np.frombuffer(memory, np.uint8)) for memory in self._memory]
        self._swaps = numbers(1)

    @property
    def ready(self) -> bool:
        return self._swaps[0] > 0

    @property
    def tables(self) -> Tables:
        return self._sets[int(self._swaps[0]) % 2]

    def publish(self, tables: Tables) -> None:
        in_use = int(self._swaps[0]) % 2
        tables.revision[0] = self.tables.revision[0] + 1
        self._sets[1 - in_use].buffer[:] = tables.buffer
        self._swaps[0] += 1
        self._memory[in_use].madvise(mmap.MADV_REMOVE)

    def read(self, use: Callable[[Tables], T]) -> T:
        """Does it again if the tables were swapped, and so emptied, meanwhile."""
        while True:
            swaps = self._swaps[0]
            try:
                result = use(self.tables)
            except Exception:
                if swaps == self._swaps[0]:
                    raise
            else:
                if swaps == self._swaps[0]:
                    return result
