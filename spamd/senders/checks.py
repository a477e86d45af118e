"""Runs the sender checks for one message, in three steps.

1. `read_facts` takes what the checks need. It parses mail, so it runs in a sandbox.
2. `SenderChecker.check` makes the lookups concurrently, under one deadline. A failed lookup gives temperror.
3. `_conclude` turns the results into signs and our Authentication-Results header.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from spamd.config import Config
from spamd.errors import ConfigError
from spamd.evidence.domains import is_address, registrable, same_domain
from spamd.evidence.signs import SPF_ALIGNED
from spamd.mail.addresses import claimed_domains, domain_of, is_ambiguous, mailboxes
from spamd.mail.extract import Extract
from spamd.mail.message import Entity
from spamd.networks import ascii_domain
from spamd.senders import dkim, dmarc, dnsbl
from spamd.senders.client import Origin, dkim_results_before_rewriting, find_origin
from spamd.senders.dmarc import AuthorDomains, DomainResult, NoPolicy, Policy
from spamd.senders.dns import DOMAIN_NAME, CacheMissError, Lookups, Resolver
from spamd.senders.fcrdns import check_fcrdns
from spamd.senders.spf import SpfChecker, SpfResult

MOST_DOMAINS = 10  # looked up in each DNSBL for one message, and as many hosts

_HOST = re.compile(r"//(?:[^/?#\\]*@)?([\w.-]+)")

_DKIM_BEST_FIRST = ("pass", "temperror", "fail", "policy", "permerror", "neutral", "none")
_IPREV = {"none": "permerror"}  # RFC 8601's word for a client without a name
_PLAIN_VALUE = re.compile(r"[\w.-]{1,253}", re.ASCII)


class SenderFacts(NamedTuple):
    """What the checks need to know of a message."""

    origin: Origin
    has_one_author: bool
    authors: AuthorDomains
    names: dnsbl.Names
    signatures: list[dkim.Signature]
    chain: dkim.Chain | None
    earlier_dkim: dict[str, str] | None  # by signer; None unless the provider has rewritten the message


class CheckResults(NamedTuple):
    """The result of each check, or None where too little is known to make it."""

    spf: SpfResult | None
    fcrdns: str | None
    policies: list[Policy | NoPolicy]  # one for each From domain
    listings: list[dnsbl.Listing]
    signatures: list[str]  # one result for each DKIM signature
    seals: list[str]  # one result for each signature of the ARC chain


class Findings(NamedTuple):
    signs: tuple[str, ...]
    header: str  # the value of Authentication-Results, folded with LF
    listings: dict[str, str]  # what a DNS list has listed, in words, by the name of its sign


def read_facts(
    raw: bytes | dkim.LargeMessage,
    message: Entity,
    extract: Extract,
    envelope: Origin,
    config: Config,
    *,
    verify: bool = True,
    is_fetched: bool = False,
) -> SenderFacts:
    """Gather what the checks need. `raw` is the whole message, and `message` its parsed form.

    Without `verify`, the body is not hashed and signatures are `temperror`; the other checks are still made.
    `is_fetched` means that the message was read from a mailbox at a provider.
    """
    lists, sealers = (config.dns.lists, config.dns.arc_sealers) if config.dns else ((), ())
    origin = find_origin(message, envelope, config.trusted_relays, is_fetched=is_fetched)
    claimed = claimed_domains(message)
    authors = dmarc.author_domains(claimed)
    # A domain that was respelled for its lookup can fail, but is not proven.
    has_one_author = _has_one_address(message) and authors.names == claimed
    first_author = next(iter(authors.names), "")
    names = dnsbl.Names()
    if any(dns_list.of != "client" for dns_list in lists):
        names = _dnsbl_names([domain_of(origin.sender or ""), *authors.names], extract)
    signatures, chain, earlier_dkim = [], None, None
    if message.get(b"dkim-signature") or (sealers and message.get(b"arc-seal")):
        signed = dkim.SignedMessage(raw)
        signatures = dkim.read_signatures(signed, first_author, verify=verify)
        chain = dkim.read_chain(signed, first_author, sealers) if verify else None
        earlier_dkim = dkim_results_before_rewriting(message, envelope, config.trusted_relays)
    return SenderFacts(origin, has_one_author, authors, names, signatures, chain, earlier_dkim)


def _has_one_address(message: Entity) -> bool:
    """Return whether From has one address, and no mail client could show another."""
    addresses = {author.address for author in mailboxes(message, b"from")}
    values = [value.decode(errors="replace") for name, value in message.fields if name == b"from"]
    return len(addresses) == 1 and not any(map(is_ambiguous, values))


def _dnsbl_names(senders: list[str], extract: Extract) -> dnsbl.Names:
    linked = [found[1] for target, _ in extract.links if (found := _HOST.search(target))]
    hosts = dict.fromkeys([*senders, *linked, *extract.redirectors])
    full_names = (ascii_domain(host.rstrip(".")) for host in hosts)
    return dnsbl.Names(_to_look_up(map(registrable, hosts)), _to_look_up(full_names))


def _to_look_up(found: Iterable[str]) -> list[str]:
    """Return the distinct valid names. Of too many, keep the first and last: padding may be at either end."""
    names = [name for name in dict.fromkeys(found) if DOMAIN_NAME.fullmatch(name) and not is_address(name)]
    if len(names) > MOST_DOMAINS:
        del names[MOST_DOMAINS - 3 : -3]
    return names


class SenderChecker:
    """Makes the checks, and holds their caches. Use it on one event loop only."""

    def __init__(self, config: Config) -> None:
        if config.dns is None:
            raise ConfigError("sender checks need a dns: block")
        self.authserv_id = config.results_name
        self._deadline = config.dns.deadline
        self._resolver = Resolver(config.dns)
        self._spf = SpfChecker()
        self._dnsbl = dnsbl.DnsblChecker(config.dns.lists)

    @property
    def warnings(self) -> list[str]:
        """Return a sentence for each current problem with the resolver or a DNSBL."""
        return [*filter(None, [self._resolver.warning]), *self._dnsbl.warnings.values()]

    async def check(self, facts: SenderFacts) -> Findings:
        lookups = Lookups(self._resolver, self._deadline)
        checks = self._checks(facts, lookups)
        found = []
        # Try the cache alone first: creating a task costs more than a check whose answers are cached.
        lookups.may_wait = False
        try:
            for check in checks:
                found.append(await check())
        except CacheMissError:
            lookups.may_wait = True
            found += await asyncio.gather(*(check() for check in checks[len(found) :]))
        return _conclude(facts, CheckResults(*found), self.authserv_id)

    async def close(self) -> None:
        await self._resolver.close()

    def _checks(self, facts: SenderFacts, lookups: Lookups) -> list[Callable[[], Awaitable[Any]]]:
        """Return one check for each field of CheckResults, in the same order."""
        client = facts.origin.public_client

        async def fcrdns() -> str | None:
            return await check_fcrdns(client, lookups) if client else None

        return [
            partial(self._spf.check, facts.origin, lookups),
            fcrdns,
            partial(dmarc.find_policies, facts.authors.names, lookups),
            partial(self._dnsbl.listings, client, facts.names, lookups),
            partial(dkim.verify_all, facts.signatures, lookups),
            partial(dkim.verify_all, facts.chain.signatures if facts.chain else [], lookups),
        ]


def _conclude(facts: SenderFacts, results: CheckResults, authserv_id: str) -> Findings:
    results = results._replace(signatures=_dkim_on_arrival(facts, results.signatures))
    signed = [
        DomainResult("dkim", None if result == "neutral" else result, signature.domain)
        for signature, result in zip(facts.signatures, results.signatures, strict=True)
    ]
    by_domain = [_spf_domain_result(facts, results.spf), *signed]
    author = dmarc.evaluate(facts.authors, results.policies, by_domain)
    if author.result == "pass" and not facts.has_one_author:
        author = author._replace(result="permerror")  # a mail client may show an author that was not checked
    arc = _arc_result(results.seals)
    is_vouched_for = arc == "pass" and facts.chain is not None and facts.chain.vouches

    spf = results.spf.result if results.spf else None
    best_dkim = min(results.signatures, key=_DKIM_BEST_FIRST.index, default="none")
    by_method = {"spf": spf, "dkim": best_dkim, "dmarc": author.result, "rdns": results.fcrdns}
    signs = [f"{method}-{result}" for method, result in by_method.items() if result]
    is_signed = facts.has_one_author and "pass" in dmarc.aligned_results(
        author.domain, results.policies[0], signed
    )
    if is_signed:
        signs.append("author-signed")
    is_spf_aligned = spf == "pass" and same_domain(by_domain[0].domain or "", author.domain)
    if is_spf_aligned and facts.has_one_author and author.result not in ("pass", "fail"):
        signs.append(SPF_ALIGNED)
    if is_vouched_for and facts.has_one_author and not is_signed and author.result != "pass":
        signs.append("arc-pass")
    elif author.is_enforced:
        signs.append("dmarc-enforced")
    listings = dnsbl.by_sign(results.listings, author.domain if is_signed or author.result == "pass" else "")
    signs += listings

    header = ";\n\t".join([f"{authserv_id} (spamd)", *_clauses(facts, results, author, arc)])
    return Findings(tuple(signs), header, {sign: _in_words(each, facts) for sign, each in listings.items()})


def _in_words(listing: dnsbl.Listing, facts: SenderFacts) -> str:
    """Say what part of the message is listed, as the start of a sentence."""
    name = listing.subject
    if listing.dns_list.of == "client":
        return f"Its server {name}"
    if any(name in (domain, registrable(domain)) for domain in facts.authors.names):
        return f"Its author's domain {name}"
    return_domain = domain_of(facts.origin.sender or "")
    if name in (return_domain, registrable(return_domain)):
        return f"Its return address's domain {name}"
    return f"The link domain {name}"


def _dkim_on_arrival(facts: SenderFacts, verified: list[str]) -> list[str]:
    """Return the DKIM results. A failure on a rewritten copy gives way to the provider's, or to neutral."""
    if facts.earlier_dkim is None:
        return verified
    return [
        facts.earlier_dkim.get(signature.domain, "neutral") if result == "fail" else result
        for signature, result in zip(facts.signatures, verified, strict=True)
    ]


