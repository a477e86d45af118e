"""Counters from all the daemon's processes, and what /metrics makes of them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from spamd.model_state import ModelState
from spamd.policy.verdict import LABELS
from spamd.sandbox.shared_memory import numbers

if TYPE_CHECKING:
    from prometheus_client import Metric

SCAN_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, float("inf"))
TOTALS = {
    "deliveries": "Copies that the next hop took, one for each recipient.",
    "next_hop_errors": "Times the next hop was down, slow or unintelligible.",
    "refused_connections": "Connections refused by the allow-list or a limit.",
    "restarts": "Processes that died and were replaced.",
    "refits": "Times the model was derived anew from the ledger.",
    "second_look_sweeps": "Times that unread mail was judged again.",
    "second_look_moves": "Unread copies that were then moved or released.",
}
GAUGES = {
    "store_up": "1 if the ledger could be read and written at the last attempt.",
    "learning_lag_events": "Ledger events that the model has yet to take up.",
    "learner_heartbeat_timestamp_seconds": "When the learner last looked at the ledger.",
    "failing_sources": "Sources whose last pass failed.",
    "suspended_logins": "Logins whose mail is refused for passing a limit on outgoing mail.",
    "second_look_waiting": "Moves of a second look that wait for the operator's answer.",
    "corrections_to_ham": "Messages corrected to ham in the last 7 days.",
    "corrections_to_spam": "Messages corrected to spam in the last 7 days.",
}

_NAMES = [*LABELS, *SCAN_BUCKETS, "scan_seconds", *TOTALS, *GAUGES]
_COLUMN = {name: column for column, name in enumerate(_NAMES)}


class Counters:
    """A table in shared memory. Each process writes only its own row, so there is no lock."""

    def __init__(self, processes: int) -> None:
        self._values = numbers(processes * len(_COLUMN))
        self._row_start = 0

    def use_row(self, process: int) -> None:
        self._row_start = process * len(_COLUMN)

    def add(self, name: str | float, amount: float = 1) -> None:
        self._values[self._row_start + _COLUMN[name]] += amount

    def set(self, name: str, value: float) -> None:
        self._values[self._row_start + _COLUMN[name]] = value

    def total(self, name: str | float) -> float:
        return sum(self._values[_COLUMN[name] :: len(_COLUMN)])

    def scanned(self, labels: Iterable[str], seconds: float) -> None:
        """Count a message, once for each verdict that a copy of it was given."""
        for label in labels:
            self.add(label)
        self.add(SCAN_BUCKETS[bisect_left(SCAN_BUCKETS, seconds)])
        self.add("scan_seconds", seconds)


class Monitor:
    """Answers /metrics. prometheus_client calls `collect`."""

    def __init__(self, counters: Counters, state: ModelState) -> None:
        self._counters, self._state = counters, state

    def metrics(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core

        total = self._counters.total
        verdicts = core.CounterMetricFamily("spamd_messages", "Messages scanned.", labels=["verdict"])
        for label in LABELS:
            verdicts.add_metric([label], total(label))
        learned = core.GaugeMetricFamily(
            "spamd_learned_messages", "Messages in the shared model.", labels=["label"]
        )
        counts = self._state.read(lambda tables: tables.messages.tolist())
        for label, count in zip(("ham", "spam"), counts, strict=True):
            learned.add_metric([label], count)
        bounds = [str(bound).replace("inf", "+Inf") for bound in SCAN_BUCKETS]
        buckets = list(zip(bounds, accumulate(map(total, SCAN_BUCKETS)), strict=True))
        yield from (verdicts, learned)
        yield core.HistogramMetricFamily(
            "spamd_scan_seconds", "Time to a verdict.", buckets, total("scan_seconds")
        )
        for name, meaning in TOTALS.items():
            yield core.CounterMetricFamily(f"spamd_{name}", meaning, total(name))
        for name, meaning in GAUGES.items():
            yield core.GaugeMetricFamily(f"spamd_{name}", meaning, total(name))
