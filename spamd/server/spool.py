"""A message being received: in memory while small, then in a private, nameless file."""

from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import Self

from spamd.mail import limits

CHUNK = 64 * 1024

_IN_MEMORY = 256 * 1024


class Spool:
    def __init__(self, max_size: int) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY, buffering=0)  # noqa: SIM115 - closed by close()
        self._max_size = max_size
        self.size = 0
        self.error: OSError | None = None

    @property
    def too_large(self) -> bool:
        return self.size > self._max_size

    def write(self, data: bytes) -> None:
        """Never raises: the sender has to be heard out before it can be answered."""
        self.size += len(data)
        if self.too_large or self.error:
            return
        try:
            self._file.write(data)
            if self._file.tell() != self.size:
                raise OSError("short write; the disk may be full")
        except OSError as error:
            self.error = error

    def head(self, size: int = limits.RAW_BYTES) -> bytes:
        self._file.seek(0)
        return self._file.read(min(size, self.size))

    def chunks(self) -> Iterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(CHUNK):
            yield chunk

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
