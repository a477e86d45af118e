"""Parses a message into header fields and a body, in a form that all its copies share.

Line ends, mbox quoting and a byte-order mark are normalised, so the copy on the wire equals the copy in any
kind of folder. Any bytes can be parsed; what lies past the limits is cut off.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from spamd.mail import limits

Field = tuple[bytes, bytes]  # a header's name and value, undecoded
Header = tuple[str, str]  # the same as text

MESSAGE_TYPES = ("message/rfc822", "message/global")
HEADER_END = re.compile(rb"\n\r?\n")

# Comments in the Received header that we add. A milter is not shown the MTA's own Received header,
# so ours stands in for it.
RELAY_MARK = "(spamd)"
MILTER_MARK = "(spamd milter)"

# Copies of a message may differ in these bytes, so hashes leave them out.
# Relays refold long lines, mboxes quote with ">", and IMAP servers turn NUL into 0x80.
UNSTABLE_BYTES = b" \t\r\n>\0\x80"

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_NAME = re.compile(rb"[!-9;-~]{1,200}")
_MAX_RAW_NAME_BYTES = 256
_FOLD = re.compile(rb"\n[ \t]")
_LOOKS_LIKE_MAIL = re.compile(
    rb"^(?:from|to|subject|date|received|message-id|content-type|return-path|mime-version)[ \t]*:",
    re.IGNORECASE | re.MULTILINE,
)
_STARTS_WITH_FIELD = re.compile(rb"[!-9;-~]+[ \t]*:")
_QUOTED_FROM = re.compile(rb"\n>+From ")
_BOUNDARY_START = b"\n--"  # base64 has no hyphen, so this ends a part that is encoded in it
_KEPT_END_BYTES = 2 * limits.CUT_PART_END_BYTES  # with room for line ends
_PLACEHOLDER_RECEIVED: Field = b"received", f"by us {RELAY_MARK}".encode()


class Entity(NamedTuple):
    """A message or one of its MIME parts. Names are lower case, values unfolded, and lines end in LF."""

    fields: list[Field]
    first: dict[bytes, bytes]  # the topmost value of each name
    body: bytes
    uncut: bytes = b""  # the message as it was given, if `body` is only the start of its body
    as_saved: "Entity | None" = None  # how earlier releases read the file, if they read it differently
    cut_part_end: bytes = b""  # the last lines of the part in which `body` is cut off

    def get(self, name: bytes) -> bytes:
        return self.first.get(name, b"")


def parse(raw: bytes, *, on_the_wire: bool = False) -> Entity:
    """Undo what transport and storage do to a message, and cut it to the scanned size.

    A message `on_the_wire` has yet to get spamd's Received header. It is given a placeholder, so that no
    header that it came with is taken for spamd's.
    """
    data = _with_lf_line_ends(raw[: limits.RAW_BYTES].removeprefix(_BYTE_ORDER_MARK))
    if data.startswith((b"From ", b">From ")) and not _STARTS_WITH_FIELD.match(data):
        data = data.partition(b"\n")[2]
    if b">From " in data:
        data = _QUOTED_FROM.sub(b"\nFrom ", data)
    fields, first, body, *_ = split(data)
    if on_the_wire:
        fields.insert(0, _PLACEHOLDER_RECEIVED)
    is_cut = len(body) > limits.BODY_BYTES or len(raw) >= limits.RAW_BYTES
    as_saved = parse(raw.as_saved) if isinstance(raw, _FileMessage) and raw.as_saved else None
    uncut, cut_part_end = (raw, _cut_part_end(raw, body)) if is_cut else (b"", b"")
    return Entity(fields, first, body[: limits.BODY_BYTES].rstrip(b"\n"), uncut, as_saved, cut_part_end)


def _cut_part_end(raw: bytes, body: bytes) -> bytes:
    """Find it in `body`, which is as much as RAW_BYTES hold, or else in the rest of the message."""
    end = body.find(_BOUNDARY_START, limits.BODY_BYTES - 1)
    if end >= 0 or len(raw) < limits.RAW_BYTES:
        return body[: end if end >= 0 else None][-_KEPT_END_BYTES:]
    if isinstance(raw, _FileMessage) and raw.part_end:
        return raw.part_end
    return bytes(_PartEnd(raw).kept)


def split(data: bytes) -> Entity:
    """Split at the first empty line. Lines above it that are no header field join the body."""
    if data.startswith(b"\n"):
        head, body = b"", data[1:]
    else:
        head, _, body = data.partition(b"\n\n")
    unfolded = _FOLD.sub(b" ", head[: limits.HEADER_BYTES])
    fields, strays = [], []
    for line in unfolded.split(b"\n", limits.HEADER_FIELDS)[: limits.HEADER_FIELDS]:
        raw_name, colon, value = line.partition(b":")
        if colon and (name := _field_name(raw_name[:_MAX_RAW_NAME_BYTES])):
            fields.append((name, value[: limits.FIELD_BYTES].strip()))
        elif line:
            strays.append(line)
    first_of_each_name = dict(reversed(fields))
    return Entity(fields, first_of_each_name, b"\n".join([*strays, body]) if strays else body)


def looks_like_mail(raw: bytes) -> bool:
    """Return whether a file starts with a message's header."""
    head = raw[: limits.HEADER_BYTES].removeprefix(_BYTE_ORDER_MARK).lstrip(b"\r\n")
    if _has_only_carriage_returns(head):
        head = head.replace(b"\r", b"\n")
    field = _LOOKS_LIKE_MAIL.search(head)
    return field is not None and not HEADER_END.search(head, 0, field.start())


