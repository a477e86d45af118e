"""Splits any kind of mbox into messages, in bounded memory, and reads the status headers of mail clients.

It does no I/O and raises nothing: a line that does not clearly start a message belongs to the one before.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spamd.mail.message import HEADER_END, Entity, looks_like_mail, read_truncated
from spamd.mailboxes.folders import flags
from spamd.mailboxes.formats import gmail

MMDF_MARK = b"\1\1\1\1"

# A postmark is the From line that starts a message. Not every writer quotes other lines that start
# so, and not every one writes the date alike.
# Files that were joined may each have had a BOM. Looking behind is much faster than trying every line.
_FROM = re.compile(rb"From (?:(?<=\nFrom )|(?<=\n\xef\xbb\xbfFrom ))")
_POSTMARK = re.compile(
    rb"""From\ (?:"[^"\n]{0,100}")?\S{0,300}[ \t]+
    (?: \w{3},?\ +\w{3}\ +\d\d?\ +\d\d?:\d\d(?::\d\d)?\ (?:\S{1,6}\ ){0,2}\d{4}     # Mon Mar  2 10:00:00 2026
      | (?:\w{3},?\ +)?\d\d?[ -]\w{3}[ -]\d{2,4}\ \d\d?:\d\d(?::\d\d)?              # Mon, 2 Mar 2026 10:00:00
      | \d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,Z+-]{0,20}                                # 2026-03-02T10:00:00Z
    ) (?:\ +[A-Z\d()+:-]{1,9}){0,2} (?:\ remote\ from\ \S+)? [ \t]*\r?\n""",
    re.VERBOSE,
)
# A From line without a usual date: one word, or several that include an address or a time.
_ODD_POSTMARK = re.compile(rb"From(?: \S{1,300}| (?=.{0,300}(?:@|\d:\d\d)).{0,400}[^:])?")
_FIELD = re.compile(rb">?From |[!-9;-~]{1,100}[ \t]?:")
_MMDF_LINE = re.compile(rb"\n" + MMDF_MARK)
_MMDF_START = re.compile(rb"(?:" + MMDF_MARK + rb"\r?\n?)+")

_LOOKAHEAD = 4096  # enough to tell whether a line starts a message
_LOOKBEHIND = 8  # and whether a blank line stands above it
_HEAD = 64 * 1024
_MAX_TITLE_BYTES = 1024
_CONTENT_LENGTH = re.compile(rb"\nContent-[Ll]ength: *(\d{1,9})")
_MAX_CONTENT_LENGTH = 64 * 1024 * 1024

_STATUS_FIELD = re.compile(rb"x-(?:mozilla-status|status|imap)")
_SEEN, _EXPUNGED = 0x0001, 0x0008  # in X-Mozilla-Status
_IMAP_DELETED = 0x00200000  # in X-Mozilla-Status2


class ClientStatus(NamedTuple):
    """What a mail client or Gmail's export has recorded in a message's headers."""

    skip: str | None  # why the message is to be left out
    flags: str
    labels: list[str]  # Gmail's


class _Window:
    """A buffer over the unread part of a stream. `offset` is its position in the stream."""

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
        taken = bytes(self.data[:size])
        del self.data[:size]
        self.offset += size
        return taken


def split(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each message's offset and its bytes from the From line on, shortened to what spamd reads."""
    window = _Window(chunks)
    while window.fill(_HEAD) or window.data:
        offset = window.offset
        end = _end_by_content_length(window)
        pieces = [window.take(end)] if end else _pieces_until(window, _FROM, _starts_message)
        yield offset, read_truncated(pieces)


