"""Walks a MIME tree and says which parts a mail client would show.

The standard library's parser has no bound on parts or depth and reads line by line in Python, so
this one cuts at boundaries with bytes.find. It never fails: what it cannot split is plain text.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from spamd.mail import limits
from spamd.mail.decoding import header_text, media_type, parameters, to_text, transfer_decode
from spamd.mail.message import Entity, split

_EMBEDDED = ("message/rfc822", "message/global")


class Part(NamedTuple):
    media_type: str
    filename: str
    charset: str
    entity: Entity
    shown: bool

    def text(self) -> str:
        return to_text(_content(self.entity), self.charset)


def leaves(message: Entity) -> list[Part]:
    """The parts that hold content, in order. Of alternatives, only the preferred one is shown."""
    return _Walk().visit(message, "text/plain", 0)


class _Walk:
    def __init__(self) -> None:
        self._parts_left = limits.PARTS

    def visit(self, entity: Entity, default_type: str, depth: int) -> list[Part]:
        header = entity.get(b"content-type")
        kind = media_type(header) or default_type
        options = parameters(header)
        if kind.startswith("multipart/") or kind in _EMBEDDED:
            if depth < limits.NESTING and (found := self._descend(entity, kind, options, depth)):
                return found
            kind = "text/plain"
        name = parameters(entity.get(b"content-disposition")).get("filename") or options.get("name")
        filename = header_text(name) if name else ""
        charset = options.get("charset", b"").decode("ascii", "ignore")
        return [Part(kind, filename, charset, entity, shown=kind.startswith("text/"))]

    def _descend(self, entity: Entity, kind: str, options: Mapping[str, bytes], depth: int) -> list[Part]:
        if kind in _EMBEDDED:
            inner = split(_content(entity).replace(b"\r\n", b"\n"))
            return self.visit(inner, "text/plain", depth + 1)
        default_type = "message/rfc822" if kind == "multipart/digest" else "text/plain"
        children = [
            self.visit(split(piece), default_type, depth + 1)
            for piece in self._pieces(entity.body, options.get("boundary", b""))
        ]
        if kind == "multipart/alternative" and children:
            best = max(map(_richness, children))  # among equals, clients differ, so all count
            children = [
                child if _richness(child) == best else [part._replace(shown=False) for part in child]
                for child in children
            ]
        return [part for child in children for part in child]

    def _pieces(self, body: bytes, boundary: bytes) -> Iterator[bytes]:
        delimiter = b"\n--" + boundary
        body = b"\n" + body
        start = None
        at = body.find(delimiter) if boundary else -1
        while at >= 0 and self._parts_left > 0:
            self._parts_left -= 1
            end = body.find(b"\n", at + len(delimiter))
            end = len(body) if end < 0 else end
            suffix = body[at + len(delimiter) : end].strip()
            if suffix in (b"", b"--"):  # anything else is a longer boundary that starts like ours
                if start is not None:
                    yield body[start:at]
                if suffix:
                    return
                start = end + 1
            at = body.find(delimiter, end)
        if start is not None:
            yield body[start : at if at >= 0 else None]


def _content(entity: Entity) -> bytes:
    return transfer_decode(entity.body, entity.get(b"content-transfer-encoding"))


def _richness(parts: list[Part]) -> tuple[bool, bool]:
    shown = {part.media_type for part in parts if part.shown}
    return "text/html" in shown, not shown.isdisjoint(("text/html", "text/plain"))
