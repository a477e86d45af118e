"""The wire formats, without sockets: bytes in, events out, in bounded memory at any split."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_END_OF_DATA = b"\r\n.\r\n"
_UNDECIDED = re.compile(rb"(?:\r?\n(?:\.\r?)?|\r)\Z")
# After a bare LF only a doubled dot is stuffing: some senders stuff there, and some don't.
_STUFFING = re.compile(rb"\n\.(?:(?=\.)|(?<=\r\n\.)(?=[^\r\n]))")
_REPLY_LINE = re.compile(rb"([2-5]\d\d)(?:([ -])(.*))?", re.DOTALL)
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")
_MAX_REPLY = 32 * 1024
_MAX_PACKET = 2 * 1024 * 1024


class ProtocolError(Exception):
    """The peer broke the protocol or passed a limit."""


class DataReader:
    """SMTP's DATA. Only CRLF.CRLF ends it; a bare LF becomes CRLF and a bare CR a space."""

    def __init__(self) -> None:
        self._held = b"\r\n"  # the end of the DATA command
        self._skip = 2
        self.rest: bytes | None = None  # once the data has ended, what came after it

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        if (end := data.find(_END_OF_DATA)) >= 0:
            data, self.rest = data[: end + 2], data[end + len(_END_OF_DATA) :]
        else:
            undecided = _UNDECIDED.search(data, max(0, len(data) - 4))
            cut = undecided.start() if undecided else len(data)
            data, self._held = data[:cut], data[cut:]
        if not data:
            return b""
        data, self._skip = _STUFFING.sub(b"\n", data)[self._skip :], 0
        if data.replace(b"\r", b"").replace(b"\n", b"\r\n") != data:  # single bytes are the fastest to find
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b" ").replace(b"\n", b"\r\n")
        return data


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
        *leading, last = self.lines
        return b"".join(b"%d-%s\r\n" % (self.code, line) for line in leading) + b"%d %s" % (self.code, last)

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


class PacketReader:
    """Milter packets: a 32-bit length, a command byte, and data."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        self._buffer += chunk
        while len(self._buffer) >= 4:
            size = int.from_bytes(self._buffer[:4])
            if not 0 < size <= _MAX_PACKET:
                raise ProtocolError(f"a milter packet of {size} bytes")
            if len(self._buffer) < 4 + size:
                return
            whole = bytes(self._buffer[4 : 4 + size])
            del self._buffer[: 4 + size]
            yield whole[:1], whole[1:]


def packet(command: bytes, data: bytes = b"") -> bytes:
    return (len(data) + 1).to_bytes(4) + command + data
