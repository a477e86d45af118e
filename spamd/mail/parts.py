"""Reads each MIME part by its format: text, HTML, SVG, calendar, PDF, picture or archive.

A part of any other format is skipped. HTML and SVG are left to html.py, PDFs to pdf.py, and archives
and Office files to archives/reader.py.
"""

import hashlib
import io
import re
from enum import Enum, auto
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from spamd.mail import filenames, html, limits
from spamd.mail.content import (
    ArchivedFile,
    Content,
    Note,
    collapse_and_trim,
    has_invisible,
    has_split_words,
    is_binary,
    without_invisible,
)
from spamd.mail.links import links_in_text
from spamd.mail.mime import MimePart

if TYPE_CHECKING:
    from spamd.mail.archives.reader import ArchiveReader


class Image(msgspec.Struct, frozen=True, array_like=True):
    """A picture that the message carries. Part of the store's format, like Extract."""

    kind: str  # by its content: png, jpeg, gif, webp and so on, or "unknown"
    width: int  # in pixels; 0 if the file does not say
    height: int
    size: int  # in bytes
    digest: str  # the start of the file's SHA-256


class _PartFormat(Enum):
    TEXT = auto()
    HTML = auto()
    SVG = auto()
    CALENDAR = auto()
    PDF = auto()
    IMAGE = auto()


class PartReader:
    """Collects the content of one message's parts, which share its limits.

    With `plain_only`, HTML only has its tags stripped, and no PDF or picture is opened.
    """

    def __init__(self, *, plain_only: bool) -> None:
        self.content = Content()
        self.images: list[Image] = []
        self._plain_only = plain_only
        self._html = html.HtmlReader()
        self._pdfs_left = limits.PDFS
        self._archives: ArchiveReader | None = None

    def read(self, part: MimePart, cut_end: bytes | None = None) -> None:
        """Add a part's content. If the body's limit falls in it, `cut_end` is what is known of its end."""
        if part.subject:
            self._add_content(Content(part.subject), limits.TEXT_CHARS)
        if not part.shown:
            return
        if part.media_type == "text/plain" and not part.filename:  # fast path for the commonest part
            self._add_content(_plain_text(part, part.content()), limits.TEXT_CHARS)
        else:
            self._read_by_format(part, cut_end)

    def archived_files(self) -> list[ArchivedFile]:
        """Return the files in the archives that were read. This may add to the notes."""
        return self._archives.kept_files(self.content.notes) if self._archives else []

    def _read_by_format(self, part: MimePart, cut_end: bytes | None) -> None:
        data, declared = part.content(), _declared_format(part)
        if _extension(part) == "com" and is_binary(data):
            self.content.notes.add(Note.COM_PROGRAM)
        if _may_be_archive(part, data):
            self._read_archive(part, data, cut_end)
        kind = _sniffed_format(data, declared)
        if kind is None:
            return
        if kind is _PartFormat.IMAGE:
            self._add_images([data])
            return
        is_body = kind in (_PartFormat.TEXT, _PartFormat.HTML) and part.media_type.startswith("text/")
        limit = limits.TEXT_CHARS if is_body else limits.ATTACHMENT_CHARS
        self._add_content(self._content(part, kind, data), limit)

    def _content(self, part: MimePart, kind: _PartFormat, data: bytes) -> Content:
        notes = self.content.notes
        if kind is _PartFormat.PDF:
            notes.add(Note.PDF_ATTACHMENT)
            return self._pdf(data)
        if kind is _PartFormat.CALENDAR:
            notes.add(Note.CALENDAR)
            return _read_calendar(part.text(_unfold_calendar(data)))
        if kind is _PartFormat.TEXT:
            return _plain_text(part, data)
        text = part.text(data)
        is_file = part.is_attachment or part.media_type != "text/html"
        page = html.without_tags(text) if self._plain_only else self._html.read(text, in_browser=is_file)
        is_inert = not self._plain_only and not page.notes  # read whole: no form, script or redirect
        if is_file and not (is_inert and kind is _PartFormat.HTML and _is_document_or_body(part, page)):
            notes.add(Note.SVG_ATTACHMENT if kind is _PartFormat.SVG else Note.HTML_ATTACHMENT)
            if _declared_format(part) not in _PAGES:
                notes.add(Note.DISGUISED_ATTACHMENT)
        return page

    def _pdf(self, data: bytes) -> Content:
        if self._plain_only or not self._pdfs_left:
            return Content()
        from spamd.mail import pdf  # slow to import, and little mail needs it

        self._pdfs_left -= 1
        return pdf.read(data)

    def _read_archive(self, part: MimePart, data: bytes, cut_end: bytes | None) -> None:
        from spamd.mail.archives.reader import ArchiveReader  # little mail needs it

        self._archives = self._archives or ArchiveReader(plain_only=self._plain_only)
        for content in self._archives.read(part.filename, data, cut_end):
            self._add_content(content, limits.ATTACHMENT_CHARS)

    def _add_content(self, content: Content, limit: int) -> None:
        text = collapse_and_trim(content.text, limit)
        if has_invisible(text):  # invisible characters must not use up the limit
            text = collapse_and_trim(without_invisible(content.text), limit)
            if has_split_words(content.text[: limits.PLAIN_BYTES]):
                content.notes.add(Note.INVISIBLE_CHARACTERS)
        content.text = text
        content.links += links_in_text(text)
        if content.inline_images:
            self._add_images(content.inline_images)
        self.content.add(content)

    def _add_images(self, files: list[bytes]) -> None:
        if not self._plain_only:
            self.images += map(_describe_image, files[: limits.IMAGES - len(self.images)])


