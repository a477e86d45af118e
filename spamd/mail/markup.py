"""Parses HTML at a bounded cost, by first rewriting the constructs that an HTML5 parser is slow on."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

RENAMED = "x-"  # this prefix makes the elements below unknown to the parser, and so cheap
# The parser clones unclosed formatting elements into every later block, at quadratic cost.
FORMATTING = frozenset("a b big code em font i nobr s small strike strong tt u".split())
# The parser merges repeats of these at quadratic cost. Their end tags do not close them.
WHOLE_PAGE = frozenset({"html", "body"})
BLOCKS = frozenset(
    "td th tr br p div li h1 h2 h3 h4 h5 h6 hr dd dt table center blockquote pre option section article "
    "header footer button text".split()
)

_TAG_START = re.compile(rb"(</?[a-zA-Z][a-zA-Z0-9:-]{0,30})")
# Empty comments and tags show nothing, so they must not use up the limit on tags.
_FILLER = re.compile(r"<!--[^<>]*-->|<(\w{1,8})></\1>")
# The parser's time is quadratic in a tag's attributes. This ends a tag, whatever quote is open.
_END_OF_ANY_TAG = ">\"'>"
_MAX_TAG_CHARS = 8192


def split_at_limit(source: str, tags: int, characters: int) -> tuple[str, str]:
    """Split the source into a head of at most this many tags and characters, and the rest."""
    if len(source) <= characters and source.count("<") <= tags:
        return source, ""
    source = _FILLER.sub("", source)
    head = source[:characters]
    *allowed, beyond = head.split("<", tags + 1)
    end = len(head) - len(beyond) - 1 if len(allowed) > tags else len(head)
    return source[:end], source[end:]


def parse(source: str) -> tuple[LexborHTMLParser, set[str]]:
    """Return the parsed document, and the tag names that occur in its source."""
    # The parser wants UTF-8, and bytes are faster to split than text that has one wide character.
    pieces = _TAG_START.split(_with_short_tags(source).encode(errors="ignore"))
    tag_starts = pieces[1::2]
    pieces[1::2] = map(_rewritten, tag_starts)
    # With events, the parser copies a selected option at exponential cost, and corrupts memory if the
    # option lies in SVG or MathML.
    document = LexborHTMLParser(b"".join(pieces), options=LexborDocumentOptions.WO_EVENTS)
    return document, set(map(_name, set(tag_starts)))


def text(node: LexborNode, *, deep: bool = True) -> str:
    """Return a node's text, without the tag terminators that `parse` inserted."""
    return node.text(deep=deep).replace(_END_OF_ANY_TAG, "")


def _with_short_tags(source: str) -> str:
    """Insert a tag terminator at intervals: before a tag if possible, so only overlong tags are cut."""
    pieces, start = [], 0
    while len(source) - start > _MAX_TAG_CHARS:
        last_tag = source.rfind("<", start + _MAX_TAG_CHARS // 2, start + _MAX_TAG_CHARS)
        end = last_tag if last_tag > 0 else start + _MAX_TAG_CHARS
        pieces.append(source[start:end])
        start = end
    return _END_OF_ANY_TAG.join([*pieces, source[start:]])


@lru_cache(maxsize=1024)
def _name(tag_start: bytes) -> str:
    return tag_start.lstrip(b"</").lower().decode()


@lru_cache(maxsize=1024)
def _rewritten(tag_start: bytes) -> bytes:
    """Rename a tag that is costly to parse. Put a space before a block tag, to separate words."""
    name = _name(tag_start)
    opening = tag_start[: -len(name)]
    if name in WHOLE_PAGE and opening == b"</":
        return f"</{RENAMED}nothing".encode()
    if name in FORMATTING or name in WHOLE_PAGE:
        return opening + (RENAMED + name).encode()
    return b" " + tag_start if name in BLOCKS else tag_start
