"""Asks the site's resolver, remembers its answers, and stops waiting for it while it is dead.

A name whose own servers are silent must not make the resolver look dead, or any sender could switch the
checks off. So it is dead only if a lookup ran its whole time and nothing else was answered meanwhile,
not even a question of our own.
"""

import asyncio
import logging
import os
import resource
import time
from contextlib import suppress

import dns.resolver

from spamd.config.settings import Dns
from spamd.senders.cache import Cache
from spamd.senders.exchange import Answer, LookupFailedError, Question, Server, UnreachableError, ask

Outcome = Answer | str  # the text says why there is no answer

_CACHE_BYTES = 16 * 1024 * 1024
_RECORD_BYTES = 60
_FAILURE_SECONDS = 2  # for so long, a name that failed is not asked for again
_TRIES = 3
_WATCH_SECONDS = 0.5
_FAILURES_IN_TROUBLE = 30  # in a row
_log = logging.getLogger(__name__)


class Resolver:
    """For one event loop."""

    def __init__(self, settings: Dns) -> None:
        self.servers = [settings.nameserver] if settings.nameserver else _system_servers()
        self._seconds = settings.deadline
        self._cache: Cache[Question, Outcome] = Cache(_CACHE_BYTES)
        self._under_way: dict[Question, asyncio.Task[Outcome]] = {}
        # Each try holds a socket, and mail needs the rest.
        self._most_tries = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        self._tries: set[asyncio.Task[Outcome]] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._last_heard = 0.0
        self._is_dead = False
        self._failures = 0
        self._last_failure = ""

    @property
    def name(self) -> str:
        return ", ".join(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.servers
        )

    @property
    def trouble(self) -> str | None:
        if not self.servers:
            return "/etc/resolv.conf names no resolver, so mail is judged without sender checks"
        if self._is_dead:
            return f"the resolver {self.name} does not answer, so mail is judged without sender checks"
        if self._failures >= _FAILURES_IN_TROUBLE:
            return (
                f"the resolver {self.name} fails every lookup ({self._last_failure}), "
                "so mail is judged without sender checks"
            )
        return None

    def known(self, question: Question) -> Outcome | None:
        """What can be said without waiting."""
        outcome = self._cache.get(question)
        if outcome is None and (self._is_dead or not self.servers):
            return "the resolver does not answer"
        return outcome

    def look_up(self, question: Question) -> asyncio.Task[Outcome]:
        """Those who ask the same at once share one task, so do not cancel it."""
        if question not in self._under_way:
            self._under_way[question] = asyncio.create_task(self._look_up(question))
        return self._under_way[question]

    async def close(self) -> None:
        tasks = [*self._under_way.values(), *self._tries, *filter(None, [self._watcher])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _look_up(self, question: Question) -> Outcome:
        try:
            outcome = await self._ask_servers(question)
        finally:
            del self._under_way[question]
        if isinstance(outcome, Answer):
            self._failures = 0
            size = sum(_RECORD_BYTES + len(record) for record in outcome.records)
            self._cache.put(question, outcome, outcome.expires, size)
        elif not self._is_dead:
            self._failures, self._last_failure = self._failures + 1, outcome
            self._cache.put(question, outcome, time.monotonic() + _FAILURE_SECONDS)
        return outcome

    async def _ask_servers(self, question: Question) -> Outcome:
        """Asks again while no answer comes, the next server if there is one, and takes the first answer."""
        started = time.monotonic()
        waiting: set[asyncio.Task[Outcome]] = set()
        failure = f"no answer in {self._seconds:g} s"
        servers = (self.servers * _TRIES)[:_TRIES]
        try:
            for count, server in enumerate(servers, 1):
                if len(self._tries) < self._most_tries:
                    waiting.add(self._start_try(server, question))
                elif not waiting:
                    return "too many lookups at once"
                seconds = started + self._seconds * count / _TRIES - time.monotonic()
                done, waiting = await asyncio.wait(waiting, timeout=seconds, return_when="FIRST_COMPLETED")
                for outcome in (task.result() for task in done):
                    if isinstance(outcome, Answer):
                        return outcome
                    failure = outcome
                if self._last_heard < started:
                    self._start_watching()
                elif done and count >= len(self.servers):
                    return failure
        finally:
            for task in waiting:
                task.cancel()
        if self._last_heard < started and not self._is_dead:
            self._is_dead = True
            _log.warning("%s", self.trouble)
        return failure

    def _start_try(self, server: Server, question: Question) -> asyncio.Task[Outcome]:
        task = asyncio.create_task(self._try(server, question))
        self._tries.add(task)
        task.add_done_callback(self._tries.discard)
        return task

    async def _try(self, server: Server, question: Question) -> Outcome:
        try:
            outcome: Outcome = await ask(server, question)
        except UnreachableError as error:
            return str(error)
        except LookupFailedError as error:
            outcome = str(error)
        else:
            self.servers.sort(key=lambda other: other != server)  # who answers is asked first
        self._last_heard = time.monotonic()
        if self._is_dead:
            self._is_dead = False
            _log.info("the resolver %s answers again", self.name)
        return outcome

    def _start_watching(self) -> None:
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(time.monotonic()))

    async def _watch(self, since: float) -> None:
        """Asks a question of our own, until anything is heard."""
        while self._last_heard < since or self._is_dead:
            tries = [self._try(server, unheard_of_name()) for server in self.servers]
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*tries), self._seconds)
            if self._last_heard < since or self._is_dead:
                await asyncio.sleep(_WATCH_SECONDS)


def unheard_of_name() -> Question:
    """No cache has it, so a resolver that is cut off from the internet cannot answer either."""
    return Question(f"spamd-probe-{os.urandom(4).hex()}", "A")


def _system_servers() -> list[Server]:
    try:
        system = dns.resolver.Resolver()
    except (dns.resolver.NoResolverConfiguration, ValueError):
        return []
    return [(str(server), system.port) for server in system.nameservers]
