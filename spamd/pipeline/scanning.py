"""The steps that run inside a sandbox: from a message's bytes to each recipient's decision."""

from collections.abc import Iterable
from typing import NamedTuple

from spamd.mail.extract import Depth, extract
from spamd.mail.message import parse
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.explanation import Explanation, explain
from spamd.pipeline.judge import Case, Judge
from spamd.policy.decision import Decision


class Request(NamedTuple):
    envelope: Envelope
    raw: bytes
    wants_explanation: bool = False


class Scan(NamedTuple):
    decisions: list[Decision]  # for each recipient
    explanation: Explanation | None = None
    trouble: str | None = None  # why the message was read only in part, or not at all


def scan(judge: Judge, jobs: Iterable[tuple[Request, Depth]]) -> list[Scan]:
    requests, cases = [], []
    for request, depth in jobs:
        requests.append(request)
        cases.append(Case(request.envelope, extract(parse(request.raw), depth)))
    return [
        Scan(judgement.decisions, explain(judge, case, judgement) if request.wants_explanation else None)
        for request, case, judgement in zip(requests, cases, judge.judge(cases), strict=True)
    ]
