"""Tells what MTAs, filters and delivery added to a message's header from what it was sent with.

The copy on the wire and the copy in a folder must give the same features. So whatever was added after
spamd saw the message is dropped, and so is whatever records a verdict or a folder, which would give the
label away. Any sender can forge these headers; one that is malformed or in doubt is not trusted.
"""

import re
import zlib
from collections import Counter
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from spamd.mail import limits
from spamd.mail.decoding import header_text
from spamd.mail.message import MILTER_MARK, Entity, Field, Header

_RESULTS, _RECEIVED = b"authentication-results", b"received"
_NAME = itemgetter(0)


# The headers that every copy has

_ADDED_BY_DELIVERY = frozenset(
    b"return-path delivered-to delivery-date envelope-to status x-status x-keywords x-uid x-uidl "
    b"x-imap x-imapbase content-length lines x-label x-account-key x-sieve "
    b"x-gm-thrid x-gm-msgid x-gm-labels x-gmail-labels x-rcpt-to x-delivered-to x-tuid".split()
)
_PREFIXES_ADDED_BY_DELIVERY = tuple(
    b"x-original- x-envelope- x-mozilla- x-evolution x-sieve- x-getmail- x-fetchmail- x-kmail- "
    b"x-offlineimap".split()
)
# Matches the lower-case names of the headers in which other filters record their findings.
_FILTER_HEADER = re.compile(
    rb"""
      x-.*(?: spam | junk | virus | phish | bayes | scanner | scanned | filter | quarantine | bogosity )
    | x-(?: amavis | assp | barracuda | asg | brightmail | cloudmark | cmae | cnfs | crm114 | forefront
          | ironport | ipas | klms | kse | mimecast | pmx | perlmx | proofpoint | sophos | sea | tm-as | tmase
          | vade | vr | ctch | pyzor | dcc | razor | sa | greylist | rdns-status | mailcleaner | fortimail
          | feas | eset | ms-exchange-organization-[sp]cl | message-delivery | sid-result ) (?: - | $ )
    """,
    re.VERBOSE,
)
# Above our own Received header, these were added after we saw the message.
_ADDED_IN_TRANSIT = ("received", "dkim-signature", "arc-")
# An encoded word in these must not decode into another address or result.
_STRUCTURED = ("from", "authentication-results")
_MAX_STRUCTURED = 10  # this many of each are kept even past the size limit
# What follows the configured prefix in our own headers.
_VERDICT = "-verdict"
_VERDICT_SUFFIXES = (_VERDICT, "-flag", "-status", "-level", "-probability", "-reason", "-note", "-id")
_QUESTION_MARK = ord("?")  # marks an encoded word; much faster to search for than "=?"


def stable_headers(fields: list[Field]) -> list[Header]:
    """Return the decoded headers that every copy has, in order. Received is kept only between hosts."""
    return _decoded_within_limit(_without_verdict_headers(_as_received(fields)))


def _as_received(fields: list[Field]) -> list[tuple[str, bytes]]:
    """Drop the headers that filters and delivery add, and the trace headers added after spamd."""
    ours = _own_received_position(fields)
    kept = []
    for position, (raw_name, value) in enumerate(fields):
        name = _name_unless_added(raw_name)
        if not name or (position < ours and name.startswith(_ADDED_IN_TRANSIT)):
            continue
        if name == "received":
            is_the_relays = position == ours and MILTER_MARK.encode() not in value
            if is_the_relays or not _is_between_hosts(value):
                continue
            value = _without_date(value)
        kept.append((name, value))
    return kept


@lru_cache(maxsize=4096)
def _name_unless_added(name: bytes) -> str | None:
    is_added = name in _ADDED_BY_DELIVERY or name.startswith(_PREFIXES_ADDED_BY_DELIVERY)
    return None if is_added or _FILTER_HEADER.match(name) else name.decode()


@lru_cache(maxsize=4096)
def is_added_header(name: str) -> bool:
    """Return whether filters or delivery add the header of this lower-case name."""
    return _name_unless_added(name.encode()) is None


def _without_date(received: bytes) -> bytes:
    return received.rpartition(b";")[0] or received


