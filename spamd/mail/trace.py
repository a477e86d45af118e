"""Keeps the headers that the sender and the road wrote; drops what filters, delivery and clients add.

The copy on the wire and the copy in a folder must give the same features, and a header that
records a verdict or a folder would give the label away.
"""

import re
import zlib
from collections import Counter
from functools import lru_cache
from operator import itemgetter

from spamd.mail import limits
from spamd.mail.decoding import header_text
from spamd.mail.marks import is_filter_header
from spamd.mail.message import MILTER_MARK, RELAY_MARK, Field

__all__ = ["MILTER_MARK", "RELAY_MARK", "delivery", "hops", "is_submission", "passed_us", "sent_headers"]

Header = tuple[str, str]

_OUR_RECEIVED = re.compile(rb"\bby\s+\S+\s+\(spamd(?: milter)?\)")
_HOP_BETWEEN_HOSTS = re.compile(rb"[^\[]*\[(?!127\.|::1|IPv6:::1)")
_WITHIN_A_HOST = re.compile(rb"\(?by\s|from\s+\S+\s+\([^\[\]()]*\[(?:127\.|::1|IPv6:::1)")
_AUTHENTICATED = re.compile(rb"\swith\s+(?:UTF8|E)SMTPS?A\b", re.IGNORECASE)  # RFC 3848

_ADDED_BY_DELIVERY = frozenset(
    b"return-path delivered-to delivery-date envelope-to status x-status x-keywords x-uid x-uidl "
    b"x-imap x-imapbase content-length lines x-label x-account-key x-sieve "
    b"x-gm-thrid x-gm-msgid x-gm-labels x-gmail-labels x-rcpt-to x-delivered-to x-tuid".split()
)
_PREFIXES_ADDED_BY_DELIVERY = tuple(
    b"x-original- x-envelope- x-mozilla- x-evolution x-sieve- x-getmail- x-fetchmail- x-kmail- "
    b"x-offlineimap".split()
)
# Above our own Received header, these were added after we saw the message.
_ADDED_ON_THE_WAY = ("received", "dkim-signature", "arc-")
# An encoded word in these must not decode into another address or result.
_STRUCTURED = ("from", "authentication-results")
_MOST_STRUCTURED = 10  # of each are kept, however little room is left
# What follows the configured prefix in our own headers.
_VERDICT = "-verdict"
_OUR_ENDINGS = (_VERDICT, "-flag", "-status", "-level", "-probability", "-note", "-id")
_NAME = itemgetter(0)
_QUESTION_MARK = ord("?")  # of an encoded word; one byte is much faster to look for than two


def sent_headers(fields: list[Field]) -> list[Header]:
    """The decoded headers that every copy has, from the top. Received counts only between hosts."""
    return _decoded_within_bound(_without_our_verdict(_as_it_reached_us(fields)))


def _as_it_reached_us(fields: list[Field]) -> list[tuple[str, bytes]]:
    ours = _position_of_our_received(fields)
    kept = []
    for position, (raw_name, value) in enumerate(fields):
        name = _name_unless_added(raw_name)
        if not name or (position < ours and name.startswith(_ADDED_ON_THE_WAY)):
            continue
        if name == "received":
            is_the_relays = position == ours and MILTER_MARK.encode() not in value
            if is_the_relays or not _is_between_hosts(value):
                continue
            value = _without_date(value)
        kept.append((name, value))
    return kept


def _without_our_verdict(fields: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """Our headers can have any prefix. The one that ends in -Verdict gives it away."""
    if _VERDICT not in " ".join(map(_NAME, fields)):  # much faster than a look at each
        return fields
    prefixes = [name.removesuffix(_VERDICT) for name, _ in fields if name.endswith(_VERDICT)]
    ours = {prefix + ending for prefix in prefixes for ending in _OUR_ENDINGS}
    return [(name, value) for name, value in fields if name not in ours]


def _decoded_within_bound(fields: list[tuple[str, bytes]]) -> list[Header]:
    """Room is given out from the bottom, so that nothing added later pushes the author's fields out."""
    room = limits.KEPT_HEADER_BYTES
    structured: Counter[str] | None = None
    kept: list[Header] = []
    for name, value in reversed(fields):
        if room <= 0:
            structured = Counter(name for name, _ in kept) if structured is None else structured
            if name not in _STRUCTURED or structured[name] >= _MOST_STRUCTURED:
                continue
            structured[name] += 1
        if _QUESTION_MARK in value and name != "received" and name not in _STRUCTURED:
            value = header_text(value).encode()
        room -= len(name) + len(value)
        kept.append((name, value.decode(errors="replace")))
    kept.reverse()
    return kept


@lru_cache(maxsize=4096)
def _name_unless_added(name: bytes) -> str | None:
    is_added = name in _ADDED_BY_DELIVERY or name.startswith(_PREFIXES_ADDED_BY_DELIVERY)
    return None if is_added or is_filter_header(name) else name.decode()


def _position_of_our_received(fields: list[Field]) -> int:
    """Of the topmost, since a stranger can write one below it. -1 if there is none."""
    for position, (name, value) in enumerate(fields):
        if name == b"received" and b"(spamd" in value and _OUR_RECEIVED.search(value):
            return position
    return -1


def _is_between_hosts(received: bytes) -> bool:
    return bool(_HOP_BETWEEN_HOSTS.match(received)) and b"with LMTP" not in received


def _without_date(received: bytes) -> bytes:
    return received.rpartition(b";")[0] or received


def passed_us(fields: list[Field]) -> bool:
    return _position_of_our_received(fields) >= 0


def hops(fields: list[Field]) -> list[bytes]:
    """The Received headers of its way from host to host, latest first."""
    return [value for name, value in fields if name == b"received" and _is_between_hosts(value)]


def is_submission(fields: list[Field]) -> bool:
    """Whether its author logged in to send it, and it has come from no other host since."""
    received = [value for name, value in fields if name == b"received"]
    is_authenticated = False
    for hop in received:
        if _AUTHENTICATED.search(hop):
            is_authenticated = True
        elif not _WITHIN_A_HOST.match(hop) and b"with LMTP" not in hop:
            return False
    return is_authenticated


def delivery(fields: list[Field]) -> str:
    """Names one delivery of a message: by our Received header (o), or else by the latest (r). Stored."""
    position = _position_of_our_received(fields)
    if position >= 0:
        kind, received = "o", fields[position][1]
    else:
        kind, received = "r", next((value for name, value in fields if name == b"received"), b"")
    return f"{kind}{zlib.crc32(b''.join(received.split())):x}" if received else ""
