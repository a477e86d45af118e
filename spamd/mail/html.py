"""HTML to the text a reader sees, and the links in it."""

import re
from functools import lru_cache
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser

from spamd.mail import limits
from spamd.mail.visibility import remove_hidden

# HTML5 parsers clone unclosed formatting elements into every later block, and merge repeated html and
# body tags, at quadratic cost. They copy an option into selectedcontent, at exponential cost.
# Under other names all these are ordinary inline elements.
_FORMATTING = frozenset(
    "a b big code em font i nobr s small strike strong tt u html body selectedcontent".split()
)
_BLOCKS = frozenset(
    "td th tr br p div li h1 h2 h3 h4 h5 h6 hr dd dt table center blockquote pre option section article "
    "header footer button".split()
)
_TAG = re.compile(r"(</?[a-zA-Z][a-zA-Z0-9:-]{0,30})")
# Empty comments and tags are free to a sender, so they must not use up the allowance of tags.
_FILLER = re.compile(r"<!--[^<>]*-->|<(\w{1,8})></\1>")
_INLINE_DATA = re.compile(r"data:[\w/+.-]{0,40};base64,[\w+/=\r\n]*")
# The parser's time is quadratic in a tag's attributes. This ends a tag, whatever quote is open.
_END_OF_ANY_TAG = ">\"'>"
_LONGEST_TAG = 8192


class Page(NamedTuple):
    text: str
    links: list[tuple[str, str]]
    tags: set[str]
    hidden: int


def render(source: str) -> Page:
    if len(source) > _LONGEST_TAG:
        source = _with_short_tags(_INLINE_DATA.sub("data:", source))
    if source.count("<") > limits.HTML_TAGS:
        source = "<".join(_FILLER.sub("", source).split("<", limits.HTML_TAGS)[: limits.HTML_TAGS])
    pieces = _TAG.split(source)
    tags = {tag.lower().lstrip("</") for tag in set(pieces[1::2])}
    pieces[1::2] = map(_prepared, pieces[1::2])
    document = LexborHTMLParser("".join(pieces))
    hidden = remove_hidden(document)
    document.strip_tags(["script", "style", "title", "template"])
    links = []
    for node in document.css("x-a[href],area[href],form[action],img[src]")[: limits.LINKS]:
        get = node.attributes.get
        target = get("href") or get("action") or get("src") or ""
        if target and not target.startswith("data:"):
            links.append(
                (
                    target[: limits.LINK_CHARS],
                    node.text().replace(_END_OF_ANY_TAG, "").strip()[: limits.LINK_CHARS],
                )
            )
    return Page(
        document.body.text().replace(_END_OF_ANY_TAG, "") if document.body else "", links, tags, hidden
    )


def _with_short_tags(source: str) -> str:
    pieces, start = [], 0
    while len(source) - start > _LONGEST_TAG:
        next_tag = source.rfind("<", start + _LONGEST_TAG // 2, start + _LONGEST_TAG)
        cut = next_tag if next_tag > 0 else start + _LONGEST_TAG
        pieces.append(source[start:cut])
        start = cut
    return _END_OF_ANY_TAG.join([*pieces, source[start:]])


@lru_cache(maxsize=1024)
def _prepared(tag: str) -> str:
    """The start of a tag, renamed if it formats, and set apart from the text before if it is a block."""
    name = tag.lstrip("</").lower()
    if name in _FORMATTING:
        return f"{tag[: -len(name)]}x-{name}"
    return " " + tag if name in _BLOCKS else tag
