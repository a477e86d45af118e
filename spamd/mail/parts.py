"""Reads each part of a message in the way that its format asks for."""

import re
from enum import Enum, auto

from spamd.mail import calendar, html, images, limits
from spamd.mail.content import Content, has_invisible, has_split_words, squeezed, without_invisible
from spamd.mail.decoding import to_text
from spamd.mail.images import Image
from spamd.mail.links import written_in
from spamd.mail.mime import Part
from spamd.mail.notes import Note


class Format(Enum):
    TEXT = auto()
    HTML = auto()
    SVG = auto()
    CALENDAR = auto()
    PDF = auto()
    IMAGE = auto()


_BY_TYPE = {
    "text/html": Format.HTML,
    "application/xhtml+xml": Format.HTML,
    "image/svg+xml": Format.SVG,
    "text/calendar": Format.CALENDAR,
    "application/ics": Format.CALENDAR,
    "application/pdf": Format.PDF,
}
_BY_MAIN_TYPE = {"text": Format.TEXT, "image": Format.IMAGE}
_BY_ENDING = {
    **dict.fromkeys(("html", "htm", "shtml", "shtm", "xhtml", "xht", "hta"), Format.HTML),
    "svg": Format.SVG,
    "ics": Format.CALENDAR,
    "pdf": Format.PDF,
}
_PAGE_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*+(?:<\?xml[^<>]*+>\s*+)?<(?:!doctype\s++)?(?:(?P<svg>svg)|html|head|body|script)\b",
    re.IGNORECASE,
)
_PDF_HEADER_BYTES = 1024  # viewers look this far for the header


class PartReader:
    """For one message, whose parts share its limits. With `cheaply`, no page or file is parsed."""

    def __init__(self, *, cheaply: bool) -> None:
        self.content = Content()
        self.images: list[Image] = []
        self._cheaply = cheaply
        self._renderer = html.Renderer()
        self._pdfs_left = limits.PDFS

    def read(self, part: Part) -> None:
        if part.subject:
            self._keep(Content(part.subject), limits.TEXT_CHARS)
        if not part.shown:
            return
        if part.media_type == "text/plain" and not part.filename:  # most parts, by the shortest way
            self._keep(_plain_text(part, part.content()), limits.TEXT_CHARS)
        else:
            self._read_by_format(part)

    def _read_by_format(self, part: Part) -> None:
        data, declared = part.content(), _declared_format(part)
        kind = _format(data, declared)
        if kind is None:
            return
        if kind is Format.IMAGE:
            self._add_images([data])
            return
        if kind in (Format.HTML, Format.SVG) and declared not in (Format.HTML, Format.SVG):
            self.content.notes.add(Note.DISGUISED_ATTACHMENT)
        is_body = kind in (Format.TEXT, Format.HTML) and part.media_type.startswith("text/")
        room = limits.TEXT_CHARS if is_body else limits.ATTACHMENT_CHARS
        self._keep(self._content(part, kind, data), room)

    def _content(self, part: Part, kind: Format, data: bytes) -> Content:
        notes = self.content.notes
        if kind is Format.PDF:
            notes.add(Note.PDF_ATTACHMENT)
            return self._pdf(data)
        if kind is Format.CALENDAR:
            notes.add(Note.CALENDAR)
            return calendar.read(to_text(calendar.unfolded(data), part.charset))
        if kind is Format.TEXT:
            return _plain_text(part, data)
        text = to_text(data, part.charset)
        is_file = part.is_attachment or part.media_type != "text/html"
        if is_file:
            notes.add(Note.SVG_ATTACHMENT if kind is Format.SVG else Note.HTML_ATTACHMENT)
        return html.without_tags(text) if self._cheaply else self._renderer.render(text, in_browser=is_file)

    def _pdf(self, data: bytes) -> Content:
        if self._cheaply or not self._pdfs_left:
            return Content()
        from spamd.mail import pdf  # slow to import, and little mail needs it

        self._pdfs_left -= 1
        return pdf.read(data)

    def _keep(self, content: Content, room: int) -> None:
        text = squeezed(content.text, room)
        if has_invisible(text):  # they must not use up the room
            text = squeezed(without_invisible(content.text), room)
            if has_split_words(content.text[: limits.PLAIN_BYTES]):
                content.notes.add(Note.INVISIBLE_CHARACTERS)
        content.text = text
        content.links += written_in(text)
        if content.inline_images:
            self._add_images(content.inline_images)
        self.content.add(content)

    def _add_images(self, files: list[bytes]) -> None:
        if not self._cheaply:
            self.images += map(images.describe, files[: limits.IMAGES - len(self.images)])


def _declared_format(part: Part) -> Format | None:
    """A file's name comes first, since that chooses the program that opens it."""
    ending = part.filename.rstrip(". ").rpartition(".")[2].lower()
    main_type = part.media_type.partition("/")[0]
    by_name = _BY_ENDING.get(ending) if part.is_attachment or main_type != "text" else None
    return by_name or _BY_TYPE.get(part.media_type) or _BY_MAIN_TYPE.get(main_type)


def _format(data: bytes, declared: Format | None) -> Format | None:
    """A file is what its first bytes say, unless it is declared as something that any text can be."""
    if declared in (Format.TEXT, Format.HTML, Format.SVG, Format.CALENDAR):
        return declared
    if images.kind_of(data):
        return Format.IMAGE
    if page := _PAGE_START.match(data):
        return Format.SVG if page["svg"] else Format.HTML
    if b"%PDF-" in data[:_PDF_HEADER_BYTES] and (declared is Format.PDF or data.startswith(b"%PDF-")):
        return Format.PDF
    return declared


def _plain_text(part: Part, data: bytes) -> Content:
    """With delsp=yes, the space at a line's end was added to wrap it, perhaps inside a word (RFC 3676)."""
    text = to_text(data, part.charset)
    is_flowed = part.options.get("format", b"").lower() == b"flowed"
    if is_flowed and part.options.get("delsp", b"").lower() == b"yes":
        text = text.replace("\r\n", "\n").replace(" \n", "")
    return Content(text)
