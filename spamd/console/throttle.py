"""Slows the guessing of passwords: after a few failures, each one doubles the wait."""

import math
import threading
import time
from collections import OrderedDict

_FORGIVEN_SECONDS = 3600
_MOST_KEYS = 10_000


class Throttle:
    def __init__(self, free_tries: int, longest_wait: int) -> None:
        self._free_tries, self._longest_wait = free_tries, longest_wait
        self._failures: OrderedDict[str, tuple[int, float]] = OrderedDict()  # how many, and the last when
        self._lock = threading.Lock()

    def attempt(self, key: str) -> int:
        """The seconds still to wait, or 0. It counts as a failure at once, so parallel tries gain nothing."""
        now = time.monotonic()
        with self._lock:
            count, last = self._failures.get(key, (0, now))
            if now - last > _FORGIVEN_SECONDS:
                count = 0
            if (left := last + self._wait_after(count) - now) > 0:
                return math.ceil(left)
            self._failures[key] = count + 1, now
            self._failures.move_to_end(key)
            if len(self._failures) > _MOST_KEYS:
                self._failures.popitem(last=False)
        return 0

    def succeeded(self, key: str) -> None:
        with self._lock:
            self._failures.pop(key, None)

    def _wait_after(self, failures: int) -> int:
        if failures < self._free_tries:
            return 0
        return min(2 << (failures - self._free_tries), self._longest_wait)
