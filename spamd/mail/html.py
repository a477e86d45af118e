"""HTML to the text a reader sees, and the links in it."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser

from spamd.mail import limits
from spamd.mail.visibility import remove_hidden

# HTML5 parsers clone unclosed formatting elements into every later block, which takes quadratic
# memory. Under other names they are ordinary inline elements.
_FORMATTING = r"(?=(?:a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u)[\s/>])"
_OPENS_FORMATTING = re.compile("<" + _FORMATTING, re.IGNORECASE)
_CLOSES_FORMATTING = re.compile("</" + _FORMATTING, re.IGNORECASE)
_BLOCK = re.compile(
    r"<(?=/?(?:t[dhr]|br|p|div|li|h[1-6r]|d[dt]|table|center|blockquote|pre|option|section|article"
    r"|header|footer|button)[\s/>])",
    re.IGNORECASE,
)
_TAG_NAME = re.compile(r"<([a-zA-Z][a-zA-Z0-9]{0,15})")
# Empty comments and tags are free to a sender, so they must not use up the allowance of tags.
_FILLER = re.compile(r"<!--[^<>]*-->|<(\w{1,8})></\1>")


class Page(NamedTuple):
    text: str
    links: list[tuple[str, str]]
    tags: set[str]
    hidden: int


def render(source: str) -> Page:
    source = source[: limits.HTML_CHARS]
    if source.count("<") > limits.HTML_TAGS:
        source = "<".join(_FILLER.sub("", source).split("<", limits.HTML_TAGS)[: limits.HTML_TAGS])
    tags = {name.lower() for name in set(_TAG_NAME.findall(source))}
    source = _CLOSES_FORMATTING.sub("</x-", _OPENS_FORMATTING.sub("<x-", source))
    document = LexborHTMLParser(_BLOCK.sub(" <", source))
    hidden = remove_hidden(document)
    document.strip_tags(["script", "style", "title", "template"])
    links = []
    for node in document.css("x-a[href],area[href],form[action],img[src]")[: limits.LINKS]:
        get = node.attributes.get
        target = get("href") or get("action") or get("src") or ""
        if target and not target.startswith("data:"):
            links.append((target[: limits.LINK_CHARS], node.text().strip()[: limits.LINK_CHARS]))
    return Page(document.body.text() if document.body else "", links, tags, hidden)
