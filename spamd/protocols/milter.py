"""The milter front end, protocol version 6. The MTA keeps the mail; we only ask for header edits."""

import asyncio
import struct
import time
from collections import Counter

from spamd.delivery.replies import Reply
from spamd.errors import ProtocolError
from spamd.mail import limits
from spamd.mail.splicing import is_verdict
from spamd.mail.trace import MILTER_MARK
from spamd.pipeline.spool import CHUNK, Spool
from spamd.policy import verdict as verdicts
from spamd.policy.verdict import most_lenient
from spamd.protocols.framing import PacketReader, packet
from spamd.protocols.service import NO_ROOM, Connection, Passage, Service, header_safe

_VERSION = 6
_ACTIONS = 0x01 | 0x10  # add and change headers
_SKIP_UNKNOWN_AND_DATA = 0x100 | 0x200
# Steps at which the MTA need not wait for us, if it offers that.
_NO_REPLY = {b"L": 0x80, b"C": 0x1000, b"H": 0x2000, b"M": 0x4000, b"R": 0x8000, b"N": 0x40000, b"B": 0x80000}
_CONTINUE = packet(b"c")
_MOST_FORGED = 10_000


class _Message:
    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.recipients: list[str] = []
        self.spool = Spool(limits.RAW_BYTES)
        self.size = 0
        self.forged: Counter[bytes] = Counter()
        self.began = time.monotonic()

    def write(self, data: bytes) -> None:
        self.spool.write(data[: limits.RAW_BYTES - self.spool.size])
        self.size += len(data)


class Milter:
    def __init__(self, service: Service, connection: Connection) -> None:
        self._service, self._connection = service, connection
        self._options = 0
        self._helo = self._name = self._address = "unknown"
        self._message: _Message | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        packets = PacketReader()
        try:
            while True:
                async with asyncio.timeout(self._patience()):
                    await writer.drain()
                    chunk = await reader.read(CHUNK)
                for command, data in packets.feed(chunk):
                    if command == b"Q":
                        return
                    writer.write(await self._handle(command, data))
                if not chunk:
                    return
        finally:
            self._forget_message()

    def _patience(self) -> float:
        # The MTA is silent while it waits for its own client, at most this long for a message.
        allowed = self._service.config.limits
        return (
            self._message.began + allowed.idle + allowed.transfer - time.monotonic()
            if self._message
            else allowed.idle * 2
        )

    async def _handle(self, command: bytes, data: bytes) -> bytes:
        first, _, rest = data.partition(b"\0")
        match command:
            case b"O":
                return self._negotiate(data)
            case b"D":
                return b""
            case b"A" | b"K":
                self._forget_message()
                return b""
            case b"C":
                self._name, self._address = (header_safe(_text(part)) for part in (first, rest[3:]))
            case b"H":
                self._helo = header_safe(_text(first))
            case b"M":
                self._forget_message()
                self._current().passage.sender = _text(first)
            case b"R":
                if len(self._current().recipients) < self._service.config.limits.recipients:
                    self._current().recipients.append(_text(first).strip("<>"))
            case b"L":
                self._header(first, rest.removesuffix(b"\0"))
            case b"N":
                self._current().write(b"\r\n")
            case b"B":
                self._current().write(data)
            case b"E":
                self._current().write(data)
                return await self._finish(self._current())
            case b"T" | b"U":
                pass
            case _:
                raise ProtocolError(f"unknown milter command {command!r}")
        return b"" if self._options & _NO_REPLY.get(command, 0) else _CONTINUE

    def _negotiate(self, data: bytes) -> bytes:
        version, actions, offered = struct.unpack(">III", data[:12].ljust(12, b"\0"))
        if actions & _ACTIONS != _ACTIONS:
            raise ProtocolError("the MTA does not let milters add and change headers")
        self._options = offered & (_SKIP_UNKNOWN_AND_DATA | sum(_NO_REPLY.values()))
        return packet(b"O", struct.pack(">III", min(version, _VERSION), _ACTIONS, self._options))

    def _current(self) -> _Message:
        if self._message is None:
            self._message, self._connection.busy = _Message(Passage("milter", self._address)), True
            self._message.write(": ".join(self._received(self._message)).encode() + b"\r\n")
        return self._message

    def _received(self, message: _Message) -> tuple[str, str]:
        return self._service.received(
            f"{self._helo} ({self._name} [{self._address}])", MILTER_MARK, message.passage
        )

    def _header(self, name: bytes, value: bytes) -> None:
        message = self._current()
        message.write(name + b": " + value + b"\r\n")
        if is_verdict(name, self._service.config.headers.prefix):
            message.forged[name[:1000].lower()] += 1
            if message.forged[name[:1000].lower()] > _MOST_FORGED or len(message.forged) > 100:
                raise ProtocolError("too many verdict headers")

    async def _finish(self, message: _Message) -> bytes:
        service, passage = self._service, message.passage
        passage.recipients, passage.started = message.recipients, time.monotonic()
        verdict = (
            None
            if message.spool.error
            else most_lenient(await service.scan(message.spool, message.recipients or [""]))
        )
        refusal: Reply | None = service.refusal(verdict) if verdict else NO_ROOM
        passage.log(message.size, verdict, refusal or "accept")
        self._forget_message()
        if refusal or not verdict:
            return packet(b"y", bytes(refusal or NO_ROOM) + b"\0")
        # Deleting shifts the later headers of that name, so it starts from the last.
        edits = [
            _edit(b"m", index, name, b"")
            for name, count in message.forged.items()
            for index in range(count, 0, -1)
        ]
        name, value = self._received(message)
        edits.append(_edit(b"i", 1, name.encode(), value.encode()))  # below the MTA's own
        for name, value in reversed(verdicts.headers(verdict, service.config.headers.prefix)):
            edits.append(_edit(b"i", 0, name.encode(), value.encode()))
        return b"".join([*edits, _CONTINUE])

    def _forget_message(self) -> None:
        if self._message:
            self._message.spool.close()
        self._message, self._connection.busy = None, False


def _edit(command: bytes, index: int, name: bytes, value: bytes) -> bytes:
    return packet(command, index.to_bytes(4) + name + b"\0" + value + b"\0")


def _text(data: bytes) -> str:
    return data[:1000].decode(errors="replace")