def _spf_domain_result(facts: SenderFacts, spf: SpfResult | None) -> DomainResult:
    if spf:
        return DomainResult("spf", spf.result, spf.domain)
    sender = facts.origin.sender
    return DomainResult("spf", None, domain_of(sender) if sender else None)


def _arc_result(seals: list[str]) -> str | None:
    if not seals or "temperror" in seals:
        return None
    return "pass" if set(seals) == {"pass"} else "fail"


def _clauses(
    facts: SenderFacts, results: CheckResults, author: dmarc.Evaluation, arc: str | None
) -> list[str]:
    clauses = []
    if results.spf:
        identity = "smtp.mailfrom" if facts.origin.sender else "smtp.helo"
        clauses.append(f"spf={results.spf.result}{_property(identity, results.spf.domain)}")
    for signature, result in zip(facts.signatures, results.signatures, strict=True):
        signer = _property("header.d", signature.domain) + _property("header.s", signature.selector)
        clauses.append(f"dkim={result}{signer}")
    if not facts.signatures:
        clauses.append("dkim=none")
    if author.result:
        request = f" (p={author.request})" if author.request else ""
        clauses.append(f"dmarc={author.result}{request}{_property('header.from', author.domain)}")
    if arc and facts.chain:
        clauses.append(f"arc={arc}{_property('header.d', facts.chain.sealer)}")
    if results.fcrdns and (client := facts.origin.client):
        address = f'"{client.partition("%")[0]}"' if ":" in client else client
        clauses.append(f"iprev={_IPREV.get(results.fcrdns, results.fcrdns)} policy.iprev={address}")
    return clauses


def _property(name: str, value: str) -> str:
    """Format a property for the header. The sender chose its value, so omit it unless it is a plain name."""
    return f" {name}={value}" if _PLAIN_VALUE.fullmatch(value) else ""