def _without_verdict_headers(fields: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """Drop spamd's verdict headers. Their prefix is configurable, so it is taken from *-Verdict."""
    if _VERDICT not in " ".join(map(_NAME, fields)):  # much faster than testing each name
        return fields
    prefixes = [name.removesuffix(_VERDICT) for name, _ in fields if name.endswith(_VERDICT)]
    ours = {prefix + suffix for prefix in prefixes for suffix in _VERDICT_SUFFIXES}
    return [(name, value) for name, value in fields if name not in ours]


def _decoded_within_limit(fields: list[tuple[str, bytes]]) -> list[Header]:
    """Decode headers up to the size limit, bottom first, so that added ones cannot displace the author's."""
    bytes_left = limits.KEPT_HEADER_BYTES
    structured: Counter[str] | None = None
    kept: list[Header] = []
    for name, value in reversed(fields):
        if bytes_left <= 0:
            structured = Counter(name for name, _ in kept) if structured is None else structured
            if name not in _STRUCTURED or structured[name] >= _MAX_STRUCTURED:
                continue
            structured[name] += 1
        if _QUESTION_MARK in value and name != "received" and name not in _STRUCTURED:
            value = header_text(value).encode()
        bytes_left -= len(name) + len(value)
        kept.append((name, value.decode(errors="replace")))
    kept.reverse()
    return kept


# Subject tags

_TAG_WORD = r"(?:spam|junk|bulk|phish(?:ing)?|virus|ube|uce|fraud|unsure|marketing|graymail|unchecked)"
_TAG_PREFIX = r"(?:(?:possibl[ey]|probabl[ey]|potential|likely|suspect(?:ed)?|maybe|anti)[ _-]?)"
_TAG_SUFFIX = r"(?:[ _:-]{0,2}(?:e?-?mail|message|verdacht|suspected|low|medium|high|score|level)){0,2}"
_SCORE = r"[ \d.,:=/%#*+!?-]{0,24}?(?:\([\d.,/ -]{1,14}\) ?)?"
_WORDS = rf"(?:{_TAG_PREFIX}?{_TAG_WORD}{_TAG_SUFFIX}|suspicious|disarmed|external|ext)"
_TAG = re.compile(
    rf"""
      [\[{{(<] [ !*?]{{0,6}} {_WORDS} {_SCORE} [\]}})>]        # [SPAM], {{Spam?}}, [Possible spam: 7.5]
    | [*+?!\#=-]{{2,9}} [ ]? {_WORDS} {_SCORE} [*+?!\#=-]{{2,9}}   # ***SPAM***, *** SPAM(9.1) ***
    | ^ (?-i: (?:SPAM|JUNK) (?:-[A-Z]{{3,4}})? : )              # SPAM:
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MAY_BE_TAGGED = re.compile(r"spam|junk|bulk|phish|virus|u[bc]e|fraud|uns|marketing|gray|unch|susp|disa|ext")


def without_subject_tags(subject: str) -> str:
    """Remove filters' tags, such as ***SPAM*** and [Suspected spam]. A mailing list's [tag] stays.

    In a Junk folder that another filter filled, every spam has such a tag. If learned, it would outweigh
    the spam's own words, and it disappears when that filter is switched off.
    """
    if not _MAY_BE_TAGGED.search(subject.lower()):  # several times faster than finding no tag
        return subject
    plain, tags = _TAG.subn("\0", subject)
    return " ".join(filter(None, map(str.strip, plain.split("\0")))) if tags else subject


# Received

_OWN_RECEIVED = re.compile(rb"\bby\s+\S+\s+\(spamd(?: milter)?\)")
_HOP_BETWEEN_HOSTS = re.compile(rb"[^\[]*\[(?!127\.|::1|IPv6:::1)")
_WITHIN_A_HOST = re.compile(rb"\(?by\s|from\s+\S+\s+\([^\[\]()]*\[(?:127\.|::1|IPv6:::1)")
_AUTHENTICATED = re.compile(rb"\swith\s+(?:UTF8|E)SMTPS?A\b", re.IGNORECASE)  # RFC 3848


def has_own_received(fields: list[Field]) -> bool:
    """Return whether the message has spamd's Received header."""
    return _own_received_position(fields) >= 0


def has_remote_hop(fields: list[Field]) -> bool:
    """Return whether any Received header records a hop between two hosts."""
    return any(name == _RECEIVED and _is_between_hosts(value) for name, value in fields)


def is_submission(fields: list[Field]) -> bool:
    """Return whether the author logged in to send the message, and no other host has relayed it since."""
    received = [value for name, value in fields if name == _RECEIVED]
    is_authenticated = False
    for hop in received:
        if _AUTHENTICATED.search(hop):
            is_authenticated = True
        elif not _WITHIN_A_HOST.match(hop) and b"with LMTP" not in hop:
            return False
    return is_authenticated


def delivery_key(fields: list[Field]) -> str:
    """Return a key for one delivery of a message. It is stored, so its form must not change.

    It is "o" and a checksum of spamd's Received header, or else "r" and a checksum of the latest one.
    """
    position = _own_received_position(fields)
    if position >= 0:
        kind, received = "o", fields[position][1]
    else:
        kind, received = "r", next((value for name, value in fields if name == _RECEIVED), b"")
    return f"{kind}{zlib.crc32(b''.join(received.split())):x}" if received else ""


def latest_queue_ids(fields: list[Field]) -> set[str]:
    """Return the ids, in lower case, from the Received headers down to the first that is not a delivery.

    That one is our own mail server's. Those below it may have come with the message.
    """
    ids = set()
    for hop in (_Hop(value) for name, value in fields if name == _RECEIVED):
        if hop.queue_id:
            ids.add(hop.queue_id.decode(errors="replace"))
        if not hop.is_delivery:
            break
    return ids


def in_milter_order(fields: list[Field]) -> list[Field]:
    """Return the fields in the order that spamd's milter saw, if an earlier milter's headers have changed it.

    A milter is not shown the MTA's Received, so spamd puts its own in the second place, to be just below. If
    a milter such as OpenDKIM has put headers on top, spamd's lands after the first of those instead.
    """
    ours = _own_received_position(fields)
    if ours < 1 or fields[ours - 1][0] == _RECEIVED or MILTER_MARK.encode() not in fields[ours][1]:
        return fields
    mtas = next((at for at in range(ours + 1, len(fields)) if fields[at][0] == _RECEIVED), None)
    if mtas is None or _Hop(fields[mtas][1]).addresses != _Hop(fields[ours][1]).addresses:
        return fields
    added_before = [fields[ours - 1], *fields[ours + 1 : mtas]]
    return [*fields[: ours - 1], fields[ours], *added_before, *fields[mtas + 1 :]]


def _own_received_position(fields: list[Field]) -> int:
    """Return the index of spamd's topmost Received header, or -1. A lower one may be forged."""
    for position, (name, value) in enumerate(fields):
        if name == _RECEIVED and b"(spamd" in value and _OWN_RECEIVED.search(value):
            return position
    return -1


def _is_between_hosts(received: bytes) -> bool:
    return bool(_HOP_BETWEEN_HOSTS.match(received)) and b"with LMTP" not in received


# Authentication-Results

# The headers that OpenDKIM, OpenDMARC and SPF checkers add.
_ADDED_BY_CHECKERS = frozenset(
    b"authentication-results received-spf dkim-filter dmarc-filter arc-filter arc-seal "
    b"arc-message-signature arc-authentication-results".split()
)
_MAX_PARSED_BYTES = 1000  # of one header
_MAX_HOPS, _MAX_RESULTS = 20, 10  # only the newest are examined; no site adds more
_AUTHSERV_ID = re.compile(rb'\s*"?([\w.-]+)(?:/([\w.-]+))?')  # the server's name, and perhaps a job id
_OWN_RESULTS = re.compile(rb"[^;]*\(spamd\)")
# A "by" in a comment is skipped: the client can put text there, such as the name on its certificate.
_UP_TO_BY = re.compile(
    rb"""by\s | (?P<origin> (?> [^"(\s]++ | "[^"]*+" | \([^()]*+\) | (?!\sby\s). )*+ ) \sby\s""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT = re.compile(rb"\([^()]*\)")
_ADDRESS = re.compile(rb"\[([^\[\]]*)\]")
_LOOPBACK = (b"127.", b"::1")
_LOCAL_PROTOCOL = re.compile(rb"\swith\s+(?:lmtp|local|utf8lmtp)")
_QUEUE_ID = re.compile(rb"\sid\s+([\w.+/:-]+)")
_RECIPIENT_CLAUSE = re.compile(rb"\sfor\s.*")  # the client chooses its text
_FOR = re.compile(rb"\sfor\s++<?([^\s<>]++)>?\s*+\Z")
# The client chooses its HELO name. Postfix gives the name that it looked up in brackets after it.
_VERIFIED_NAME = re.compile(rb"from\s+\S+\s+\(([\w.-]+)\s+\[[^\]]*\]\)")


def without_foreign_results(fields: list[Field]) -> list[Field]:
    """Drop all Authentication-Results but those that this site added before spamd saw the message.

    Any sender can write that header, under any authserv-id. Servers add theirs on top, so those above the
    Received header of the hop that entered the site are the site's own (RFC 8601, section 7.1). In doubt a
    header is dropped, and the message merely counts as unauthenticated.
    """
    if _RESULTS not in map(_NAME, fields):
        return fields
    results = [at for at, (name, _) in enumerate(fields) if name == _RESULTS]
    hop_positions = (at for at, (name, _) in enumerate(fields) if name == _RECEIVED)
    hops = {at: _Hop(fields[at][1]) for at in islice(hop_positions, _MAX_HOPS)}
    dropped = set(results).difference(at for at in results[:_MAX_RESULTS] if _is_trusted(at, fields, hops))
    return [field for at, field in enumerate(fields) if at not in dropped]


class _Hop:
    """One Received header."""

    def __init__(self, value: bytes) -> None:
        text = value[:_MAX_PARSED_BYTES].lower().strip()
        found = _UP_TO_BY.match(text)
        self._origin, self._receiver = (found["origin"] or b"", text[found.end() :]) if found else (text, b"")

    @property
    def is_our_relay(self) -> bool:
        return b"(spamd)" in self._receiver.split()[1:2]

    @property
    def is_our_milter(self) -> bool:
        return self._receiver.split()[1:3] == [b"(spamd", b"milter)"]

    @property
    def addresses(self) -> list[bytes]:
        return [address.removeprefix(b"ipv6:") for address in _ADDRESS.findall(self._origin)]

    @property
    def queue_id(self) -> bytes | None:
        found = _QUEUE_ID.search(self._clauses)
        return found[1] if found else None

    @property
    def is_delivery(self) -> bool:
        return bool(_LOCAL_PROTOCOL.search(self._clauses))

    @property
    def _clauses(self) -> bytes:
        return _RECIPIENT_CLAUSE.sub(b"", _COMMENT.sub(b"", self._receiver))

    @property
    def recipient(self) -> bytes:
        """Return the address in the `for` clause, which servers write if there was only one."""
        found = _FOR.search(_COMMENT.sub(b"", self._receiver).rpartition(b";")[0])
        return found[1] if found else b""

    def is_internal(self, server: bytes) -> bool:
        """Return whether this hop stayed within the site whose authserv-id is `server`."""
        if self.is_our_relay or not self._origin or self.is_delivery:
            return True
        verified = _VERIFIED_NAME.match(self._origin)
        if verified and (b"." + verified[1]).endswith(b"." + server):
            return True
        return bool(self.addresses) and all(address.startswith(_LOOPBACK) for address in self.addresses)


def _is_trusted(position: int, fields: list[Field], hops: dict[int, _Hop]) -> bool:
    """Return whether the Authentication-Results header at `position` is the site's own."""
    value = fields[position][1][:_MAX_PARSED_BYTES].lower()
    authserv_id = _AUTHSERV_ID.match(value)
    if authserv_id is None or _OWN_RESULTS.match(value):
        return False
    server, job_id = authserv_id.groups()
    last_passed = None
    for at, hop in hops.items():
        if at > position:
            return not _is_added_after_spamd(
                [later for place, later in hops.items() if place > position], server
            )
        if hop.is_our_milter:
            # A milter is not shown where the MTA's Received stands, only that the checkers' headers lead.
            return all(name in _ADDED_BY_CHECKERS for name, _ in fields[at + 1 : position])
        if job_id and job_id == hop.queue_id:
            # Some builds of OpenDKIM write below the MTA's Received. No sender knows its queue id in time.
            return True
        if not hop.is_internal(server):
            return False
        last_passed = hop
    # A header below every Received came with the message, unless the oldest hop is spamd's relay.
    return last_passed is None or (last_passed.is_our_relay and len(hops) < _MAX_HOPS)


def _is_added_after_spamd(earlier: list[_Hop], server: bytes) -> bool:
    """Return whether the hops below a header, newest first, lead back to spamd within the site."""
    for hop in earlier:
        if hop.is_our_relay or hop.is_our_milter:
            return True
        if not hop.is_internal(server):
            return False
    return False


# The address that the mail was sent to


def recorded_recipient(fields: list[Field]) -> str | None:
    """Return the address that our mail server took the message for, before it followed any alias.

    That is in an X-Original-To above the server's Received header, or in that header's `for` clause.
    Whatever stands below it came with the message.
    """
    original = b""
    for name, value in fields:
        if name == b"x-original-to":
            original = value.strip(b"<>")
        elif name == _RECEIVED and not ((hop := _Hop(value)).is_our_relay or hop.is_delivery):
            return (original or hop.recipient)[:_MAX_PARSED_BYTES].decode(errors="replace") or None
    return None


# The verdict headers of a delivered copy

_DELIVERED_ADDRESS = re.compile(r"[^\s<>]+")
_WORD = re.compile(r"\w{1,32}")
_PROBABILITY = re.compile(r"[01](?:\.\d+)?")


class DeliveryHeaders(NamedTuple):
    """What a delivered copy's headers say of its delivery. They may be forged, so they are only shown."""

    to: str | None
    verdict: str | None
    probability: float | None
    id: str | None  # of the journal entry


def read_delivery_headers(message: Entity, prefix: str) -> DeliveryHeaders:
    """Read the topmost Delivered-To and verdict headers. `prefix` is that of the verdict headers."""

    def value(name: str, pattern: re.Pattern[str]) -> str | None:
        found = pattern.fullmatch(message.get(name.lower().encode()).decode(errors="replace").strip("<>"))
        return found[0] if found else None

    probability = value(f"{prefix}-Probability", _PROBABILITY)
    return DeliveryHeaders(
        to=value("Delivered-To", _DELIVERED_ADDRESS),
        verdict=value(f"{prefix}-Verdict", _WORD),
        probability=None if probability is None else float(probability),
        id=value(f"{prefix}-Id", _WORD),
    )
