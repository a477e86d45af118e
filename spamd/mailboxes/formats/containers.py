"""Finds the messages in one file by its content: an mbox, MMDF, Apple's .emlx, or .eml files.

Start at `read`. It raises NotMailError for anything else, with advice if the format is a known one.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from spamd.errors import FolderError
from spamd.mail import limits
from spamd.mail.message import looks_like_mail, parse, repaired
from spamd.mailboxes.formats import eml, mbox
from spamd.mailboxes.formats.filesystem import CHUNK_BYTES, chunks_of, decompressed, join_message

NOT_MAIL = "not mail"

_BLANK_START = re.compile(rb"(?:\xef\xbb\xbf)*(?:[ \t]*\r?\n)*(?:[ \t]+(?=From ))?")
_FIRST_LINE_END = re.compile(rb"[\r\n]\r*\n?")
_FROM_LINE = re.compile(rb"From (?![ \t]*:)")
_EMLX_BYTE_COUNT = re.compile(rb"(\d{1,10}) *\r?\n")
_EMLX_PROPERTIES = re.compile(rb'<\?xml [^\n]*\n(?:<!DOCTYPE plist[^\n]*\n)?<plist version="1.0">')
_IN_MAILDIR = re.compile(r"(?:^|/)(?:cur|new)/[^/]+$")  # a server wrote it, one message to a file
_NAMED_MBOX = re.compile(r"\.(?:mbox|mbx)(?:\.\w{2,3})?$", re.IGNORECASE)


class UnsupportedFormat(NamedTuple):
    what: str
    advice: str

    def __str__(self) -> str:
        return f"{self.what}; {self.advice}"


def _archive_format(what: str, command: str) -> UnsupportedFormat:
    return UnsupportedFormat(what, f"unpack it ({command}), and name the mbox or folder that comes out")


_BY_IMAP = "learn from this account with an imap: source"
_JOINED = UnsupportedFormat(
    "several messages joined without mbox 'From ' lines, and too long to split",
    "name the separate files, or their folder",
)
_TAR = _archive_format("a tar archive", "tar -xf FILE")
_TAR_MAGIC, _TAR_MAGIC_AT = (b"ustar\x0000", b"ustar  \0"), 257
_BY_FIRST_BYTES: dict[bytes | tuple[bytes, ...], UnsupportedFormat] = {
    (b"PK\x03\x04", b"PK\x05\x06"): _archive_format("a zip archive", "unzip FILE"),
    b"7z\xbc\xaf\x27\x1c": _archive_format("a 7-Zip archive", "7z x FILE"),
    b"Rar!\x1a\x07": _archive_format("a RAR archive", "unrar x FILE"),
    b"\x04\x22\x4d\x18": _archive_format("compressed with LZ4", "unlz4 FILE"),
    (b"070701", b"070707"): _archive_format("a cpio archive", "cpio -id < FILE"),
    b"\x1f\x9d": _archive_format("compressed with compress", "gunzip FILE"),
    b"\x1f\x8b": _archive_format("compressed twice", "gunzip FILE"),
    b"!BDN": UnsupportedFormat(
        "an Outlook data file (.pst or .ost)",
        "convert it to mbox files (readpst -o FOLDER FILE, from pst-utils), and name those",
    ),
    b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": UnsupportedFormat(
        "an Outlook .msg or other Office file", "save the message as .eml, or convert it (msgconvert FILE)"
    ),
    b"\xcf\xad\x12\xfe": UnsupportedFormat(
        "an Outlook Express folder (.dbx)", "convert it to .eml files (undbx FILE)"
    ),
    (b"\xff\xfe\0\0", b"\0\0\xfe\xff", b"F\0r\0o\0m\0", b"\0F\0r\0o\0m"): UnsupportedFormat(
        "text in UTF-32, or in UTF-16 without a byte order mark", "save it as UTF-8"
    ),
    b"BABYL OPTIONS:": UnsupportedFormat(
        "an Rmail Babyl file", "convert it to an mbox (M-x unrmail in Emacs)"
    ),
    b"*mbx*\r\n": UnsupportedFormat("a UW IMAP mbx folder", _BY_IMAP),
    b"2 M1e C": UnsupportedFormat("a Dovecot dbox file", _BY_IMAP),
}


class MailItem(NamedTuple):
    """One message read from a file, or a file that is to be skipped."""

    origin: str
    raw: bytes
    in_mbox: bool = False
    offset: int = 0
    problem: str | None = None  # why it is to be skipped


class NotMailError(FolderError):
    def __init__(self, message: str, unsupported: UnsupportedFormat | None = None) -> None:
        super().__init__(message)
        self.unsupported = unsupported  # set for a known format that may hold mail


def read(file: io.BufferedReader, name: str, *, may_be_joined: bool = True) -> Iterator[MailItem]:
    """Yield the file's messages. Without `may_be_joined`, a header in a body never starts another."""
    with decompressed(file, name) as stream:
        start = stream.read(CHUNK_BYTES)
        if unsupported := _recognise(start):
            raise NotMailError(f"{name} is {unsupported}", unsupported)
        chunks = _normalize_text(start, chunks_of(stream))
        yield from _messages(next(chunks, b""), chunks, name, may_be_joined and not _IN_MAILDIR.search(name))


