"""Reads a file of one message as people save it: under a title, indented, or joined to other such files.

It does no I/O and raises nothing. Where it is unclear whether a header starts another message or is only
quoted, the file is one message.
"""

import re
from collections.abc import Iterator

from spamd.mail.decoding import header_text, media_type, parameters
from spamd.mail.message import HEADER_END, Entity, looks_like_mail, parse

_MAX_TITLE_BYTES = 1024
_MAX_HEADER_BYTES = 64 * 1024

# Outlook puts this line above the header that it shows.
_BANNER = re.compile(rb"Microsoft Mail Internet Headers Version [\d.]+\s*\n")
_NAME = rb"[A-Za-z][!-9;-~]{0,100}+"
# Old mail may have space before the colon.
_FIRST_FIELD = re.compile(rb"^(?P<indent>[ \t]*+)(?:\xef\xbb\xbf)?(?=" + _NAME + rb"[ \t]*+:)", re.MULTILINE)
# Header fields on consecutive lines. Each of the files that were joined may have had a byte-order mark.
_FIELDS = re.compile(rb"^(?:\xef\xbb\xbf)?(?>" + _NAME + rb":.*+\n(?>[ \t].*+\n)*+)++", re.MULTILINE)
_FROM_FIELD = re.compile(rb"\n(?:\xef\xbb\xbf)?from:", re.IGNORECASE)
_EMPTY_LINE = re.compile(rb"\r?\n")

_FORWARD_OR_BOUNCE = re.compile(
    r"^(?:fwd?|wg|tr|rv|enc|vs|vb):|[\[(]fwd|undeliver|returned mail|delivery (?:fail|status)|failure notice",
    re.IGNORECASE,
)
_AUTOMATIC_SENDER = re.compile(rb"mailer-daemon|postmaster@", re.IGNORECASE)
# The end of a line such as "Here is the header:" or "---- Original message ----", an opening quote, or
# the From line of a quoted mbox.
_INTRODUCTION = re.compile(rb'(?::|[-=*]{3} ?\w[^\n]{0,100}|"""|```|\bFrom \S+ [^\n]*\d:\d\d \d{4})\Z')
# The start of a quoted header, whose lines were wrapped.
_ENDS_IN_HEADER = re.compile(
    rb"^(?:Received|Message-ID|Date):(?:.*\n(?=.))*.*\Z", re.IGNORECASE | re.MULTILINE
)
_MAX_INTRODUCTION_BYTES = 300
# Mail clients leave these out where they quote a header.
_TECHNICAL_FIELDS = (b"message-id", b"received", b"mime-version")


def from_header_on(data: bytes) -> bytes:
    """Drop a title above the header, and the indentation of its first line or of all lines."""
    if banner := _BANNER.match(data):
        data = data[banner.end() :]
    first = _FIRST_FIELD.search(data, 0, _MAX_TITLE_BYTES)
    if not first or first.end() == 0:
        return data
    title, message = data[: first.start()], data[first.end() :]
    if indent := first["indent"]:
        unindented = message.replace(b"\n" + indent, b"\n")
        if not looks_like_mail(message.partition(b"\n")[2]):  # the other fields are indented too
            message = unindented
    if b"\0" in title or not looks_like_mail(message):
        return data
    is_set_apart = HEADER_END.search(title)  # then it may be a text that quotes a few fields
    return data if is_set_apart and not _is_whole(parse(message[:_MAX_HEADER_BYTES])) else message


def message_starts(data: bytes) -> Iterator[int]:
    """Yield the offset of each message in a file that starts with a header."""
    start: int | None = 0
    while start is not None:
        yield start
        start = _next_start(data, start)


def _next_start(data: bytes, start: int) -> int | None:
    header_end = HEADER_END.search(data, start)
    if not header_end or not _FROM_FIELD.search(data, header_end.end() - 1):
        return None
    own, body = parse(data[start : header_end.end()]), header_end.end()
    content_type = own.get(b"content-type")
    if (media_type(content_type) or "").startswith("multipart/"):
        # All that stands before the closing boundary is this message's, whatever it looks like.
        closing = data.find(b"\n--%s--" % parameters(content_type).get("boundary", b""), body - 1)
        return next((at for at, _ in _headers(data, closing, own)), None) if closing >= 0 else None
    if "digest" in header_text(own.get(b"subject")).lower() and own.get(b"list-id"):
        return None
    is_quote_to_come = _encloses_a_message(own)
    for at, header in _headers(data, body, own):
        text_above = data[max(body, at - _MAX_INTRODUCTION_BYTES) : at].rstrip()
        is_introduced = _INTRODUCTION.search(text_above) or _ENDS_IN_HEADER.search(
            text_above.replace(b"\r", b"")
        )
        if not (is_quote_to_come or is_introduced or _came_another_way(header, own)):
            return at
        is_quote_to_come = False
    return None


def _headers(data: bytes, position: int, own: Entity) -> Iterator[tuple[int, Entity]]:
    """Yield each whole header from `position` on, with its offset. One is whole if it has `own`'s fields."""
    for fields in _FIELDS.finditer(data, position):
        if _EMPTY_LINE.match(data, fields.end()) and _FROM_FIELD.search(
            data, fields.start() - 1, fields.end()
        ):
            header = parse(fields[0])
            if _is_whole(header) or header.first.keys() == own.first.keys():
                yield fields.start(), header


def _is_whole(header: Entity) -> bool:
    names = header.first.keys()
    return names >= {b"from", b"date"} and not names.isdisjoint(_TECHNICAL_FIELDS)


def _encloses_a_message(header: Entity) -> bool:
    if (media_type(header.get(b"content-type")) or "").startswith("message/"):
        return True
    is_bounce = header.get(b"return-path") == b"<>" or _AUTOMATIC_SENDER.search(header.get(b"from"))
    return bool(is_bounce or _FORWARD_OR_BOUNCE.search(header_text(header.get(b"subject"))))


def _came_another_way(header: Entity, own: Entity) -> bool:
    """Return whether `own` was delivered, and this header was not, or to another domain."""
    if own.get(b"received") and not header.get(b"received"):
        return True
    ours, theirs = (each.get(b"delivered-to").rpartition(b"@")[2].lower() for each in (own, header))
    return bool(ours and theirs and ours != theirs)
