"""Parses HTML at a bounded cost, by rewriting what an HTML5 parser would be slow on."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborHTMLParser, LexborNode

RENAMED = "x-"  # put before the names below
# The parser clones unclosed formatting elements into every later block, at quadratic cost.
FORMATTING = frozenset("a b big code em font i nobr s small strike strong tt u".split())
# It merges repeats of these at quadratic cost. They last to the end, wherever their end tags stand.
WHOLE_PAGE = frozenset({"html", "body"})
# It copies an option into this at exponential cost.
_COPIED_INTO = "selectedcontent"
BLOCKS = frozenset(
    "td th tr br p div li h1 h2 h3 h4 h5 h6 hr dd dt table center blockquote pre option section article "
    "header footer button text".split()
)

_TAG_START = re.compile(r"(</?[a-zA-Z][a-zA-Z0-9:-]{0,30})")
# Empty comments and tags are free to a sender, so they must not use up the allowance of tags.
_FILLER = re.compile(r"<!--[^<>]*-->|<(\w{1,8})></\1>")
# The parser's time is quadratic in a tag's attributes. This ends a tag, whatever quote is open.
_END_OF_ANY_TAG = ">\"'>"
_LONGEST_TAG = 8192


def cut(source: str, tags: int, characters: int) -> tuple[str, str]:
    """As much of the source as these allow, and the rest."""
    if len(source) <= characters and source.count("<") <= tags:
        return source, ""
    source = _FILLER.sub("", source)
    head = source[:characters]
    *allowed, beyond = head.split("<", tags + 1)
    end = len(head) - len(beyond) - 1 if len(allowed) > tags else len(head)
    return source[:end], source[end:]


def parse(source: str) -> tuple[LexborHTMLParser, set[str]]:
    """The document, and the names of the tags that its source has."""
    pieces = _TAG_START.split(_with_short_tags(source))
    tag_starts = pieces[1::2]
    pieces[1::2] = map(_prepared, tag_starts)
    return LexborHTMLParser("".join(pieces)), set(map(_name, set(tag_starts)))


def text(node: LexborNode, *, deep: bool = True) -> str:
    return node.text(deep=deep).replace(_END_OF_ANY_TAG, "")


def _with_short_tags(source: str) -> str:
    """Cuts fall just before a tag where there is one, so they harm only tags that are too long."""
    pieces, start = [], 0
    while len(source) - start > _LONGEST_TAG:
        last_tag = source.rfind("<", start + _LONGEST_TAG // 2, start + _LONGEST_TAG)
        end = last_tag if last_tag > 0 else start + _LONGEST_TAG
        pieces.append(source[start:end])
        start = end
    return _END_OF_ANY_TAG.join([*pieces, source[start:]])


@lru_cache(maxsize=1024)
def _name(tag_start: str) -> str:
    return tag_start.lstrip("</").lower()


@lru_cache(maxsize=1024)
def _prepared(tag_start: str) -> str:
    """Renamed if it is costly, and set apart from the text before if it is a block."""
    name = _name(tag_start)
    opening = tag_start[: -len(name)]
    if name in WHOLE_PAGE and opening == "</":
        return f"</{RENAMED}nothing"
    if name in FORMATTING or name in WHOLE_PAGE or name == _COPIED_INTO:
        return opening + RENAMED + name
    return " " + tag_start if name in BLOCKS else tag_start
