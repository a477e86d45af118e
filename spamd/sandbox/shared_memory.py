"""Memory that every process forked later sees. One process writes each piece, so there are no locks."""

import mmap
import pickle
from typing import Generic, TypeVar

T = TypeVar("T")


def numbers(count: int) -> "memoryview[float]":
    """Return an array of shared floats, all zero."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("d")


class SharedValue(Generic[T]):
    """A value that is read often and replaced seldom. Only the part of `most_bytes` in use takes memory.

    The writer fills the half that is not being read, and then counts a new edition. So a writer that
    is killed halfway leaves the last value whole.
    """

    def __init__(self, first: T, most_bytes: int) -> None:
        self._halves = [mmap.mmap(-1, most_bytes) for _ in range(2)]
        self._sizes, self._editions = numbers(2), numbers(1)
        self._known = 0, first

    def set(self, value: T) -> None:
        """Raises ValueError if it does not fit."""
        data, half = pickle.dumps(value), int(self._editions[0] + 1) % 2
        if len(data) > len(self._halves[half]):
            raise ValueError(f"{len(data)} bytes do not fit into {len(self._halves[half])}")
        self._halves[half][: len(data)] = data
        self._sizes[half] = len(data)
        self._editions[0] += 1

    def get(self) -> T:
        while (edition := int(self._editions[0])) != self._known[0]:
            data = self._halves[edition % 2][: int(self._sizes[edition % 2])]
            if edition == self._editions[0]:
                self._known = edition, pickle.loads(data)
        return self._known[1]
