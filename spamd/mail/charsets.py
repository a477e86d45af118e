"""Bytes to text, by Beautiful Soup's UnicodeDammit. This module only says what mail's labels mean."""

import codecs
import logging
from functools import lru_cache

import webencodings
from bs4.dammit import UnicodeDammit

# Where mail clients take a label more widely than both the web and Python do.
_WIDER = {"iso2022_jp": "iso2022_jp_ext", "gbk": "gb18030"}
# Python knows these and no mail client does, so they would garble text that the recipient can read.
_NOT_FOR_MAIL = frozenset(
    "punycode idna unicode-escape raw-unicode-escape cp037 cp273 cp424 cp500 cp875 cp1026 cp1140".split()
)
# Programs write these whatever they send, so they say nothing.
_DEFAULT_LABELS = frozenset({"", "us-ascii", "ascii", "ansi_x3.4-1968"})
_WEB_PLACEHOLDERS = ("replacement", "x-user-defined")

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of each stray byte, naming no message


class _Decoder(UnicodeDammit):
    def find_codec(self, charset: str) -> str | None:
        return _codec(charset)


def decode(data: bytes, labels: tuple[str, ...]) -> str:
    """By its byte-order mark, the first label that fits, or its own HTML or XML declaration."""
    declared = _declared(labels)
    decoded = _Decoder(
        data,
        is_html=True,
        user_encodings=declared or ["utf-8"],
        exclude_encodings=["windows-1252"] if declared else [],  # a stray byte must not overrule a label
    )
    text = decoded.unicode_markup or ""
    # UTF-7 can spell half a surrogate pair, which nothing can store or print.
    return text.encode(errors="replace").decode() if decoded.original_encoding == "utf-7" else text


@lru_cache(maxsize=256)
def _declared(labels: tuple[str, ...]) -> list[str]:
    return [codec for label in labels if label.lower() not in _DEFAULT_LABELS and (codec := _codec(label))]


@lru_cache(maxsize=256)
def _codec(label: str) -> str | None:
    """The web's meaning of a label comes first: there, iso-8859-1 and gb2312 name their supersets."""
    if not (label.isascii() and label.isprintable()):
        return None
    web = webencodings.lookup(label)
    try:
        codec = web.codec_info if web and web.name not in _WEB_PLACEHOLDERS else codecs.lookup(label)
    except LookupError:
        return None
    return None if codec.name in _NOT_FOR_MAIL else _WIDER.get(codec.name, codec.name)
