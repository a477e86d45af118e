"""Signs in the headers that the sender's software and the road wrote."""

import re
from collections.abc import Iterator, Mapping

from spamd.evidence.detection.authors import Author, address_in
from spamd.mail.extract import Extract

_MESSAGE_ID = re.compile(r"<[^\s<>@]+@[^\s<>@]+>")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_REPLY = ("re:", "re :")
_NAMES_ITS_ORIGIN = frozenset({"dkim-signature", "domainkey-signature", "message-id", "received"})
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
    if author.owner and not is_proven and not _has_trace_of(author.owner, message):
        yield "no-trace-of-author"
    if "from" in headers and _hides_recipients(author, headers):
        yield "recipients-hidden"
    refers = "in-reply-to" in headers or "references" in headers
    if message_id and not refers and message.subject[:4].lower().startswith(_REPLY):
        yield "false-reply"
    if headers.get("x-priority", "").startswith("1") or headers.get("importance", "").lower() == "high":
        yield "marked-urgent"
    # Nobody forges a failure against themselves, so this needs no trusted writer.
    is_refused = headers.get("received-spf", "")[:8].lower().startswith(_SPF_REFUSALS)
    if is_refused and not any(name.startswith("spf-") for name in checked):
        yield "earlier-spf-fail"


def _has_trace_of(owner: str, message: Extract) -> bool:
    """Unverified, so its presence earns nothing. Mail with none of these headers never travelled."""
    traces = [value for name, value in message.headers if name in _NAMES_ITS_ORIGIN]
    return not traces or any(owner in trace.lower() for trace in traces)


def _hides_recipients(author: Author, headers: Mapping[str, str]) -> bool:
    if "cc" in headers:
        return False
    to = headers.get("to", "")
    if to.count("@") != 1:
        return "@" not in to
    return author.address in to.lower() and address_in(to).lower() == author.address
