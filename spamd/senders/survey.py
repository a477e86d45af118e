"""From a whole message to the little that the sender checks need. It parses, so run it in a sandbox."""

import re
from typing import NamedTuple

from spamd.config import Config
from spamd.evidence.domains import is_address, registrable
from spamd.mail.extract import Extract
from spamd.mail.message import Entity
from spamd.senders.addresses import authors, domain_of
from spamd.senders.origin import Origin, find_origin
from spamd.senders.seals import Chain, read_chain
from spamd.senders.signatures import Signature, read_signatures
from spamd.senders.signed import LargeMessage, SignedMessage

MOST_DOMAINS = 10  # that are looked up in each list

_HOST = re.compile(r"//(?:[^/?#\\]*@)?([\w.-]+)")
_DOMAIN = re.compile(r"(?:[\w-]{1,63}\.){1,20}[\w-]{1,63}", re.ASCII)


class Survey(NamedTuple):
    origin: Origin
    has_one_author: bool
    author_domain: str  # of the first From address; empty if there is none
    domains: list[str]  # the sender's, the author's and the links', as their owners registered them
    signatures: list[Signature]
    chain: Chain | None


def survey(
    raw: bytes | LargeMessage,
    message: Entity,
    extract: Extract,
    told: Origin,
    config: Config,
    *,
    verify: bool = True,
) -> Survey:
    """`raw` is all of the message, and `message` its parsed form. `told` is what the envelope knows.

    Without `verify`, the body is not read and signatures are `temperror`; the other checks are still made.
    """
    lists, sealers = (config.dns.lists, config.dns.arc_sealers) if config.dns else ((), ())
    origin = find_origin(message, told, config.trusted_relays)
    addresses, author_domain = authors(message)
    if not _DOMAIN.fullmatch(author_domain):
        addresses, author_domain = set(), ""
    domains = []
    if any(dns_list.of == "domains" for dns_list in lists):
        domains = _domains([domain_of(origin.sender or ""), author_domain], extract)
    signatures, chain = [], None
    if message.get(b"dkim-signature") or (sealers and message.get(b"arc-seal")):
        signed = SignedMessage(raw)
        signatures = read_signatures(signed, author_domain, verify=verify)
        chain = read_chain(signed, author_domain, sealers) if verify else None
    return Survey(origin, len(addresses) == 1, author_domain, domains, signatures, chain)


def _domains(senders: list[str], extract: Extract) -> list[str]:
    """If there are too many, those at both ends: padding comes before the link that matters, or after."""
    hosts = [found[1] for target, _ in extract.links if (found := _HOST.search(target))]
    owners = dict.fromkeys(map(registrable, dict.fromkeys([*senders, *hosts, *extract.redirectors])))
    domains = [domain for domain in owners if _DOMAIN.fullmatch(domain) and not is_address(domain)]
    if len(domains) > MOST_DOMAINS:
        del domains[MOST_DOMAINS - 3 : -3]
    return domains
