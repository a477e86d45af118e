"""Opens mail files, compressed or not. Compression is told by content, as Dovecot does."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import zstandard

from spamd.errors import FolderError
from spamd.mail import limits

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


@contextmanager
def unpacked(file: io.BufferedReader, name: object) -> Iterator[IO[bytes]]:
    try:
        magic = file.peek(16)
        if magic.startswith((b"CRYPTED\x03\x07", b"Dovecot-LZ4")):
            kind = "encrypted" if magic.startswith(b"C") else "in Dovecot's own LZ4 format"
            raise FolderError(f"{name} is {kind}; learn from this account with an imap: source")
        stream: object = file
        if magic.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=file)
        elif magic.startswith(b"BZh"):
            stream = bz2.BZ2File(file)
        elif magic.startswith(b"\xfd7zXZ"):
            stream = lzma.LZMAFile(file)  # noqa: SIM115 - the caller owns the file
        elif magic.startswith(b"\x28\xb5\x2f\xfd"):
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        yield cast(IO[bytes], stream)
    except _DAMAGE as error:
        raise FolderError(f"{name} is damaged: {error}") from error


def read_message(path: Path) -> bytes:
    """As much of a message file as is ever looked at, however far it would decompress."""
    with path.open("rb") as file, unpacked(file, path) as stream:
        return stream.read(limits.RAW_BYTES)
