"""Keeps the headers that the sender and the road wrote; drops what delivery and clients add.

The copy on the wire and the copy in a folder must give the same features, and a header that
records a verdict or a folder would give the label away.
"""

import re
import zlib
from functools import lru_cache

from spamd.mail import limits
from spamd.mail.decoding import header_text
from spamd.mail.message import Field

RELAY_MARK = "(spamd)"
# A milter is not shown the MTA's Received header, so ours stands in for it, and is kept.
MILTER_MARK = "(spamd milter)"

_QUESTION_MARK = ord("?")  # of an encoded word; one byte is much faster to look for than two
_MARK, _MILTER_MARK = b"(spamd", MILTER_MARK.encode()
_ADDED_NAMES = frozenset(
    b"return-path delivered-to delivery-date envelope-to status x-status x-keywords x-uid x-uidl "
    b"x-imap x-imapbase content-length lines x-label x-account-key x-sieve x-bogosity x-spam "
    b"x-gm-thrid x-gm-msgid x-gm-labels x-gmail-labels x-rcpt-to x-delivered-to x-tuid".split()
)
_ADDED_PREFIXES = tuple(
    b"x-spam- x-spamd x-original- x-envelope- x-mozilla- x-evolution x-rspamd x-dspam x-virus- "
    b"x-amavis x-sieve- x-getmail- x-fetchmail- x-kmail- x-offlineimap x-filtered-by".split()
)
# Whatever stands above our own Received header was added after we saw the message.
_ADDED_ON_THE_WAY = ("received", "dkim-signature", "arc-")
_STRUCTURED = ("from", "authentication-results")
_MOST_STRUCTURED = 10  # of each are kept, however little room is left
_VERDICT_ENDINGS = ("-flag", "-status", "-level", "-verdict", "-probability", "-note")
_REMOTE_HOP = re.compile(rb"[^\[]*\[(?!127\.|::1|IPv6:::1)")


def sent_headers(fields: list[Field]) -> list[tuple[str, str]]:
    """The decoded headers that every copy has. Received counts only for hops between hosts."""
    names: list[str] = []
    values = []
    room, passed_us = limits.KEPT_HEADER_BYTES, False
    for raw_name, value in reversed(fields):  # oldest first, so that nothing added later takes room
        name = _kept_name(raw_name)
        if not name or (passed_us and name.startswith(_ADDED_ON_THE_WAY)):
            continue
        if name == "received":
            passed_us = value.find(_MARK) >= 0
            if (passed_us and _MILTER_MARK not in value) or not _is_between_hosts(value):
                continue
            value = value.rpartition(b";")[0] or value  # without the date
        elif name in _STRUCTURED:  # an encoded word must not decode into another address or result
            room = max(room, 1) if names.count(name) < _MOST_STRUCTURED else room
        elif _QUESTION_MARK in value and room > 0:
            value = header_text(value).encode()
        if room > 0:
            room -= len(value) + len(name)
            names.append(name)
            values.append(value)
    kept = list(zip(names, b"\n".join(values).decode(errors="replace").split("\n"), strict=False))[::-1]
    if "-verdict " not in " ".join([*names, ""]):
        return kept
    # These are ours, under a configured prefix.
    verdicts = {name[:-8] + end for name in names if name.endswith("-verdict") for end in _VERDICT_ENDINGS}
    return [field for field in kept if field[0] not in verdicts]


@lru_cache(maxsize=4096)
def _kept_name(name: bytes) -> str:
    return "" if name in _ADDED_NAMES or name.startswith(_ADDED_PREFIXES) else name.decode()


def _is_between_hosts(received: bytes) -> bool:
    return bool(_REMOTE_HOP.match(received)) and received.find(b"with LMTP") < 0


def delivery(fields: list[Field]) -> str:
    """Names one delivery of a message: by our Received header (o), or else by the latest (r)."""
    received = [value for name, value in fields if name == b"received"]
    ours = [value for value in received if _MARK in value]
    return (
        f"{'o' if ours else 'r'}{zlib.crc32(b''.join((ours or received)[0].split())):x}" if received else ""
    )