def why_skipped(item: MailItem) -> str | None:
    """Return why an item is neither judged nor learned, or None if it is live mail."""
    if item.problem or not looks_like_mail(item.raw):
        return item.problem or NOT_MAIL
    if item.in_mbox and mbox.may_not_be_mail(item.raw):
        return mbox.why_not_mail(parse(item.raw))
    return None


def _normalize_text(start: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """Undo what an editor or a text-mode transfer does to a whole file: UTF-16 and odd line ends."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        rest = codecs.iterencode(codecs.iterdecode(chain([start], rest), "utf-16", "replace"), "utf-8")
        start = next(rest, b"")
    chunks = chain([start], rest)
    line_end = _FIRST_LINE_END.search(start)
    if line_end and line_end[0] == b"\r\r\n":  # converted to CRLF twice
        return (chunk.replace(b"\r", b"") for chunk in chunks)
    if line_end and b"\n" not in line_end[0] and start.count(b"\r") > 2 * start.count(b"\n"):  # old Macs
        return (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def _messages(start: bytes, rest: Iterator[bytes], name: str, may_be_joined: bool) -> Iterator[MailItem]:
    blank = _BLANK_START.match(start)
    head = start[blank.end() :] if blank else start
    if not head.strip():
        return
    if head.startswith(mbox.MMDF_MARK):
        yield from _numbered(mbox.split_mmdf(chain([head], rest)), name)
    elif _FROM_LINE.match(head) and (looks_like_mail(head) or mbox.starts_with_postmark(head)):
        yield from _numbered(mbox.split(chain([head], rest)), name)
    elif (count := _EMLX_BYTE_COUNT.match(head)) and looks_like_mail(head[count.end() :]):
        yield MailItem(name, _emlx_message(head[count.end() :], rest, int(count[1])))
    elif title := mbox.title_length(head):
        yield from _numbered(mbox.split(chain([head[title:]], rest)), name)
    elif not looks_like_mail(eml.from_header_on(head)):
        raise NotMailError(f"{name} is {NOT_MAIL}: it starts with neither a header nor an mbox 'From ' line")
    elif _NAMED_MBOX.search(name):  # it has lost its first From line
        yield from _numbered(mbox.split(chain([head], rest)), name)
    else:
        yield from _eml_messages(join_message(chain([head], rest)), name, may_be_joined)


def _eml_messages(as_saved: bytes, name: str, may_be_joined: bool) -> Iterator[MailItem]:
    data = eml.from_header_on(as_saved)
    starts = list(eml.message_starts(data)) if may_be_joined else [0]
    if len(starts) == 1:
        yield MailItem(name, repaired(data, as_saved))
        return
    if len(as_saved) >= limits.RAW_BYTES:
        raise NotMailError(f"{name} is {_JOINED}", _JOINED)
    for number, (start, end) in enumerate(pairwise([*starts, len(data)]), 1):
        raw = data[start:end]
        # Earlier releases learned the whole file as its first message.
        yield MailItem(f"{name}:{number}", repaired(raw, as_saved) if number == 1 else raw, offset=start)


def _numbered(messages: Iterable[tuple[int, bytes]], name: str) -> Iterator[MailItem]:
    for number, (offset, raw) in enumerate(messages, 1):
        yield MailItem(f"{name}:{number}", raw, in_mbox=True, offset=offset)


def _emlx_message(head: bytes, rest: Iterator[bytes], byte_count: int) -> bytes:
    """Cut off the property list that follows the message. Converted line ends make the count wrong."""
    properties = [found.start() for found in _EMLX_PROPERTIES.finditer(head)]
    if properties and byte_count <= len(head):
        return head[: properties[-1]]
    return join_message(chain([head], rest), byte_count)


def _recognise(start: bytes) -> UnsupportedFormat | None:
    if start.startswith(_TAR_MAGIC, _TAR_MAGIC_AT):
        return _TAR
    return next((known for magic, known in _BY_FIRST_BYTES.items() if start.startswith(magic)), None)