def split_mmdf(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Split MMDF, in which a line of four Ctrl-As stands before and after each message, like `split`."""
    window = _Window(chunks)
    while window.fill(_HEAD) or window.data:
        if mark := _MMDF_START.match(window.data):
            window.take(mark.end())
        offset = window.offset
        raw = read_truncated(_pieces_until(window, _MMDF_LINE))
        if raw.strip():
            yield offset, raw


def starts_with_postmark(data: bytes) -> bool:
    return bool(_POSTMARK.match(data))


def title_length(data: bytes) -> int:
    """Return the length of any text above an mbox's first message. 0 if there is none, or no mbox."""
    found = _FROM.search(data, 0, _MAX_TITLE_BYTES)
    if not found or not _POSTMARK.match(data, found.start()):
        return 0
    title = data[: found.start()]
    return 0 if b"\0" in title or looks_like_mail(title) else len(title)


def _line_start(data: bytearray, found: re.Match[bytes]) -> int:
    return data.rfind(b"\n", 0, found.end()) + 1


def _starts_message(data: bytearray, found: re.Match[bytes]) -> bool:
    """Decide on a From line. The less it looks like a postmark, the more the rest must look like mail."""
    start, end = found.start(), found.start() + _LOOKAHEAD
    usual = _POSTMARK.match(data, start, end)
    if usual and _FIELD.match(data, usual.end(), end):
        return True
    line, _, following = bytes(data[start:end]).partition(b"\n")
    if usual:
        is_after_blank_line = data.endswith((b"\n\n", b"\n\r\n"), 0, _line_start(data, found))
        return is_after_blank_line and _has_header(following)
    return bool(_FIELD.match(following) and _ODD_POSTMARK.fullmatch(line.rstrip()) and _has_header(following))


def _has_header(following: bytes) -> bool:
    return looks_like_mail(following.partition(b"\nFrom ")[0])


def _end_by_content_length(window: _Window) -> int | None:
    """Return the end that Content-Length gives, if it is a boundary: mboxcl2 does not quote From."""
    header_end = HEADER_END.search(window.data, 0, _HEAD)
    length = header_end and _CONTENT_LENGTH.search(window.data, 0, header_end.end())
    if not header_end or not length or int(length[1]) > _MAX_CONTENT_LENGTH:
        return None
    end = header_end.end() + int(length[1])
    is_near_the_end = not window.fill(end + 2 * _LOOKAHEAD)
    if is_near_the_end and end <= len(window.data) and not window.data[end:].strip():
        return len(window.data)
    following = _FROM.search(window.data, end, end + _LOOKAHEAD)
    if not following or not _starts_message(window.data, following):
        return None
    next_start = _line_start(window.data, following)
    return None if window.data[end:next_start].strip() else next_start


def _pieces_until(
    window: _Window,
    line: re.Pattern[bytes],
    confirms: Callable[[bytearray, re.Match[bytes]], bool] | None = None,
) -> Iterator[bytes]:
    """Consume and yield everything up to the next confirmed match of `line`, or the end."""
    searched, exhausted = 0, False
    while True:
        # A line is judged only once what follows it is in the window.
        settled = len(window.data) if exhausted else len(window.data) - _LOOKAHEAD
        found = line.search(window.data, searched)
        if found and found.end() <= settled:
            if confirms is None or confirms(window.data, found):
                yield window.take(_line_start(window.data, found))
                return
            searched = found.end()
        elif exhausted:
            yield window.take(len(window.data))
            return
        else:
            searched = max(searched, settled - _LOOKAHEAD)
            if searched > _HEAD:
                yield window.take(searched - _LOOKBEHIND)
                searched = _LOOKBEHIND
            exhausted = not window.fill(len(window.data) + 1)


def may_not_be_mail(raw: bytes) -> bool:
    """Return whether `why_not_mail` could find anything, at a tenth of the cost of parsing."""
    end = HEADER_END.search(raw, 0, _HEAD)
    return end is None or bool(_STATUS_FIELD.search(raw[: end.start()].lower()))


def why_not_mail(message: Entity) -> str | None:
    """Return why this is not live mail: it is marked deleted, or is an IMAP server's pseudo-message."""
    is_deleted = (
        _hexadecimal(message.get(b"x-mozilla-status")) & _EXPUNGED
        or _hexadecimal(message.get(b"x-mozilla-status2")) & _IMAP_DELETED
        or b"D" in message.get(b"x-status")
    )
    if is_deleted:
        return "deleted in the mail client"
    has_folder_state = message.get(b"x-imap") or message.get(b"x-imapbase")
    if has_folder_state and b"FOLDER INTERNAL DATA" in message.get(b"subject"):
        return "the mail server's own record"
    return None


def client_status(message: Entity) -> ClientStatus:
    labels = gmail.labels(message)
    is_read = (
        b"R" in message.get(b"status")
        or _hexadecimal(message.get(b"x-mozilla-status")) & _SEEN
        or (labels and "Unread" not in labels)
    )
    keyword_fields = message.get(b"x-keywords") + b" " + message.get(b"x-mozilla-keys")
    keywords = keyword_fields.decode("latin-1").replace(",", " ").split()
    return ClientStatus(why_not_mail(message), flags(read=bool(is_read), keywords=keywords), labels)


def _hexadecimal(value: bytes) -> int:
    return int(value, 16) if value and re.fullmatch(rb"[0-9a-fA-F]{1,8}", value) else 0
