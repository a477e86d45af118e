"""Charsets, transfer encodings, encoded words and header parameters. Never raises on bad input."""

import binascii
import re
from collections.abc import Mapping
from email.errors import HeaderParseError
from email.header import decode_header
from email.utils import decode_params, unquote
from functools import lru_cache

import webencodings

_PARAMETER = re.compile(
    r"""(?<![\w*-])([\w*-]+)\s*=\s*("[^"]*"|[^;\s"]+(?: +[^;\s"=(]+(?=\s|;|$))*|"[^;]*)"""
)
_MEDIA_TYPE = re.compile(r"(?<![\w.+-])[\w.+-]++/[\w.+-]+")
_NOT_BASE64 = bytes(b for b in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([b])))
_BASE64_RUN = re.compile(rb"[^=]{2,}")


def to_text(data: bytes, charset: str | None = None) -> str:
    """Decode as a browser would: by the label's web meaning, and UTF-8 without one."""
    text: str = webencodings.decode(data, _encoding(charset or ""), errors="replace")[0]
    return text


@lru_cache(maxsize=256)
def _encoding(label: str) -> webencodings.Encoding:
    return webencodings.lookup(label) or webencodings.UTF8


def _one_line(text: str) -> str:
    return " ".join(text.split())


def header_text(value: bytes) -> str:
    """A header's value as one line of text, with its encoded words decoded."""
    if b"=?" not in value:
        return _one_line(value.decode(errors="replace"))
    try:
        # Latin-1 carries raw 8-bit bytes through decode_header unchanged.
        pieces = decode_header(b" ".join(value.split()).decode("latin-1"))
    except HeaderParseError:
        return _one_line(value.decode(errors="replace"))
    text = "".join(
        to_text(piece.encode("latin-1") if isinstance(piece, str) else piece, _label(charset))
        for piece, charset in pieces
    )
    return _one_line(text)


def _label(charset: str | None) -> str | None:
    return charset and charset.partition("*")[0]  # RFC 2231 allows a language after the star


@lru_cache(maxsize=256)
def media_type(value: bytes) -> str | None:
    found = _MEDIA_TYPE.search(value.partition(b";")[0].decode("ascii", "ignore"))
    return found[0].lower() if found else None


@lru_cache(maxsize=256)
def parameters(value: bytes) -> Mapping[str, bytes]:
    """A structured header's parameters, with RFC 2231 pieces joined and turned into UTF-8."""
    pairs = _PARAMETER.findall(value.decode("latin-1"))
    try:
        decoded = decode_params([("", ""), *((name.lower(), text) for name, text in pairs)])[1:]
    except (TypeError, ValueError):  # numbered and unnumbered pieces of one parameter
        decoded = [(name.lower(), text) for name, text in pairs]
    found: dict[str, bytes] = {}
    for name, text in decoded:
        if isinstance(text, tuple):
            data = to_text(unquote(text[2]).encode("latin-1"), text[0]).encode()
        else:
            data = unquote(text).strip('\\"').encode("latin-1")
        found.setdefault(name, data)
    return found


def transfer_decode(body: bytes, encoding: bytes) -> bytes:
    encoding = encoding.lower()
    if b"quoted-printable" in encoding:
        return binascii.a2b_qp(body)
    if b"base64" in encoding:
        # Clients skip foreign characters and go on decoding after padding.
        runs = _BASE64_RUN.findall(body.translate(None, _NOT_BASE64))
        return b"".join(binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs)
    return body
