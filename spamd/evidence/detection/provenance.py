"""Signs in the headers that the sender's software and the road wrote."""

import re
from collections.abc import Iterator, Mapping

from spamd.evidence import domains
from spamd.evidence.detection.authors import Author, address_in
from spamd.mail.extract import Extract

_MESSAGE_ID = re.compile(r"<[^\s<>@]+@[^\s<>@]+>")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_REPLY = ("re:", "re :")
_NAMES_ITS_ORIGIN = frozenset({"dkim-signature", "domainkey-signature", "message-id", "received"})
_NAMELESS_CLIENT = re.compile(
    r"from (?:\S+ \(unknown \[(?:IPv6:)?(?P<postfix>[\w.:]+)\]"
    r"|\[(?P<exim>[\w.:]+)\](?::\d+)? \((?:helo|port)=)"
)
_RDNS_ANSWERS = ("rdns-pass", "rdns-fail", "rdns-none")
_SPF_REFUSALS = ("fail", "softfail")


def signs(
    author: Author, message: Extract, headers: Mapping[str, str], checked: set[str], *, is_proven: bool
) -> Iterator[str]:
    """A missing Date or Message-ID is no sign: a server may add them after spamd has seen the message."""
    message_id, date = headers.get("message-id"), headers.get("date")
    if message_id is not None and not _MESSAGE_ID.match(message_id):
        yield "message-id-malformed"
    if date is not None and not _TIME_OF_DAY.search(date):
        yield "date-malformed"
    if author.owner and not is_proven and not _has_trace_of(author.owner, message, headers):
        yield "no-trace-of-author"
    if "from" in headers and _hides_recipients(author, headers):
        yield "recipients-hidden"
    refers = "in-reply-to" in headers or "references" in headers
    if message_id and not refers and message.subject[:4].lower().startswith(_REPLY):
        yield "false-reply"
    if headers.get("x-priority", "").startswith("1") or headers.get("importance", "").lower() == "high":
        yield "marked-urgent"
    yield from _noted_failures(headers, checked)


def _noted_failures(headers: Mapping[str, str], checked: set[str]) -> Iterator[str]:
    """Nobody forges a failure against themselves, so these need no trusted writer. A real check wins."""
    is_refused = headers.get("received-spf", "")[:8].lower().startswith(_SPF_REFUSALS)
    if is_refused and not any(name.startswith("spf-") for name in checked):
        yield "earlier-spf-fail"
    nameless = _NAMELESS_CLIENT.match(headers.get("received", ""))
    is_stranger = nameless and not domains.is_internal(nameless["postfix"] or nameless["exim"])
    if is_stranger and checked.isdisjoint(_RDNS_ANSWERS):
        yield "earlier-rdns-none"


def _has_trace_of(owner: str, message: Extract, headers: Mapping[str, str]) -> bool:
    """Unverified, so its presence earns nothing. Mail with none of these headers never travelled."""
    if owner in headers.get("message-id", ""):  # most mail is settled here
        return True
    traces = [value for name, value in message.headers if name in _NAMES_ITS_ORIGIN]
    return not traces or any(owner in trace.lower() for trace in traces)


def _hides_recipients(author: Author, headers: Mapping[str, str]) -> bool:
    if "cc" in headers:
        return False
    to = headers.get("to", "")
    if "@" not in to:
        return not to.isalnum()  # a local name such as root is somebody
    return to.count("@") == 1 and author.address in to.lower() and address_in(to).lower() == author.address
