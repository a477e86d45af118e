"""Runs the sender checks side by side, under one deadline. Where the DNS fails, the result is temperror."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from spamd.config import Config
from spamd.errors import ConfigError
from spamd.senders.dmarc import NoPolicy, Policy, find_policy
from spamd.senders.findings import Findings, Results, conclude
from spamd.senders.keys import verify_all
from spamd.senders.lists import Lists
from spamd.senders.lookups import Lookups, MustWaitError
from spamd.senders.resolver import Resolver
from spamd.senders.reverse import check_reverse
from spamd.senders.spf import SpfChecker
from spamd.senders.survey import Survey


class Checker:
    """For one event loop."""

    def __init__(self, config: Config) -> None:
        if config.dns is None:
            raise ConfigError("sender checks need a dns: block")
        self.authserv_id = config.results_name
        self._deadline = config.dns.deadline
        self._resolver = Resolver(config.dns)
        self._spf = SpfChecker()
        self._lists = Lists(config.dns.lists)

    @property
    def troubles(self) -> list[str]:
        """In words, for health."""
        return [*filter(None, [self._resolver.trouble]), *self._lists.troubles.values()]

    async def check(self, survey: Survey) -> Findings:
        lookups = Lookups(self._resolver, self._deadline)
        checks = self._checks(survey, lookups)
        found = []
        # With their answers in the cache, the checks cost less than their tasks would.
        lookups.may_wait = False
        try:
            for check in checks:
                found.append(await check())
        except MustWaitError:
            lookups.may_wait = True
            found += await asyncio.gather(*(check() for check in checks[len(found) :]))
        return conclude(survey, Results(*found), self.authserv_id)

    async def close(self) -> None:
        await self._resolver.close()

    def _checks(self, survey: Survey, lookups: Lookups) -> list[Callable[[], Awaitable[Any]]]:
        """One for each field of Results."""
        client = survey.origin.public_client

        async def reverse() -> str | None:
            return await check_reverse(client, lookups) if client else None

        async def policy() -> Policy | NoPolicy | None:
            return await find_policy(survey.author_domain, lookups) if survey.author_domain else None

        return [
            partial(self._spf.check, survey.origin, lookups),
            reverse,
            policy,
            partial(self._lists.listings, client, survey.domains, lookups),
            partial(verify_all, survey.signatures, lookups),
            partial(verify_all, survey.chain.signatures if survey.chain else [], lookups),
        ]
