"""Sends values between two processes. An open file travels as its descriptor, not as its contents."""

import io
import os
import pickle
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

_SIZE = struct.Struct("Q")
_MOST_FILES = 250  # the kernel's limit for one message is 253
_CHUNK = 256 * 1024

_received_descriptors: list[int] = []


class OpenFile(NamedTuple):
    """Reading moves no file position, which the two processes would share."""

    descriptor: int
    size: int

    def read(self, most: int) -> bytes:
        return os.pread(self.descriptor, min(most, self.size), 0)

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, _CHUNK):
            yield os.pread(self.descriptor, _CHUNK, offset)


def send(connection: socket.socket, value: object) -> None:
    descriptors: list[int] = []

    def by_descriptor(file: OpenFile) -> tuple[Any, ...]:
        descriptors.append(file.descriptor)
        return _arrived, (len(descriptors) - 1, file.size)

    data = io.BytesIO()
    pickler = pickle.Pickler(data, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {OpenFile: by_descriptor}
    pickler.dump(value)
    packet = memoryview(_SIZE.pack(data.tell()) + data.getvalue())
    sent = socket.send_fds(connection, [packet], descriptors, socket.MSG_NOSIGNAL) if descriptors else 0
    connection.sendall(packet[sent:], socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Any:
    """Raises EOFError if the other process has gone. Files stay open until `close_received`."""
    start, descriptors, _, _ = socket.recv_fds(connection, _SIZE.size, _MOST_FILES)
    _received_descriptors.extend(descriptors)
    (size,) = _SIZE.unpack(start + _exactly(connection, _SIZE.size - len(start)))
    return pickle.loads(_exactly(connection, size))


def close_received() -> None:
    while _received_descriptors:
        os.close(_received_descriptors.pop())


def _arrived(number: int, size: int) -> OpenFile:
    return OpenFile(_received_descriptors[number], size)


def _exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
