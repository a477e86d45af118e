"""The wire formats, without sockets: bytes in, events out, in bounded memory at any split."""

import re
from collections.abc import Iterator

from spamd.errors import ProtocolError

_END_OF_DATA = b"\r\n.\r\n"
_UNDECIDED = re.compile(rb"(?:\r?\n(?:\.\r?)?|\r)\Z")
# After a bare LF only a doubled dot is stuffing: some senders stuff there, and some don't.
_STUFFING = re.compile(rb"\n\.(?:(?=\.)|(?<=\r\n\.)(?=[^\r\n]))")
_MAX_PACKET = 2 * 1024 * 1024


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
