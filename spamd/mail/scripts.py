"""What the script of an attached page would show or open. It is never run: its strings are decoded."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from spamd.mail.decoding import from_base64

_REDIRECT = re.compile(
    r"\blocation(?:\.href)?\s{0,9}=(?!=)|\blocation\.(?:replace|assign)\b|\bwindow\.open\b"
)
_JOINED_STRINGS = re.compile(r"""["'`]\s{0,40}\+\s{0,40}["'`]""")
_STRING = re.compile(r""""[^"]{16,}+"|'[^']{16,}+'|`[^`]{16,}+`""")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}+")
_HEX = re.compile(r"(?:[0-9a-fA-F]{2}){12,}+")
_CHARACTER_CODES = re.compile(r"\b\d{2,3}(?:, ?\d{2,3}){11,}+")
_ESCAPE = re.compile(r"\\x([0-9a-fA-F]{2})|[\\%]u00([0-9a-fA-F]{2})")
_PAGE_OR_ADDRESS = re.compile(
    r"https?://|<(?:html|body|form|script|div|input|meta|iframe|p|a)\b", re.IGNORECASE
)
_CANDIDATES = 200  # of each encoding


class Script(NamedTuple):
    redirects: bool
    source: str  # with strings that were cut into pieces joined again
    decoded: list[str]  # the pages and addresses that it holds in encoded form


def inspect(source: str) -> Script:
    source = _JOINED_STRINGS.sub("", source)
    decoded = [text for text in _decodings(source) if _PAGE_OR_ADDRESS.search(text)]
    return Script(bool(_REDIRECT.search(source)), source, decoded)


def _decodings(source: str) -> Iterator[str]:
    for run in _first(_BASE64, source):
        yield _from_nested_base64(run)
    for run in _first(_HEX, source):
        yield bytes.fromhex(run).decode(errors="replace")
    for run in _first(_CHARACTER_CODES, source):
        yield "".join(chr(int(code)) for code in run.split(","))
    for quoted in _first(_STRING, source):
        if not _PAGE_OR_ADDRESS.search(quoted):
            yield unquote(_ESCAPE.sub(r"%\1\2", quoted[1:-1]))


def _from_nested_base64(text: str) -> str:
    """Each layer is shorter by a quarter, so all of them cost four times the first at most."""
    while _BASE64.fullmatch(text.rstrip("=")):
        text = from_base64(text.encode()).decode(errors="replace")
    return text


def _first(pattern: re.Pattern[str], source: str) -> Iterator[str]:
    return (found[0] for found in islice(pattern.finditer(source), _CANDIDATES))
