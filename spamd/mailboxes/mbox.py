"""Splits any kind of mbox into messages, in bounded memory, and reads what clients note in them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamd.mail import limits
from spamd.mail.decoding import header_text
from spamd.mail.message import Entity
from spamd.mailboxes.base import flags

_SEPARATOR = re.compile(
    rb"\nFrom (?:"
    rb"[^\n]{0,300}\d:\d\d[^\n]{0,40}\d{4}[^\n]{0,60}\n"  # sender and date, or
    rb"|[^\s]{0,300}[ \t]{0,9}\r?\n"  # at most one word;
    rb")(?=>?From |[!-9;-~]{1,100}[ \t]?:)"  # and then a header
)
_LOOKAHEAD = 1024
_HEAD = 64 * 1024
_HEADER_END = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"\nContent-[Ll]ength: *(\d{1,9})")
_MAX_CONTENT_LENGTH = 64 * 1024 * 1024
_EXPUNGED, _SEEN, _IMAP_DELETED = 0x0008, 0x0001, 0x00200000
_UNREAD = frozenset(
    [
        "Unread",
        "Ungelesen",
        "Non lus",
        "No leídos",
        "Da leggere",
        "Não lidas",
        "Ongelezen",
        "Непрочитанные",
        "未読",
        "未读",
    ]
)


class Marks(NamedTuple):
    skip: str | None  # why this is not mail that the user has
    flags: str
    labels: list[str]  # Gmail's


class _Window:
    """The unread part of a stream. `offset` is where it starts."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self.data = bytearray()
        self.offset = 0

    def fill(self, size: int) -> bool:
        while len(self.data) < size:
            if (chunk := next(self._chunks, None)) is None:
                return False
            self.data += chunk
        return True

    def take(self, size: int) -> bytes:
        taken = bytes(self.data[: min(size, limits.RAW_BYTES)])
        del self.data[:size]
        self.offset += size
        return taken


def split(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each message's offset, and its bytes from its From line on, cut to the scanned size."""
    window = _Window(chunks)
    while window.fill(_HEAD) or window.data:
        offset = window.offset
        end = _counted_end(window)
        yield offset, window.take(end) if end else _take_to_separator(window)


def _counted_end(window: _Window) -> int | None:
    """mboxcl2 doesn't quote From lines. Its Content-Length is believed if it lands on a boundary."""
    header_end = _HEADER_END.search(window.data, 0, _HEAD)
    length = header_end and _CONTENT_LENGTH.search(window.data, 0, header_end.end())
    if not header_end or not length or int(length[1]) > _MAX_CONTENT_LENGTH:
        return None
    end = header_end.end() + int(length[1])
    if not window.fill(end + _LOOKAHEAD) and end <= len(window.data) and not window.data[end:].strip():
        return len(window.data)
    following = _SEPARATOR.search(window.data, end - 1, end + _LOOKAHEAD)
    return following.start() + 1 if following and not window.data[end : following.start()].strip() else None


def _take_to_separator(window: _Window) -> bytes:
    start, kept = 0, None
    while not (found := _SEPARATOR.search(window.data, start)):
        start = max(0, len(window.data) - _LOOKAHEAD)
        if start > limits.RAW_BYTES:
            taken, start = window.take(start), 0
            kept = kept or taken
        if not window.fill(len(window.data) + 1):
            break
    taken = window.take(found.start() + 1 if found else len(window.data))
    return kept or taken


def why_not_mail(message: Entity) -> str | None:
    get = message.get
    expunged = _hexadecimal(get(b"x-mozilla-status")) & _EXPUNGED
    if expunged or _hexadecimal(get(b"x-mozilla-status2")) & _IMAP_DELETED or b"D" in get(b"x-status"):
        return "deleted in the mail client"
    if b"FOLDER INTERNAL DATA" in get(b"subject") and (get(b"x-imap") or get(b"x-imapbase")):
        return "the mail server's own record"
    return None


def gmail_labels(message: Entity) -> list[str]:
    return [label.strip(' "') for label in header_text(message.get(b"x-gmail-labels")).split(",") if label]


def marks(message: Entity) -> Marks:
    get, labels = message.get, gmail_labels(message)
    read = (
        b"R" in get(b"status")
        or _hexadecimal(get(b"x-mozilla-status")) & _SEEN
        or (labels and _UNREAD.isdisjoint(labels))
    )
    keywords = (get(b"x-keywords") + b" " + get(b"x-mozilla-keys")).decode("latin-1").replace(",", " ")
    return Marks(why_not_mail(message), flags(read=bool(read), keywords=keywords.split()), labels)


def _hexadecimal(value: bytes) -> int:
    return int(value, 16) if value and re.fullmatch(rb"[0-9a-fA-F]{1,8}", value) else 0
