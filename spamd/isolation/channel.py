"""Sends values between two processes. An open file travels as its descriptor, not as its contents."""

import io
import os
import pickle
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

SIZE = struct.Struct("Q")  # of the pickled value, which follows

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
    if rest := start_sending(connection, value):
        connection.sendall(rest, socket.MSG_NOSIGNAL)


def start_sending(connection: socket.socket, value: object) -> memoryview:
    """Returns the bytes that an idle connection had no room for."""
    descriptors: list[int] = []

    def by_descriptor(file: OpenFile) -> tuple[Any, ...]:
        descriptors.append(file.descriptor)
        return _arrived, (len(descriptors) - 1, file.size)

    data = io.BytesIO()
    data.write(bytes(SIZE.size))
    pickler = pickle.Pickler(data, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {OpenFile: by_descriptor}
    pickler.dump(value)
    packet = data.getbuffer()
    SIZE.pack_into(packet, 0, len(packet) - SIZE.size)
    if descriptors:
        return packet[socket.send_fds(connection, [packet], descriptors, socket.MSG_NOSIGNAL) :]
    return packet[connection.send(packet, socket.MSG_NOSIGNAL) :]


def receive(connection: socket.socket) -> Any:
    """Raises EOFError if the other process has gone. Files stay open until `close_received`."""
    start, descriptors, _, _ = socket.recv_fds(connection, SIZE.size, _MOST_FILES)
    _received_descriptors.extend(descriptors)
    (size,) = SIZE.unpack(start + _exactly(connection, SIZE.size - len(start)))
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
