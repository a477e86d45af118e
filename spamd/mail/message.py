"""A message in the form that all its copies share, on the wire or in any kind of folder."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from spamd.mail import limits

Field = tuple[bytes, bytes]

# Comments in the Received header that we add. A milter is not shown the MTA's own Received header,
# so ours stands in for it.
RELAY_MARK = "(spamd)"
MILTER_MARK = "(spamd milter)"

# Relays refold long lines, mboxes quote with ">", and IMAP servers turn NUL into 0x80.
UNSTABLE_BYTES = b" \t\r\n>\0\x80"

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_NAME = re.compile(rb"[!-9;-~]{1,200}")
_LONGEST_SPELLED_NAME = 256
_LOOKS_LIKE_MAIL = re.compile(
    rb"^(?:from|to|subject|date|received|message-id|content-type|return-path|mime-version)[ \t]*:",
    re.IGNORECASE | re.MULTILINE,
)
_STARTS_WITH_FIELD = re.compile(rb"[!-9;-~]+[ \t]*:")
HEADER_END = re.compile(rb"\n\r?\n")
_QUOTED_FROM = re.compile(rb"\n>+From ")
_ABOUT_TO_PASS: Field = b"received", f"by us {RELAY_MARK}".encode()


class Shortened(bytes):
    """The start of a long message, with a digest of its whole body."""

    body_digest: bytes


class Entity(NamedTuple):
    """A message or one of its MIME parts. Names are lower case, values unfolded, and lines end in LF."""

    fields: list[Field]
    first: dict[bytes, bytes]
    body: bytes
    uncut: bytes = b""  # the message as it was given, if `body` is only the start of its body

    def get(self, name: bytes) -> bytes:
        return self.first.get(name, b"")


def parse(raw: bytes, *, on_the_wire: bool = False) -> Entity:
    """Undo what transport and storage do to a message, and cut it to the scanned size.

    A message `on_the_wire` is about to get our Received header, so none that it bears is ours.
    """
    data = _with_plain_line_ends(raw[: limits.RAW_BYTES].removeprefix(_BYTE_ORDER_MARK))
    if data.startswith((b"From ", b">From ")) and not _STARTS_WITH_FIELD.match(data):
        data = data.partition(b"\n")[2]
    if b">From " in data:
        data = _QUOTED_FROM.sub(b"\nFrom ", data)
    fields, first, body, _ = split(data)
    if on_the_wire:
        fields.insert(0, _ABOUT_TO_PASS)
    is_cut = len(body) > limits.BODY_BYTES or len(raw) >= limits.RAW_BYTES
    return Entity(fields, first, body[: limits.BODY_BYTES].rstrip(b"\n"), raw if is_cut else b"")


def _with_plain_line_ends(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    if _has_only_carriage_returns(data):
        return data.replace(b"\r", b"\n")
    without = data.replace(b"\r", b"")
    if without.replace(b"\n", b"\r\n") == data:  # as on the wire; single bytes are the fastest to find
        return without
    return data.replace(b"\r\n", b"\n").replace(b"\r", b" ")


def _has_only_carriage_returns(data: bytes) -> bool:
    """As an old Mac saved it. A last line feed may have been added since."""
    return data.find(b"\n", 0, -1) < 0


def split(data: bytes) -> Entity:
    """Split at the first empty line. Lines above it that are no header field join the body."""
    if data.startswith(b"\n"):
        head, body = b"", data[1:]
    else:
        head, _, body = data.partition(b"\n\n")
    unfolded = head[: limits.HEADER_BYTES].replace(b"\n ", b" ").replace(b"\n\t", b" ")
    fields, strays = [], []
    for line in unfolded.split(b"\n", limits.HEADER_FIELDS)[: limits.HEADER_FIELDS]:
        spelled, colon, value = line.partition(b":")
        if colon and (name := _field_name(spelled[:_LONGEST_SPELLED_NAME])):
            fields.append((name, value[: limits.FIELD_BYTES].strip()))
        elif line:
            strays.append(line)
    first_of_each_name = dict(reversed(fields))
    return Entity(fields, first_of_each_name, b"\n".join([*strays, body]) if strays else body)


@lru_cache(maxsize=4096)
def _field_name(spelled: bytes) -> bytes | None:
    name = spelled.rstrip(b" \t").lower()
    return name if _NAME.fullmatch(name) else None


def shortened(chunks: Iterable[bytes]) -> bytes:
    """A message of any length in bounded memory: as much as is read, and enough to tell it from others."""
    rest = iter(chunks)
    start = _at_least(limits.RAW_BYTES, rest)
    if len(start) < limits.RAW_BYTES:
        return start
    head = Shortened(start[: limits.RAW_BYTES])
    head.body_digest = _digest(chain([_below_header(start)], rest))
    return head


def body_digest(message: Entity) -> bytes:
    """Of the whole body, also where only its start is read. The same for every copy."""
    if isinstance(message.uncut, Shortened):
        return message.uncut.body_digest
    return _digest([_below_header(message.uncut) if message.uncut else message.body])


def _at_least(size: int, chunks: Iterator[bytes]) -> bytes:
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        size -= len(chunk)
        if size <= 0:
            break
    return b"".join(taken)


def _below_header(raw: bytes) -> bytes:
    if end := HEADER_END.search(raw, 0, limits.RAW_BYTES):
        return raw[end.end() :]
    return raw.partition(b"\r\r")[2]


def _digest(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk.translate(None, UNSTABLE_BYTES))
    return digest.digest()


def looks_like_mail(raw: bytes) -> bool:
    """Whether a file's first bytes are a message's header."""
    head = raw[: limits.HEADER_BYTES].removeprefix(_BYTE_ORDER_MARK).lstrip(b"\r\n")
    if _has_only_carriage_returns(head):
        head = head.replace(b"\r", b"\n")
    end = HEADER_END.search(head)
    return bool(_LOOKS_LIKE_MAIL.search(head, 0, end.start() if end else len(head)))