def _plain_text(part: MimePart, data: bytes) -> Content:
    """Decode plain text, and undo the line wrapping of format=flowed with delsp=yes (RFC 3676)."""
    text = part.text(data)
    is_flowed = part.options.get("format", b"").lower() == b"flowed"
    if is_flowed and part.options.get("delsp", b"").lower() == b"yes":
        text = text.replace("\r\n", "\n").replace(" \n", "")
    return Content(text)


# Telling the format

_PAGES = (_PartFormat.HTML, _PartFormat.SVG)
_BY_TYPE = {
    "text/html": _PartFormat.HTML,
    "application/xhtml+xml": _PartFormat.HTML,
    "image/svg+xml": _PartFormat.SVG,
    "text/calendar": _PartFormat.CALENDAR,
    "application/ics": _PartFormat.CALENDAR,
    "application/pdf": _PartFormat.PDF,
}
_BY_MAIN_TYPE = {"text": _PartFormat.TEXT, "image": _PartFormat.IMAGE}
_BY_EXTENSION = {
    **dict.fromkeys(("html", "htm", "shtml", "shtm", "xhtml", "xht", "hta"), _PartFormat.HTML),
    "svg": _PartFormat.SVG,
    "ics": _PartFormat.CALENDAR,
    "pdf": _PartFormat.PDF,
}
_PAGE_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*+(?:<\?xml[^<>]*+>\s*+)?<(?:!doctype\s++)?(?:(?P<svg>svg)|html|head|body|script)\b",
    re.IGNORECASE,
)
_ARCHIVE_START = re.compile(rb"PK\x03\x04|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07")
_PDF_HEADER_BYTES = 1024  # viewers look this far for the header
_OPENS_IN_OFFICE = ("xls", "doc")  # many programs export HTML under these names
# Apple Mail splits a body around its attachments, and Exchange makes files of the later pieces.
_REST_OF_BODY = re.compile(r"ATT\d+\.html?", re.IGNORECASE)


def _extension(part: MimePart) -> str:
    return part.filename.rstrip(". ").rpartition(".")[2].lower()


def _may_be_archive(part: MimePart, data: bytes) -> bool:
    """Go by the first bytes, or else by the name. A virus scanner may have left a note under that name."""
    if _ARCHIVE_START.match(data):
        return True
    is_named_so = filenames.extension(part.filename) in filenames.ARCHIVE_EXTENSIONS
    return is_named_so and (is_binary(data) or bool(_ARCHIVE_START.search(data)))


def _is_document_or_body(part: MimePart, page: Content) -> bool:
    """Return whether an attached HTML file is an Office document, or a piece of the body, maybe empty."""
    is_empty = not page.text.strip() and not page.links
    is_rest_of_body = part.media_type == "text/html" and (is_empty or _REST_OF_BODY.fullmatch(part.filename))
    return bool(is_rest_of_body) or _extension(part) in _OPENS_IN_OFFICE


