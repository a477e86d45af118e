"""What /health and /metrics say."""

import time
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from spamd.pipeline.counters import GAUGES, SCAN_BUCKETS, TOTALS, Counters
from spamd.pipeline.knowledge import Knowledge
from spamd.policy.verdict import LABELS

if TYPE_CHECKING:
    from prometheus_client import Metric

_SILENT_SECONDS = 120


class Health(NamedTuple):
    faults: list[str]  # any of these makes the answer 503
    warnings: list[str]  # mail is judged all the same

    def __str__(self) -> str:
        lines = self.faults or ["ok", *(f"warning: {warning}" for warning in self.warnings)]
        return "".join(line + "\n" for line in lines)


class Monitor:
    def __init__(self, counters: Counters, knowledge: Knowledge) -> None:
        self._counters, self._knowledge = counters, knowledge

    def health(self) -> Health:
        total = self._counters.total
        silence = time.time() - total("learner_heartbeat_timestamp_seconds")
        is_present = {
            "there is no model yet": not self._knowledge.ready,
            "the store cannot be used": not total("store_up"),
            "the learner is silent": silence > _SILENT_SECONDS,
        }
        faults = [fault for fault, present in is_present.items() if present]
        return Health(faults, self._counters.warnings())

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
        counts = self._knowledge.read(lambda tables: tables.messages.tolist())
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
