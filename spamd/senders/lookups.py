"""One message's share of the DNS: one deadline, and so many lookups."""

import asyncio
import time

from spamd.senders.exchange import Answer, LookupFailedError, Question
from spamd.senders.resolver import Outcome, Resolver

MOST_LOOKUPS = 80


class MustWaitError(Exception):
    """The answer is not in the cache, and waiting is not allowed yet."""


class Lookups:
    def __init__(self, resolver: Resolver, seconds: float) -> None:
        self.may_wait = True
        self._resolver = resolver
        self._deadline = time.monotonic() + seconds
        self._asked: dict[Question, asyncio.Task[Outcome]] = {}

    def start(self, question: Question) -> None:
        """Sends it now, for `get` to collect later."""
        if self.may_wait and self._resolver.known(question) is None:
            self._send(question)

    async def get(self, question: Question) -> Answer:
        """Raises LookupFailedError."""
        outcome = self._resolver.known(question) or await self._wait_for(question)
        if not isinstance(outcome, Answer):
            raise LookupFailedError(outcome)
        return outcome

    async def _wait_for(self, question: Question) -> Outcome:
        if not self.may_wait:
            raise MustWaitError
        task = self._send(question)
        if task is None:
            return "too many lookups for one message, or too late"
        if not task.done():
            await asyncio.wait([task], timeout=self._deadline - time.monotonic())
        return task.result() if task.done() else "past the deadline"

    def _send(self, question: Question) -> asyncio.Task[Outcome] | None:
        if question not in self._asked:
            if len(self._asked) >= MOST_LOOKUPS or time.monotonic() >= self._deadline:
                return None
            self._asked[question] = self._resolver.look_up(question)
        return self._asked[question]