def _with_lf_line_ends(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    if _has_only_carriage_returns(data):
        return data.replace(b"\r", b"\n")
    without = data.replace(b"\r", b"")
    if without.replace(b"\n", b"\r\n") == data:  # all CRLF; replacing single bytes is fastest
        return without
    return data.replace(b"\r\n", b"\n").replace(b"\r", b" ")


def _has_only_carriage_returns(data: bytes) -> bool:
    """Return whether lines end in CR alone, as on classic Mac OS. A final LF is ignored."""
    return data.find(b"\n", 0, -1) < 0


@lru_cache(maxsize=4096)
def _field_name(raw_name: bytes) -> bytes | None:
    name = raw_name.rstrip(b" \t").lower()
    return name if _NAME.fullmatch(name) else None


# Messages that are not kept as they were saved


class _FileMessage(bytes):
    """A message's bytes, with what its identities need besides."""

    body_digest: bytes = b""  # of the whole body, if this is only the start of a long message
    part_end: bytes = b""  # then also the last lines of the part in which it stops
    as_saved: bytes = b""


class _PartEnd:
    """Keeps the last lines before the first boundary past RAW_BYTES, as a message's chunks go by."""

    def __init__(self, start: bytes) -> None:
        self.kept = bytearray(start[limits.RAW_BYTES - _KEPT_END_BYTES : limits.RAW_BYTES])
        self._has_ended = False
        self.note(start[limits.RAW_BYTES :])

    def note(self, chunk: bytes) -> bytes:
        if not self._has_ended:
            self.kept += chunk
            end = self.kept.find(_BOUNDARY_START, -len(chunk) - len(_BOUNDARY_START))
            if end >= 0:
                del self.kept[end:]
                self._has_ended = True
            del self.kept[:-_KEPT_END_BYTES]
        return chunk


def repaired(raw: bytes, as_saved: bytes) -> bytes:
    """Return a message that was taken out of `as_saved`, under whose identity a store may know it."""
    if raw == as_saved:
        return as_saved
    message = _FileMessage(raw)
    message.as_saved = as_saved
    if isinstance(as_saved, _FileMessage):
        message.body_digest, message.part_end = as_saved.body_digest, as_saved.part_end
    return message


def read_truncated(chunks: Iterable[bytes]) -> bytes:
    """Read a message of any length in bounded memory: keep what `parse` reads, and hash the whole body."""
    rest = iter(chunks)
    start = _read_at_least(limits.RAW_BYTES, rest)
    if len(start) < limits.RAW_BYTES:
        return start
    head = _FileMessage(start[: limits.RAW_BYTES])
    part_end = _PartEnd(start)
    head.body_digest = _digest(chain([_raw_body(start)], map(part_end.note, rest)))
    head.part_end = bytes(part_end.kept)
    return head


def is_truncated(raw: bytes) -> bool:
    """Return whether `read_truncated` kept only the start of this message."""
    return isinstance(raw, _FileMessage) and bool(raw.body_digest)


def body_digest(message: Entity) -> bytes:
    """Return a hash of the whole body, even of a truncated message. It is the same for every copy."""
    if isinstance(message.uncut, _FileMessage) and message.uncut.body_digest:
        return message.uncut.body_digest
    return _digest([_raw_body(message.uncut) if message.uncut else message.body])


def _read_at_least(size: int, chunks: Iterator[bytes]) -> bytes:
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        size -= len(chunk)
        if size <= 0:
            break
    return b"".join(taken)


def _raw_body(raw: bytes) -> bytes:
    if end := HEADER_END.search(raw, 0, limits.RAW_BYTES):
        return raw[end.end() :]
    return raw.partition(b"\r\r")[2]


def _digest(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk.translate(None, UNSTABLE_BYTES))
    return digest.digest()
