"""The bounded, decoded view of a message. The ledger stores it, and all features come from it."""

import re
from enum import StrEnum

import msgspec

from spamd.mail import html, limits
from spamd.mail.boundary import without_foreign_results
from spamd.mail.decoding import header_text
from spamd.mail.message import Entity
from spamd.mail.mime import leaves
from spamd.mail.trace import sent_headers

_URL = re.compile(r"""://[^\s<>"']{1,197}""")


class Depth(StrEnum):
    """How much of a message is read. Each is the way out when the one before costs too much."""

    WHOLE = "whole text"
    PLAIN = "headers and plain text"
    HEADERS = "headers"


class Image(msgspec.Struct, frozen=True, array_like=True):
    """A picture that the message carries. Part of the store's format, like Extract."""

    kind: str  # by its content: png, jpeg, gif, webp and so on, or "unknown"
    width: int  # in pixels; 0 if the file does not say
    height: int
    size: int  # in bytes
    digest: str  # equal for equal files


class Extract(msgspec.Struct, frozen=True, array_like=True):
    """Part of the store's format: add fields only at the end, with a default."""

    subject: str
    sender: str
    headers: list[tuple[str, str]]
    text: str
    links: list[tuple[str, str]]  # target, and the text shown for it
    parts: list[tuple[str, str, str]]  # media type, file name, charset
    tags: list[str]
    hidden: int  # characters of HTML text that a reader cannot see
    notes: list[str] = []  # values of Note, sorted
    images: list[Image] = []
    redirectors: list[str] = []  # hosts that links pass through; `links` has where they end
    remote_images: list[str] = []  # those targets in `links` that are pictures, not places to go


def extract(message: Entity, depth: Depth = Depth.WHOLE) -> Extract:
    parts = [] if depth == Depth.HEADERS else leaves(message)
    texts: list[str] = []
    links: list[tuple[str, str]] = []
    tags: set[str] = set()
    hidden = 0
    room, tags_left = limits.TEXT_CHARS, 2 * limits.HTML_TAGS
    for part in parts:
        wanted = part.shown if depth == Depth.WHOLE else part.media_type == "text/plain"
        if not wanted or room <= 0:
            continue
        text = part.text()
        if part.media_type == "text/html" and tags_left > 0:
            tags_left -= text.count("<")
            page = html.render(text)
            text = page.text
            links += page.links
            tags |= page.tags
            hidden += page.hidden
        texts.append(_squeeze(text, room))
        room -= len(texts[-1])
    text = " ".join(filter(None, texts))
    links += [(target, "") for target in _URL.findall(text)]
    return Extract(
        subject=header_text(message.get(b"subject")),
        sender=header_text(message.get(b"from")),
        headers=sent_headers(without_foreign_results(message.fields)),
        text=text,
        links=links[: limits.LINKS],
        parts=[(part.media_type[:80], part.filename[:200], part.charset[:40]) for part in parts],
        tags=sorted(tags)[:100],
        hidden=hidden,
    )


def _squeeze(text: str, room: int) -> str:
    """Collapse white space first, so that blank lines cannot push words out. Keeps both ends."""
    most = room // 4  # words at each end: enough to fill it, and a bound on the work
    words = text.split(None, 2 * most)
    if len(words) > 2 * most:
        words[most:] = text.rsplit(None, most)[1:]
    text = " ".join(words)
    return text if len(text) <= room else text[: room // 2] + text[len(text) - room // 2 :]
