"""An SMTP client's side of the wire, without sockets: replies in, and a message out."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamd.errors import ProtocolError

_REPLY_LINE = re.compile(rb"([2-5]\d\d)(?:([ -])(.*))?", re.DOTALL)
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")
_MAX_REPLY = 32 * 1024


def stuffed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    at_line_start = True
    for chunk in filter(None, chunks):
        yield b"." * (at_line_start and chunk.startswith(b".")) + chunk.replace(b"\n.", b"\n..")
        at_line_start = chunk.endswith(b"\n")


class Reply(NamedTuple):
    code: int
    lines: tuple[bytes, ...]

    @classmethod
    def of(cls, code: int, *lines: str) -> "Reply":
        return cls(code, tuple(line.encode() for line in lines))

    @property
    def accepts(self) -> bool:
        return self.code < 300

    def __bytes__(self) -> bytes:
        last = b"%d %s" % (self.code, self.lines[-1])
        if len(self.lines) == 1:
            return last
        return b"".join([b"%d-%s\r\n" % (self.code, line) for line in self.lines[:-1]]) + last

    def __str__(self) -> str:
        return f"{self.code} {b' '.join(self.lines).decode(errors='replace')}"


class ReplyReader:
    def __init__(self) -> None:
        self._partial = b""
        self._lines: list[bytes] = []
        self._code, self._size = b"", 0

    @property
    def is_between_replies(self) -> bool:
        return not self._partial and not self._lines

    def feed(self, chunk: bytes) -> Iterator[Reply]:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        for line in lines:
            self._size += len(line)
            found = _REPLY_LINE.fullmatch(line.rstrip(b"\r"))
            if not found or (self._lines and found[1] != self._code) or self._size > _MAX_REPLY:
                raise ProtocolError(f"not an SMTP reply: {line[:80]!r}")
            self._code = found[1]
            self._lines.append(_CONTROL.sub(b" ", found[3] or b""))
            if found[2] != b"-":
                reply, self._lines, self._size = Reply(int(self._code), tuple(self._lines)), [], 0
                yield reply
        if self._size + len(self._partial) > _MAX_REPLY:
            raise ProtocolError("an endless SMTP reply")
