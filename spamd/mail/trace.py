"""Keeps the headers that the sender and the road wrote; drops what delivery and clients add.

The copy on the wire and the copy in a folder must give the same features, and a header that
records a verdict or a folder would give the label away.
"""

import re

from spamd.mail import limits
from spamd.mail.decoding import header_text, plain_text
from spamd.mail.message import Field

RELAY_MARK = "(spamd)"
# A milter is not shown the MTA's Received header, so ours stands in for it, and is kept.
MILTER_MARK = "(spamd milter)"

_MARK = b"(spamd"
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
_ADDED_ON_THE_WAY = (b"received", b"dkim-signature", b"arc-")
_STRUCTURED = (b"from", b"received", b"authentication-results")
_VERDICT_ENDINGS = (b"-flag", b"-status", b"-level", b"-verdict", b"-probability", b"-note")
_LOCAL_HOP = re.compile(rb"\[(?:127\.|::1|IPv6:::1)")


def sent_headers(fields: list[Field]) -> list[tuple[str, str]]:
    """The decoded headers that every copy has. Received counts only for hops between hosts."""
    ours = -1
    prefixes = _ADDED_PREFIXES
    verdicts: set[bytes] = set()
    for index, (name, value) in enumerate(fields):
        if name == b"received" and _MARK in value:
            ours = index - (MILTER_MARK.encode() in value)
        elif name.endswith(b"-verdict"):  # ours, under a configured prefix
            verdicts.update(name.removesuffix(b"-verdict") + end for end in _VERDICT_ENDINGS)
    kept = []
    room = limits.KEPT_HEADER_CHARS
    for index, (name, value) in enumerate(fields):
        if name in _ADDED_NAMES or name.startswith(prefixes) or name in verdicts:
            continue
        if index <= ours and name.startswith(_ADDED_ON_THE_WAY):
            continue
        shown = value[: limits.FIELD_BYTES]
        if name == b"received":
            if b"[" not in shown or b"with LMTP" in shown or _LOCAL_HOP.search(shown):
                continue
            shown = shown.rpartition(b";")[0] or shown  # without the date
        if room > 0 or name == b"from":
            # An encoded word in an address or a result must not decode into another one.
            text = plain_text(shown) if name in _STRUCTURED else header_text(shown)
            room -= len(name) + len(text)
            kept.append((name[:80].decode(), text))
    return kept


def our_received(fields: list[Field]) -> bytes | None:
    return next((value for name, value in fields if name == b"received" and _MARK in value), None)
