"""A message in the form that all its copies share, on the wire or in any kind of folder."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

from spamd.mail import limits

Field = tuple[bytes, bytes]

_NAME = re.compile(rb"[!-9;-~]{1,200}")
_LOOKS_LIKE_MAIL = re.compile(
    rb"^(?:from|to|subject|date|received|message-id|content-type|return-path|mime-version)[ \t]*:",
    re.IGNORECASE | re.MULTILINE,
)
_STARTS_WITH_FIELD = re.compile(rb"[!-9;-~]+[ \t]*:")
_HEADER_END = re.compile(rb"\n\r?\n")
_QUOTED_FROM = re.compile(rb"\n>+From ")
_IDENTIFYING = (b"from", b"to", b"cc", b"subject", b"date", b"message-id")
# Relays refold long lines, and IMAP servers turn NUL into 0x80.
_UNSTABLE_BYTES = b" \t\n\0\x80"


class Entity(NamedTuple):
    """A message or one of its MIME parts. Names are lower case, values unfolded, and lines end in LF."""

    fields: list[Field]
    first: dict[bytes, bytes]
    body: bytes

    def get(self, name: bytes) -> bytes:
        return self.first.get(name, b"")


def parse(raw: bytes) -> Entity:
    """Undo what transport and storage do to a message, and cut it to the scanned size."""
    data = raw[: limits.RAW_BYTES].removeprefix(b"\xef\xbb\xbf")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b" ")
    if data.startswith((b"From ", b">From ")) and not _STARTS_WITH_FIELD.match(data):
        data = data.partition(b"\n")[2]
    if b">From " in data:
        data = _QUOTED_FROM.sub(b"\nFrom ", data)
    fields, first, body = split(data)
    return Entity(fields, first, body[: limits.BODY_BYTES].rstrip(b"\n"))


def split(data: bytes) -> Entity:
    """Split at the first empty line. Lines above it that are no header field join the body."""
    head, _, body = (b"", b"", data[1:]) if data[:1] == b"\n" else data.partition(b"\n\n")
    unfolded = head[: limits.HEADER_BYTES].replace(b"\n ", b" ").replace(b"\n\t", b" ")
    fields, strays = [], []
    for line in unfolded.split(b"\n", limits.HEADER_FIELDS)[: limits.HEADER_FIELDS]:
        spelled, colon, value = line.partition(b":")
        if colon and (name := _field_name(spelled[:256])):
            fields.append((name, value[: limits.FIELD_BYTES].strip()))
        elif line:
            strays.append(line)
    return Entity(fields, dict(fields[::-1]), b"\n".join([*strays, body]) if strays else body)


@lru_cache(maxsize=4096)
def _field_name(spelled: bytes) -> bytes | None:
    name = spelled.rstrip(b" \t").lower()
    return name if _NAME.fullmatch(name) else None


def identity(message: Entity) -> bytes:
    """Sixteen bytes that name a message. Message-ID is not enough: spam omits and reuses it."""
    pieces = [*map(message.get, _IDENTIFYING), message.body]
    return hashlib.sha256(b"\1".join(pieces).translate(None, _UNSTABLE_BYTES)).digest()[:16]


def looks_like_mail(raw: bytes) -> bool:
    """Whether a file's first bytes are a message's header."""
    head = raw[: limits.HEADER_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip(b"\r\n")
    end = _HEADER_END.search(head)
    return bool(_LOOKS_LIKE_MAIL.search(head, 0, end.start() if end else len(head)))
