"""Figures and warnings, gathered from all the daemon's processes."""

from bisect import bisect_left
from collections.abc import Iterable

from spamd.isolation.shared import SharedValue, numbers
from spamd.policy.verdict import LABELS

SCAN_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, float("inf"))
TOTALS = {
    "next_hop_errors": "Times the next hop was down, slow or unintelligible.",
    "refused_connections": "Connections refused by the allow-list or a limit.",
    "restarts": "Processes that died and were replaced.",
    "refits": "Times the model was derived anew from the ledger.",
}
GAUGES = {
    "store_up": "1 if the ledger could be read and written at the last attempt.",
    "learning_lag_events": "Ledger events that the model has yet to take up.",
    "learner_heartbeat_timestamp_seconds": "When the learner last looked at the ledger.",
    "failing_sources": "Sources whose last pass failed.",
    "corrections_to_ham": "Messages corrected to ham in the last 7 days.",
    "corrections_to_spam": "Messages corrected to spam in the last 7 days.",
}

_WARNING_BYTES = 64 * 1024
_NAMES = [*LABELS, *SCAN_BUCKETS, "scan_seconds", *TOTALS, *GAUGES]
_COLUMN = {name: column for column, name in enumerate(_NAMES)}


class Counters:
    """Each process writes only its own row, so there is no lock."""

    def __init__(self, processes: int) -> None:
        self._values = numbers(processes * len(_COLUMN))
        self._warnings: list[SharedValue[list[str]]] = [
            SharedValue([], _WARNING_BYTES) for _ in range(processes)
        ]
        self._process = self._row_start = 0

    def use_row(self, process: int) -> None:
        self._process, self._row_start = process, process * len(_COLUMN)
        self.warn([])

    def warn(self, warnings: list[str]) -> None:
        """Replaces what this process has to say."""
        if warnings != self._warnings[self._process].get():
            self._warnings[self._process].set(warnings)

    def warnings(self) -> list[str]:
        return sorted({warning for row in self._warnings for warning in row.get()})

    def add(self, name: str | float, amount: float = 1) -> None:
        self._values[self._row_start + _COLUMN[name]] += amount

    def set(self, name: str, value: float) -> None:
        self._values[self._row_start + _COLUMN[name]] = value

    def total(self, name: str | float) -> float:
        return sum(self._values[_COLUMN[name] :: len(_COLUMN)])

    def scanned(self, labels: Iterable[str], seconds: float) -> None:
        """A message counts once for each verdict that a copy of it was given."""
        for label in labels:
            self.add(label)
        self.add(SCAN_BUCKETS[bisect_left(SCAN_BUCKETS, seconds)])
        self.add("scan_seconds", seconds)
