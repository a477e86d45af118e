"""Memory that the daemon's processes share: one copy of the model, and everyone's counters."""

import mmap
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from spamd.model.tables import Tables

T = TypeVar("T")

_SWAP_SECONDS = 1.0


class ModelUnavailableError(Exception):
    pass


def numbers(count: int) -> "memoryview[float]":
    """Zeros that every process forked later sees."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("d")


class SharedModel:
    """Only the learner writes. It applies lessons in place, and swaps in a refit as a whole."""

    def __init__(self, slots: int) -> None:
        self.tables = Tables(slots, np.frombuffer(mmap.mmap(-1, Tables.size(slots)), np.uint8))
        self._generation = numbers(1)  # 0 until there is a model; odd during a swap

    @property
    def ready(self) -> bool:
        return self._generation[0] > 0 and self._generation[0] % 2 == 0

    def publish(self, tables: Tables) -> None:
        self._generation[0] += 1 - self._generation[0] % 2
        tables.revision[0] = self.tables.revision[0] + 1
        self.tables.buffer[:] = tables.buffer
        self._generation[0] += 1

    def read(self, score: Callable[[], T]) -> T:
        """Repeats `score` if the model was swapped under it. Blocks during a swap."""
        deadline = time.monotonic() + _SWAP_SECONDS
        while self._generation[0] and time.monotonic() < deadline:
            generation = self._generation[0]
            if generation % 2:
                time.sleep(0.002)
                continue
            result = score()
            if generation == self._generation[0]:
                return result
            deadline = time.monotonic() + _SWAP_SECONDS
        raise ModelUnavailableError("the model is being rebuilt")
