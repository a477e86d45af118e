"""A message as DKIM and ARC sign it (RFC 6376, section 3.4). Lines may end in LF or CRLF.

dkimpy's own verifier holds the body in memory several times over and takes quadratic time on runs of
spaces, so the hashing is done here, the body's as a stream.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, Protocol

from spamd.mail import limits
from spamd.mail.message import HEADER_END

_FIELD_END = re.compile(rb"\n(?![ \t])")
_SIGNATURE_VALUE = re.compile(rb"((?:\A|;)\s*b\s*=)[^;]*")
_CHUNK = 64 * 1024
_HEADER_BYTES = 2 * limits.HEADER_BYTES  # even if every other byte is a carriage return


class LargeMessage(Protocol):
    def read(self, most: int) -> bytes:
        """From the start."""

    def chunks(self) -> Iterator[bytes]: ...


class RawField(NamedTuple):
    name: bytes  # as it is spelled
    value: bytes  # still folded, with LF


class BodyHash(NamedTuple):
    digest: bytes
    length: int


class SignedMessage:
    def __init__(self, raw: bytes | LargeMessage) -> None:
        self._raw = raw
        start = raw if isinstance(raw, bytes) else raw.read(_HEADER_BYTES)
        end = HEADER_END.search(start, 0, _HEADER_BYTES)
        header = start[: end.start() + 1 if end else _HEADER_BYTES].removeprefix(b"\xef\xbb\xbf")
        self._body_start = end.end() if end else len(header)
        self._fields: dict[bytes, list[RawField]] = defaultdict(list)
        for line in _FIELD_END.split(header.replace(b"\r\n", b"\n")):
            name, _, value = line.partition(b":")
            self._fields[name.rstrip().lower()].append(RawField(name, value))
        self._body_hashes: dict[bool, BodyHash] = {}

    def fields(self, name: bytes) -> list[RawField]:
        """From the top down."""
        return self._fields.get(name, [])

    def signed_fields(self, names: Iterable[bytes]) -> list[RawField]:
        """Each mention of a name takes the next such field from the bottom."""
        left: dict[bytes, Iterator[RawField]] = {}
        found = (next(left.setdefault(name, reversed(self.fields(name))), None) for name in names)
        return [field for field in found if field]

    def body_hash(self, *, relaxed: bool) -> BodyHash:
        if relaxed not in self._body_hashes:
            hasher, length = hashlib.sha256(), 0
            for piece in canonical_body(self._body(), relaxed=relaxed):
                hasher.update(piece)
                length += len(piece)
            self._body_hashes[relaxed] = BodyHash(hasher.digest(), length)
        return self._body_hashes[relaxed]

    def _body(self) -> Iterator[bytes]:
        raw, to_skip = self._raw, self._body_start
        if isinstance(raw, bytes):
            yield from (raw[at : at + _CHUNK] for at in range(to_skip, len(raw), _CHUNK))
            return
        for chunk in raw.chunks():
            yield chunk[to_skip:]
            to_skip = max(0, to_skip - len(chunk))


def header_hash(fields: Iterable[RawField], signature: RawField, *, relaxed: bool) -> bytes:
    """Of `fields`, and then of the signature's own field without its b= value."""
    unsigned = RawField(signature.name, _SIGNATURE_VALUE.sub(rb"\1", signature.value))
    if relaxed:
        lines = [(name.rstrip().lower(), b" ".join(value.split())) for name, value in (*fields, unsigned)]
    else:
        lines = [*fields, unsigned]
    return hashlib.sha256(b"\n".join(map(b":".join, lines)).replace(b"\n", b"\r\n")).digest()


def canonical_body(chunks: Iterable[bytes], *, relaxed: bool) -> Iterator[bytes]:
    undecided = b""  # a space or CR, which the next chunk may show to end a line
    line_ends = 0  # held back, since those at the very end do not count
    is_empty = True
    for chunk in chain(chunks, [b"\n"]):
        text = (undecided + chunk).replace(b"\r\n", b"\n")
        if relaxed:
            text = _with_single_spaces(text).replace(b" \n", b"\n")
        decided = text.removesuffix(b"\r").removesuffix(b" ")
        undecided = text[len(decided) :]
        if content := decided.rstrip(b"\n"):
            for given in range(0, line_ends, _CHUNK):
                yield b"\r\n" * min(_CHUNK, line_ends - given)
            yield content.replace(b"\n", b"\r\n")
            line_ends, is_empty = 0, False
        line_ends += len(decided) - len(content)
    if not (relaxed and is_empty):
        yield b"\r\n"


def _with_single_spaces(text: bytes) -> bytes:
    """Halving every run until none is left is several times faster than a pattern."""
    text = text.replace(b"\t", b" ")
    while len(shorter := text.replace(b"  ", b" ")) < len(text):
        text = shorter
    return text
