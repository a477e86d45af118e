"""The pipeline's step that makes the sender checks. It is slow to import, so do that only with `dns:`.

A sandbox reads the message and notes what the checks need. The DNS is asked outside it, so that no
sandbox ever waits for the network.
"""

import asyncio
import logging
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from spamd import health
from spamd.config import Config
from spamd.mail.extract import Depth, Extract, extract
from spamd.mail.message import Entity
from spamd.mail.trace import without_foreign_results
from spamd.pipeline.result import AuthenticationResults
from spamd.pipeline.scan import ScanRequest
from spamd.sandbox.pool import SandboxPool
from spamd.senders.checks import SenderChecker, SenderFacts, read_facts
from spamd.senders.client import Origin

_HOST_NAME = re.compile(rb"[\w-]+(?:\.[\w-]+)*")
_CHECKS_AT_ONCE_IN_BULK = 16  # messages; a command must not flood the resolver
_SHARE_OF_DEADLINE = 0.75  # the rest is for scoring, so that late checks leave no message unscanned
_REPORT_SECONDS = 0.5
_log = logging.getLogger(__name__)


class _CheckInput(NamedTuple):
    facts: SenderFacts
    extract: Extract
    forged_results: list[int]


class SenderChecks:
    def __init__(self, config: Config, deadline: float | None) -> None:
        """`deadline` is in seconds, for the checks and for the scoring that follows them."""
        self._pool = SandboxPool(partial(_read_all, config), deadline and deadline * _SHARE_OF_DEADLINE)
        if deadline and config.dns:  # lookups that end in time give what they have found
            config = replace(config, dns=replace(config.dns, deadline=min(config.dns.deadline, deadline / 2)))
        self._checker = SenderChecker(config)
        self._turn = asyncio.Semaphore(_CHECKS_AT_ONCE_IN_BULK) if deadline is None else nullcontext()
        self._reporting: asyncio.Task[None] | None = None

    async def check(
        self, request: ScanRequest
    ) -> tuple[ScanRequest, AuthenticationResults | None, str | None]:
        """Return the request with the checks' signs, our header, and why the message was not read whole.

        Never raises: the message is then judged without the checks.
        """
        self._reporting = self._reporting or asyncio.create_task(self._report_warnings())
        arrival = time.monotonic()
        read, overrun = await self._pool.read(request, request.size, arrival)
        if read is None:
            return request, None, overrun
        try:
            async with asyncio.timeout(self._pool.seconds_left(arrival)), self._turn:
                findings = await self._checker.check(read.facts)
        except TimeoutError:
            return request, None, overrun or "no time was left for the sender checks"
        except Exception:
            _log.exception("the sender checks failed")
            return request, None, overrun
        checked = replace(request, wire_signs=findings.signs, extract=read.extract)
        return (
            checked,
            AuthenticationResults(findings.header, read.forged_results, findings.listings),
            overrun,
        )

    async def end_sandboxes(self) -> None:
        await self._pool.close()

    async def close(self) -> None:
        if self._reporting:
            self._reporting.cancel()
            await asyncio.wait([self._reporting])
        await self._pool.close()
        await self._checker.close()

    async def _report_warnings(self) -> None:
        """Keep the resolver's and the lists' warnings raised. They change between messages too."""
        raised: Sequence[health.Condition] = ()
        remedy = "mail flows without these answers; to mend it, see docs/senders.md"
        try:
            while True:
                warnings = self._checker.warnings
                present = [health.Condition(f"dns: {text}", "warning", text, remedy) for text in warnings]
                raised = health.replace(raised, present)
                await asyncio.sleep(_REPORT_SECONDS)
        finally:
            health.replace(raised, ())


def _read_all(config: Config, jobs: Iterable[tuple[ScanRequest, Depth]]) -> list[_CheckInput]:
    authserv_id = config.results_name
    found = []
    for request, depth in jobs:
        envelope, message = request.envelope, request.parse()
        content = extract(message, depth)
        told = Origin(envelope.client, envelope.helo, envelope.sender)
        verify = depth is not Depth.HEADERS
        facts = read_facts(
            request.raw, message, content, told, config, verify=verify, is_fetched=envelope.is_fetched
        )
        found.append(_CheckInput(facts, content, forged_results(message, authserv_id)))
    return found


def forged_results(message: Entity, authserv_id: str) -> list[int]:
    """Return which Authentication-Results bear our name, yet came from outside (RFC 8601, section 5)."""
    claims = [field for field in message.fields if field[0] == b"authentication-results"]
    believed = set(map(id, without_foreign_results(message.fields))) if claims else set()
    our_name = set(_HOST_NAME.findall(authserv_id.lower().encode()))  # whole, since a host may be called "mx"
    return [
        number
        for number, claim in enumerate(claims)
        if id(claim) not in believed
        and our_name <= set(_HOST_NAME.findall(claim[1].partition(b";")[0].lower()))
    ]
