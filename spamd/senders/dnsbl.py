"""DNS blocklists and allow lists (RFC 5782). config/dns_lists.py says what each answer means.

A failed lookup or an error code is not a listing, and a list that lists everything is ignored. A zone may
hold a secret key, so signs and warnings use only the list's `name`.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from spamd.config.dns_lists import DnsList
from spamd.evidence.domains import same_domain
from spamd.evidence.signs import ALLOW_LISTED, LISTED, WEAKLY_LISTED
from spamd.senders.dns import DnsQuestion, LookupFailedError, Lookups
from spamd.senders.fcrdns import reverse_name

# The test entries of section 5, for each kind of list.
ALWAYS_LISTED = {"client": "2.0.0.127", "domains": "test", "hosts": "test"}
NEVER_LISTED = {"client": "1.0.0.127", "domains": "invalid", "hosts": "invalid"}

_SIGN_PREFIXES = {"spam": LISTED, "weak": WEAKLY_LISTED, "good": ALLOW_LISTED}  # the gravest first
_MOST_LOOKUPS = 30  # so that many links leave some for the other checks
_REFUSED = "it refuses this resolver: public resolvers and heavy users are shut out"
_WRONG_KIND = "it takes the question for a mistake: check `of:`"
_ERRORS = {
    "127.0.0.1": _REFUSED,  # URIBL, SURBL
    "127.0.0.255": _REFUSED,  # dnswl.org
    "127.0.1.255": _WRONG_KIND,  # Spamhaus DBL
    "127.0.2.255": _WRONG_KIND,  # Spamhaus ZRD
    "127.255.255.250": "it has disabled the key in the zone",
    "127.255.255.252": "it does not know this zone: check the spelling",
}
_log = logging.getLogger(__name__)


class Names(NamedTuple):
    """The names of MAIL FROM, From and the links that are looked up."""

    domains: Sequence[str] = ()  # registrable
    hosts: Sequence[str] = ()  # in full


class Listing(NamedTuple):
    dns_list: DnsList
    subject: str  # the client's address, a domain or a host
    meaning: str  # spam, weak or good


class DnsblChecker:
    def __init__(self, lists: Sequence[DnsList]) -> None:
        self._lists = lists
        self.warnings: dict[DnsList, str] = {}

    async def listings(self, client: str | None, names: Names, lookups: Lookups) -> list[Listing]:
        """Return what the lists say of the client and the names."""
        subjects = {
            "client": [client] if client else [],
            "domains": names.domains,
            "hosts": list(dict.fromkeys([*names.hosts, *names.domains])),
        }
        by_list = ([(each, subject) for subject in subjects[each.of]] for each in self._lists)
        in_turns = filter(None, chain.from_iterable(zip_longest(*by_list)))
        asked = {pair: _question(*pair) for pair in islice(in_turns, _MOST_LOOKUPS)}
        for question in asked.values():
            lookups.start(question)
        found = []
        for (dns_list, subject), question in asked.items():
            with suppress(LookupFailedError):
                meanings = map(dns_list.codes.meaning_of, await self._codes(dns_list, question, lookups))
                found += [Listing(dns_list, subject, meaning) for meaning in meanings if meaning]
        return found

    async def _codes(self, dns_list: DnsList, question: DnsQuestion, lookups: Lookups) -> Sequence[str]:
        """Return the list's answers, or none if it is in trouble."""
        codes = (await lookups.get(question)).records
        warning = codes and (error_answer(dns_list, codes) or await lists_everything(dns_list, lookups))
        if not warning:
            self.warnings.pop(dns_list, None)
            return codes
        if self.warnings.get(dns_list) != warning:
            self.warnings[dns_list] = warning
            _log.warning("%s", warning)
        return ()


def by_sign(listings: Sequence[Listing], proven_author: str) -> dict[str, Listing]:
    """Return each list's gravest listing, by the name of its sign.

    Anybody can link to a good domain or claim it, so that counts only if it is the proven author's.
    """
    gravest: dict[str, Listing] = {}
    for listing in sorted(listings, key=lambda each: list(_SIGN_PREFIXES).index(each.meaning)):
        needs_proof = listing.meaning == "good" and listing.dns_list.of != "client"
        if not needs_proof or same_domain(proven_author, listing.subject):
            gravest.setdefault(listing.dns_list.name, listing)
    return {_SIGN_PREFIXES[listing.meaning] + name: listing for name, listing in gravest.items()}


def _question(dns_list: DnsList, subject: str) -> DnsQuestion:
    return entry(dns_list, reverse_name(subject).rsplit(".", 2)[0] if dns_list.of == "client" else subject)


def entry(dns_list: DnsList, name: str) -> DnsQuestion:
    return DnsQuestion(f"{name}.{dns_list.zone}", "A")


def error_answer(dns_list: DnsList, codes: Sequence[str]) -> str | None:
    """Return a warning if the list answered with an error code. One that its `codes` spell out is none."""
    spelled_out = set(chain.from_iterable(dns_list.codes.by_meaning.values()))
    for code in codes:
        if not code.startswith("127."):
            meaning = "it has closed, or the resolver makes up answers"
        elif code not in spelled_out and (code in _ERRORS or code.startswith("127.255.255.")):
            meaning = _ERRORS.get(code, _REFUSED)
        else:
            continue
        return f"the list {dns_list.name} answers {code}, which is an error and not a listing; {meaning}"
    return None


async def lists_everything(dns_list: DnsList, lookups: Lookups) -> str | None:
    """Return a warning if the list has the test entry that no list may have. Raises LookupFailedError."""
    name = NEVER_LISTED[dns_list.of]
    codes = (await lookups.get(entry(dns_list, name))).records
    if not codes or error_answer(dns_list, codes):
        return None
    shown = f"{name}.{dns_list.name}"
    return f"the list {dns_list.name} lists everything, even its test entry {shown}, and is set aside"
