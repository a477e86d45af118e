"""Opens mail files, compressed or not. Compression is told by content, as Dovecot does."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import zstandard

from spamd.errors import FolderError
from spamd.mail.message import shortened
from spamd.mailboxes.confinement import ANYWHERE, Confinement

CHUNK_BYTES = 256 * 1024

_LONGEST_MESSAGE = 256 * 1024 * 1024  # a small file can decompress to any size
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_LONGEST_MAGIC = 16
_ONLY_DOVECOT_READS = {b"CRYPTED\x03\x07": "encrypted", b"Dovecot-LZ4": "in Dovecot's own LZ4 format"}


@contextmanager
def unpacked(file: io.BufferedReader, name: object) -> Iterator[IO[bytes]]:
    try:
        magic = file.peek(_LONGEST_MAGIC)
        for start, kind in _ONLY_DOVECOT_READS.items():
            if magic.startswith(start):
                raise FolderError(f"{name} is {kind}; learn from this account with an imap: source")
        yield cast(IO[bytes], _decompressing(file, magic))
    except _DAMAGE as error:
        raise FolderError(f"{name} is damaged: {error}") from error


def _decompressing(file: io.BufferedReader, magic: bytes) -> object:
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if magic.startswith(b"BZh"):
        return bz2.BZ2File(file)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return file


def read_message(path: Path, confinement: Confinement = ANYWHERE) -> bytes:
    with confinement.open(path) as file, unpacked(file, path) as stream:
        return one_message(chunks_of(stream))


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")


def one_message(chunks: Iterable[bytes], size: int = _LONGEST_MESSAGE) -> bytes:
    """As much of its first `size` bytes as is ever looked at."""
    return shortened(_first(min(size, _LONGEST_MESSAGE), chunks))


def _first(size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:size]
        size -= len(chunk)
        if size <= 0:
            return
