"""Tells the Authentication-Results that this site added from those that came with the message.

Any sender can write that header, under any name. Servers add theirs on top, so what stands above the
Received header of the hop that entered the site is the site's own (RFC 8601, section 7.1). In doubt,
a header is dropped: the message then merely proves nothing.

What spamd wrote itself, and what was added after it saw the message, is dropped too, so that the copy
in a folder reads like the copy on the wire.
"""

import re
from itertools import islice
from operator import itemgetter

from spamd.mail.message import Field

_RESULTS, _RECEIVED = b"authentication-results", b"received"
# What OpenDKIM, OpenDMARC and SPF checkers put between their results.
_ADDED_BY_CHECKERS = frozenset(
    b"authentication-results received-spf dkim-filter dmarc-filter arc-filter arc-seal "
    b"arc-message-signature arc-authentication-results".split()
)
_LONGEST_READ = 1000  # of a header
_MOST_HOPS, _MOST_CLAIMS = 20, 10  # the newest; no site adds more
_AUTHOR = re.compile(rb'\s*"?([\w.-]+)(?:/([\w.-]+))?')  # the server's name, and perhaps a job id
_OUR_OWN = re.compile(rb"[^;]*\(spamd\)")
# Comments can hold the client's own words, such as the name on its certificate.
_COMMENT_OR_BY = re.compile(rb'"[^"]*"|\([^()]*\)|(?P<by>(?:^|\s)by\s)')
_COMMENT = re.compile(rb"\([^()]*\)")
_ADDRESS = re.compile(rb"\[([^\[\]]*)\]")
_LOOPBACK = (b"127.", b"::1", b"ipv6:::1")
_LOCAL_PROTOCOL = re.compile(rb"\swith\s+(?:lmtp|local|utf8lmtp)")
_QUEUE_ID = re.compile(rb"\sid\s+([\w.-]+)")
# A HELO name is the client's own word. Postfix gives the name that it looked up in brackets after it.
_VERIFIED_NAME = re.compile(rb"from\s+\S+\s+\(([\w.-]+)\s+\[[^\]]*\]\)")


class _Hop:
    """One Received header."""

    def __init__(self, value: bytes) -> None:
        text = value[:_LONGEST_READ].lower().strip()
        by = next((found for found in _COMMENT_OR_BY.finditer(text) if found["by"]), None)
        self._origin, self._receiver = (text[: by.start()], text[by.end() :]) if by else (text, b"")

    @property
    def is_our_relay(self) -> bool:
        return b"(spamd)" in self._receiver.split()[1:2]

    @property
    def is_our_milter(self) -> bool:
        return self._receiver.split()[1:3] == [b"(spamd", b"milter)"]

    @property
    def queue_id(self) -> bytes | None:
        found = _QUEUE_ID.search(_COMMENT.sub(b"", self._receiver))
        return found[1] if found else None

    def is_inside(self, server: bytes) -> bool:
        """Whether it only moved the message within the site whose checking server is `server`."""
        if self.is_our_relay or not self._origin:
            return True
        if _LOCAL_PROTOCOL.search(_COMMENT.sub(b"", self._receiver).partition(b" for ")[0]):
            return True
        verified = _VERIFIED_NAME.match(self._origin)
        if verified and (b"." + verified[1]).endswith(b"." + server):
            return True
        addresses = _ADDRESS.findall(self._origin)
        return bool(addresses) and all(address.startswith(_LOOPBACK) for address in addresses)


def without_foreign_results(fields: list[Field]) -> list[Field]:
    """`fields`, with only those Authentication-Results that the site added before spamd saw the message."""
    if _RESULTS not in map(itemgetter(0), fields):
        return fields
    claims = [at for at, (name, _) in enumerate(fields) if name == _RESULTS]
    places = (at for at, (name, _) in enumerate(fields) if name == _RECEIVED)
    hops = {at: _Hop(fields[at][1]) for at in islice(places, _MOST_HOPS)}
    dropped = set(claims).difference(at for at in claims[:_MOST_CLAIMS] if _is_believed(at, fields, hops))
    return [field for at, field in enumerate(fields) if at not in dropped]


def _is_believed(claim: int, fields: list[Field], hops: dict[int, _Hop]) -> bool:
    value = fields[claim][1][:_LONGEST_READ].lower()
    author = _AUTHOR.match(value)
    if author is None or _OUR_OWN.match(value):
        return False
    server, job_id = author.groups()
    last_passed = None
    for at, hop in hops.items():
        if at > claim:
            return not _is_after_us([later for place, later in hops.items() if place > claim], server)
        if hop.is_our_milter:
            # A milter is not shown where the MTA's Received stands, only that the checkers' headers lead.
            return all(name in _ADDED_BY_CHECKERS for name, _ in fields[at + 1 : claim])
        if job_id and job_id == hop.queue_id:
            # Some builds of OpenDKIM write below the MTA's Received. No sender knows its queue id in time.
            return True
        if not hop.is_inside(server):
            return False
        last_passed = hop
    # Below every Received header, it is older than the first hop, unless that hop is spamd itself.
    return last_passed is None or (last_passed.is_our_relay and len(hops) < _MOST_HOPS)


def _is_after_us(earlier: list[_Hop], server: bytes) -> bool:
    """Whether these hops, newest first, lead back to spamd without leaving the site."""
    for hop in earlier:
        if hop.is_our_relay or hop.is_our_milter:
            return True
        if not hop.is_inside(server):
            return False
    return False
