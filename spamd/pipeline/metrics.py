"""Counters that add up across processes, and the HTTP endpoint that shows them."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from spamd.pipeline.shared import SharedModel, numbers
from spamd.policy.verdict import LABELS

if TYPE_CHECKING:
    from prometheus_client import Metric

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, float("inf"))
_COUNTERS = {
    "next_hop_errors": "Times the next hop was down, slow or unintelligible.",
    "refused_connections": "Connections refused by the allow-list or a limit.",
    "restarts": "Processes that died and were replaced.",
    "refits": "Times the model was derived anew from the ledger.",
}
_GAUGES = {
    "store_up": "1 if the ledger could be read and written at the last attempt.",
    "learning_lag_events": "Ledger events that the model has yet to take up.",
    "learner_heartbeat_timestamp_seconds": "When the learner last looked at the ledger.",
    "failing_sources": "Sources whose last pass failed.",
    "corrections_to_ham": "Messages corrected to ham in the last 7 days.",
    "corrections_to_spam": "Messages corrected to spam in the last 7 days.",
}
_INDEX = {
    name: index for index, name in enumerate([*LABELS, *_BUCKETS, "scan_seconds", *_COUNTERS, *_GAUGES])
}
_SILENT_SECONDS = 120
_REQUEST_SECONDS = 5


class Metrics:
    """Each process writes only its own row, so there is no lock."""

    def __init__(self, processes: int, model: SharedModel) -> None:
        self._values = numbers(processes * len(_INDEX))
        self._model = model
        self._row = 0

    def use_row(self, process: int) -> None:
        self._row = process * len(_INDEX)

    def add(self, name: str | float, amount: float = 1) -> None:
        self._values[self._row + _INDEX[name]] += amount

    def set(self, name: str, value: float) -> None:
        self._values[self._row + _INDEX[name]] = value

    def total(self, name: str | float) -> float:
        return sum(self._values[_INDEX[name] :: len(_INDEX)])

    def scanned(self, label: str, seconds: float) -> None:
        self.add(label)
        self.add(_BUCKETS[bisect_left(_BUCKETS, seconds)])
        self.add("scan_seconds", seconds)

    def faults(self) -> list[str]:
        checks = {
            "there is no model yet": self._model.ready,
            "the store cannot be used": self.total("store_up"),
            "the learner is silent": time.time() - self.total("learner_heartbeat_timestamp_seconds")
            < _SILENT_SECONDS,
        }
        return [fault for fault, fine in checks.items() if not fine]

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core

        verdicts = core.CounterMetricFamily("spamd_messages", "Messages scanned.", labels=["verdict"])
        for label in LABELS:
            verdicts.add_metric([label], self.total(label))
        learned = core.GaugeMetricFamily(
            "spamd_learned_messages", "Messages in the shared model.", labels=["label"]
        )
        for label, count in zip(("ham", "spam"), self._model.tables.messages.tolist(), strict=True):
            learned.add_metric([label], count)
        bounds = [str(bound).replace("inf", "+Inf") for bound in _BUCKETS]
        buckets = list(zip(bounds, accumulate(map(self.total, _BUCKETS)), strict=True))
        yield from (verdicts, learned)
        yield core.HistogramMetricFamily(
            "spamd_scan_seconds", "Time to a verdict.", buckets, self.total("scan_seconds")
        )
        for name, meaning in _COUNTERS.items():
            yield core.CounterMetricFamily(f"spamd_{name}", meaning, self.total(name))
        for name, meaning in _GAUGES.items():
            yield core.GaugeMetricFamily(f"spamd_{name}", meaning, self.total(name))

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from prometheus_client import generate_latest

        async with asyncio.timeout(_REQUEST_SECONDS):
            path = (
                (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2].partition(b" ")[0].partition(b"?")[0]
            )
        status, body = "404 Not Found", b"try /metrics or /health\n"
        if path == b"/metrics":
            status, body = "200 OK", generate_latest(self)
        elif path == b"/health":
            faults = self.faults()
            status, body = (
                "503 Service Unavailable" if faults else "200 OK",
                "\n".join([*(faults or ["ok"]), ""]).encode(),
            )
        head = (
            f"HTTP/1.0 {status}\r\nContent-Type: text/plain; "
            f"version=0.0.4\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writer.write(head.encode() + body)