def _declared_format(part: MimePart) -> _PartFormat | None:
    """Return the format by file name, or else by media type. The name picks the program that opens it."""
    main_type = part.media_type.partition("/")[0]
    by_name = _BY_EXTENSION.get(_extension(part)) if part.is_attachment or main_type != "text" else None
    return by_name or _BY_TYPE.get(part.media_type) or _BY_MAIN_TYPE.get(main_type)


def _sniffed_format(data: bytes, declared: _PartFormat | None) -> _PartFormat | None:
    """Return the format that the first bytes show, or else the declared one. Text formats are trusted."""
    if declared in (_PartFormat.TEXT, _PartFormat.HTML, _PartFormat.SVG, _PartFormat.CALENDAR):
        return declared
    if _image_kind(data):
        return _PartFormat.IMAGE
    if page := _PAGE_START.match(data):
        return _PartFormat.SVG if page["svg"] else _PartFormat.HTML
    if b"%PDF-" in data[:_PDF_HEADER_BYTES] and (declared is _PartFormat.PDF or data.startswith(b"%PDF-")):
        return _PartFormat.PDF
    return declared


# Pictures

_IMAGE_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r?\n) | (?P<jpeg>\xff\xd8\xff) | (?P<gif>GIF8[79]a) | (?P<webp>RIFF....WEBP)"
    rb"| (?P<bmp>BM....\0\0\0\0) | (?P<tiff>II\*\0|MM\0\*) | (?P<avif>....ftypavi) | (?P<heic>....ftyphei)",
    re.VERBOSE | re.DOTALL,
)
_DIGEST_CHARS = 16
_MAX_SIDE_PIXELS = 2**31 - 1
_IMAGE_HEADER_BYTES = 128 * 1024  # Exif data and a thumbnail may come before the dimensions


def _image_kind(data: bytes) -> str | None:
    found = _IMAGE_SIGNATURE.match(data)
    return found.lastgroup if found else None


def _describe_image(data: bytes) -> Image:
    """Describe a picture from its file header. No pixel is decoded."""
    import imagesize  # type: ignore[import-untyped]

    kind = _image_kind(data)
    sides = imagesize.get(io.BytesIO(data[:_IMAGE_HEADER_BYTES]), exif_rotation=False) if kind else (0, 0)
    width, height = (side if 0 < side <= _MAX_SIDE_PIXELS else 0 for side in sides)
    digest = hashlib.sha256(data).hexdigest()[:_DIGEST_CHARS]
    return Image(kind or "unknown", width, height, len(data), digest)


# Calendar invitations (RFC 5545)

_FOLD = re.compile(rb"\n[ \t]")
_SHOWN_PROPERTY = re.compile(
    r"""^(?P<name>SUMMARY|DESCRIPTION|LOCATION|COMMENT|X-ALT-DESC|URL|ATTACH|CONFERENCE)
    (?: ; (?> "[^"\n]*+" | [^":\n] )*+ )?   # parameters
    : (?P<value>.*)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_LINK_PROPERTIES = ("URL", "ATTACH", "CONFERENCE")
_MAX_PROPERTIES = 100


def _unfold_calendar(data: bytes) -> bytes:
    """Join folded lines. This comes before decoding, since a line may be folded inside a character."""
    return _FOLD.sub(b"", data.replace(b"\r\n", b"\n"))


def _read_calendar(source: str) -> Content:
    """Read the properties of an invitation that a calendar shows. Other lines are skipped."""
    content = Content()
    for found in islice(_SHOWN_PROPERTY.finditer(source), _MAX_PROPERTIES):
        value = _unescaped(found["value"][: limits.TEXT_CHARS])
        if found["name"].upper() in _LINK_PROPERTIES:
            content.links += links_in_text(value)
        else:
            content.add(html.without_tags(value))  # calendars show HTML in a description
        if len(content.text) > limits.ATTACHMENT_CHARS:
            break
    return content


def _unescaped(value: str) -> str:
    return value.replace("\\n", " ").replace("\\N", " ").replace("\\,", ",").replace("\\;", ";")
