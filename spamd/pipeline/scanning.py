"""The steps that run inside a sandbox: from a message's bytes to each recipient's decision."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

from spamd.config import Config
from spamd.isolation.channel import OpenFile
from spamd.mail import limits
from spamd.mail.extract import Depth, extract
from spamd.mail.message import parse
from spamd.model.tables import Tables
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.explanation import Explanation, explain
from spamd.pipeline.judge import Case, Judge
from spamd.pipeline.knowledge import Knowledge
from spamd.policy.decision import Decision


class Request(NamedTuple):
    envelope: Envelope
    raw: bytes | OpenFile
    wants_explanation: bool = False

    def head(self) -> bytes:
        """As much as is scored."""
        return self.raw if isinstance(self.raw, bytes) else self.raw.read(limits.RAW_BYTES)


class Scan(NamedTuple):
    decisions: list[Decision]  # for each recipient
    explanation: Explanation | None = None
    trouble: str | None = None  # why the message was read only in part, or not at all


class Scanner:
    def __init__(self, config: Config, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self._judge_with = lru_cache(maxsize=2)(partial(Judge, config))

    def scan(self, jobs: Iterable[tuple[Request, Depth]]) -> list[Scan]:
        requests, cases = [], []
        for request, depth in jobs:
            requests.append(request)
            cases.append(Case(request.envelope, extract(parse(request.head()), depth)))
        return self._knowledge.read(partial(self._judged, requests, cases))

    def _judged(self, requests: list[Request], cases: list[Case], tables: Tables) -> list[Scan]:
        judge = self._judge_with(tables)
        return [
            Scan(judgement.decisions, explain(judge, case, judgement) if request.wants_explanation else None)
            for request, case, judgement in zip(requests, cases, judge.judge(cases), strict=True)
        ]
