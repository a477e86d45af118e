"""Finds the SMTP client that handed a message to the site.

Received headers are read from the top, and only for as long as each was written by a server of ours, or of
the provider that keeps the mailbox. Whatever cannot be determined is None.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from spamd.evidence.domains import same_domain
from spamd.mail import authentication
from spamd.mail.addresses import domain_of
from spamd.mail.message import RELAY_MARK, Entity
from spamd.networks import address_in, is_in

_THIS_MACHINE = ("127.0.0.1", "::1")
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "fc00::/7", "fe80::/10")
# Microsoft 365 takes mail in at its edge, and then passes it between hosts with public addresses.
_MICROSOFT_HOSTS = (".outlook.com", ".office365.com")
_MICROSOFT_EDGE = ".mail.protection.outlook.com"
_MICROSOFT_NETWORKS = ("2603:1080::/25", "2a01:111::/32", *_PRIVATE, *_THIS_MACHINE)
_LONGEST_READ = 1500  # of a Received header
_LONGEST_NAME = 320

_IP = r"(?P<client>(?:IPv6:)?[0-9a-f:.]{2,45})"
# The client chooses its HELO name, which may look like an address. So each server's form is matched whole.
_RECEIVED_FORMS = [
    re.compile(rf"from\s+{form}", re.IGNORECASE)
    for form in (
        rf"(?:(?P<name>\S+)\s+\()?\[{_IP}\](?::\d+)?\s+\(?(?:port=\d+\s+)?helo=(?P<helo>[^\s)]+)",  # Exim
        rf"\S+\s+\((?:HELO|EHLO)\s+(?P<helo>[^\s)]+)\)\s+\((?:\S*@)?\[?{_IP}\]?\)",  # qmail, James
        rf"(?P<helo>\S+)\s+\((?:(?P<name>[^\s()\[\]]+)\s*)?\[{_IP}\]",  # Postfix, Sendmail, OpenSMTPD
        rf"(?P<helo>\S+)\s+\({_IP}\)",  # Exchange
        rf"(?P<helo>\[{_IP}\])\s+(?:by\s|\((?:port|ident)=)",  # Exim, if HELO was the address
    )
]
_COMMENT = re.compile(r"\([^()]*\)")
_RECEIVER = re.compile(r"\sby\s+([\w.-]+)")
_PROTOCOL = re.compile(r"\sby\s+\S+\s+(?:\S+\s+){0,2}?with\s+(\w+)")
_DELIVERY = re.compile(r"(?:utf8)?lmtps?a?|local")
_FETCH = re.compile(r"imap\w*|pop3\w*")
_AUTHENTICATED = re.compile(r"(?:e|utf8)smtps?a|mapi")
_ENVELOPE_FROM = re.compile(r"\(envelope-from\s+<([^<>]*)>\)")
_SRS = re.compile(r"SRS0[=+-][^=]+=[^=]+=(?P<domain>[^=]+)=(?P<local>.+)@[^@]+", re.IGNORECASE)


class Origin(NamedTuple):
    """The SMTP client's address, its HELO name and its MAIL FROM."""

    client: str | None = None
    helo: str | None = None
    sender: str | None = None  # empty for a bounce

    @property
    def public_client(self) -> str | None:
        """Return the client unless its address is private, and so has no reverse DNS or reputation."""
        return None if is_in(self.client, _PRIVATE) else self.client


class _Hop(NamedTuple):
    """One step between two hosts."""

    origin: Origin
    client_name: str = ""  # as the receiver found it in the DNS
    receiver: str = ""
    position: int = 0  # of its Received header among the message's fields
    is_at_provider: bool = False  # the message was fetched from a mailbox afterwards

    @property
    def is_at_microsoft(self) -> bool:
        return self.receiver.endswith(_MICROSOFT_HOSTS)

    @property
    def is_within_microsoft(self) -> bool:
        is_past_edge = self.is_at_microsoft and not self.receiver.endswith(_MICROSOFT_EDGE)
        return is_past_edge and is_in(self.origin.client, _MICROSOFT_NETWORKS)


def find_origin(
    message: Entity, envelope: Origin, trusted_relays: tuple[str, ...], *, is_fetched: bool = False
) -> Origin:
    """Return the first hop from outside the site, looking at the envelope and then at Received."""
    sender = _recorded_sender(message) if envelope.sender is None else envelope.sender[-_LONGEST_NAME:]
    inner, entry = _route(message, envelope, trusted_relays)
    for hop in inner:
        if sender and is_in(hop.origin.client, trusted_relays):
            sender = _without_srs(sender, hop.origin.helo)
    if entry is None or _may_be_relay(entry, envelope, is_fetched):
        return Origin(sender=sender)
    client, helo, noted_sender = entry.origin
    return Origin(client, helo and helo[:_LONGEST_NAME], noted_sender if sender is None else sender)


def outside_client(
    message: Entity | None, told: str | None, trusted_relays: tuple[str, ...], *, is_fetched: bool = False
) -> str | None:
    """Return the client that rules go by. `told` is the one that the mail server named."""
    is_relay = is_in(told, trusted_relays)
    if message is not None and (told is None or is_relay or told in _THIS_MACHINE):
        origin = find_origin(message, Origin(told, sender=""), trusted_relays, is_fetched=is_fetched)
        if origin.client:
            return origin.client
    return None if is_relay else told


def dkim_results_before_rewriting(
    message: Entity, envelope: Origin, trusted_relays: tuple[str, ...]
) -> dict[str, str] | None:
    """Return pass or fail by signer, as Microsoft 365 found before it re-encoded the message.

    Return None if a broken signature has no such excuse: Microsoft did not take the message, or DMARC
    had failed already.
    """
    inner, entry = _route(message, envelope, trusted_relays)
    at_microsoft = [hop for hop in (*inner, entry) if hop and hop.is_at_microsoft]
    if not at_microsoft:
        return None
    # Headers below the last of its hops came with the message.
    added = message.fields[: at_microsoft[-1].position]
    headers = [value for name, value in added if name == b"authentication-results"]
    header = headers[-1][:_LONGEST_READ].decode(errors="replace") if headers else ""
    results = authentication.parse(header, None)
    if any(result.method == "dmarc" and result.outcome == "fail" for result in results):
        return None
    return {
        signer: outcome
        for method, outcome, signer in results
        if method == "dkim" and outcome in ("pass", "fail")
    }


def _route(
    message: Entity, envelope: Origin, trusted_relays: tuple[str, ...]
) -> tuple[list[_Hop], _Hop | None]:
    """Return the hops that are known to be within the site, the latest first, and the hop before them."""
    latest = address_in(envelope.client or "")
    inner: list[_Hop] = []
    for hop in chain([_Hop(envelope._replace(client=latest))] if latest else [], _hops(message)):
        client = hop.origin.client
        if not (client in _THIS_MACHINE or is_in(client, trusted_relays) or hop.is_within_microsoft):
            return inner, hop
        inner.append(hop)
    return inner, None


def _may_be_relay(hop: _Hop, envelope: Origin, is_fetched: bool) -> bool:
    """Return whether the client is likely a relay that `trusted_relays` lacks.

    The header below it is not read either: the same host may pass on what a customer has forged.
    """
    client, helo, _ = hop.origin
    if client and client == address_in(envelope.client or ""):
        return False  # the mail server named it
    if client is None or is_in(client, _PRIVATE):
        return True
    if hop.is_at_microsoft:
        return not hop.receiver.endswith(_MICROSOFT_EDGE)
    # Anybody can give any HELO name. It counts only at a provider, whose relays the operator cannot know.
    names = [hop.client_name, helo or ""] if is_fetched or hop.is_at_provider else [hop.client_name]
    return any("." in name and same_domain(name, hop.receiver) for name in names)


def _hops(message: Entity) -> Iterator[_Hop]:
    """Yield the hops between hosts that Received headers record, the latest first."""
    is_at_provider = False
    for position, (name, value) in enumerate(message.fields):
        if name != b"received":
            continue
        received = value[:_LONGEST_READ].decode(errors="replace")
        clauses = _COMMENT.sub("", _COMMENT.sub("", received)).lower()  # comments nest in TLS details
        protocol = _first_group(_PROTOCOL, clauses)
        if _AUTHENTICATED.fullmatch(protocol):
            return  # SPF does not apply to a user who has logged in
        is_local = not clauses.startswith("from") or _DELIVERY.fullmatch(protocol)
        if _FETCH.fullmatch(protocol):
            is_at_provider = True
        elif not is_local and f" {RELAY_MARK} with " not in received:
            origin, client_name = _read_client(received)
            yield _Hop(origin, client_name, _first_group(_RECEIVER, clauses), position, is_at_provider)


def _first_group(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text)
    return found[1] if found else ""


def _read_client(received: str) -> tuple[Origin, str]:
    """Return the client, and its name if the receiver confirmed one."""
    for form in _RECEIVED_FORMS:
        if found := form.match(received):
            sender = _ENVELOPE_FROM.search(received)
            origin = Origin(address_in(found["client"]), found["helo"], sender[1] if sender else None)
            is_confirmed = "(may be forged)" not in received  # Sendmail's words
            return origin, (found.groupdict().get("name") or "") if is_confirmed else ""
    return Origin(), ""


def _recorded_sender(message: Entity) -> str | None:
    """Return MAIL FROM as a header records it. It may be forged, but so may MAIL FROM itself."""
    for name, value in message.fields:
        if name in (b"return-path", b"x-envelope-from"):
            return value[-_LONGEST_NAME:].decode(errors="replace").strip("<> ")
    return None


def _without_srs(sender: str, forwarder: str | None) -> str:
    """Undo the sender rewriting (SRS) that this trusted forwarder did, but no other server's."""
    found = _SRS.fullmatch(sender)
    is_rewritten_there = found and same_domain(domain_of(sender), forwarder or "")
    return f"{found['local']}@{found['domain']}" if found and is_rewritten_there else sender
