"""Reads HTML and SVG: the visible text, the links, and what the scripts of an attached page contain.

No script is run: only its string literals are decoded. Markup past the limits is not parsed, but read with
its tags stripped.
"""

import re
from collections.abc import Iterator
from html import unescape
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamd.mail import limits, markup
from spamd.mail.content import Content, Note, trim_middle, without_invisible
from spamd.mail.decoding import from_base64
from spamd.mail.links import absolute, links_in_text
from spamd.mail.visibility import remove_hidden

_NEVER_SHOWN = ["script", "style", "title", "template"]
_LINKS = "x-a[href],svg x-a,area[href],form[action],iframe[src],embed[src]"
_TARGET_ATTRIBUTES = ("href", "xlink:href", "action", "src")
_HANDLERS = ("onload", "onerror", "onbegin", "onclick")
_WITH_HANDLER = ",".join(f"[{name}]" for name in _HANDLERS)
_REFRESH_TARGET = re.compile(r"""url\s{0,9}=[\s'"]{0,9}([^'"]+)""", re.IGNORECASE)

_INLINE_DATA = re.compile(r"data:([\w/+.-]{0,40})(?:;charset=[\w-]{1,20})?;base64,([A-Za-z0-9+/=%\r\n]*)")
_DATA_THAT_IS_READ = ("text/html", "text/javascript", "application/javascript", "application/ecmascript")
_UNSHOWN_ELEMENT = re.compile(r"<(style|script)\b.*?(?:</\1|\Z)|<!--.*?(?:--(?=>)|\Z)", re.I | re.DOTALL)
_BLOCK_TAG = re.compile(rf"</?(?:{'|'.join(sorted(markup.BLOCKS))})\b[^<>]*+>", re.IGNORECASE)
_ANY_TAG = re.compile(r"<[a-zA-Z/!?][^<>]*+>")
_ADDRESS_IN_BRACKETS = re.compile(r"<(https?://[^<>]*+)>")
_HREF = re.compile(r"""href\s{0,9}=[\s"']{0,9}([^\s"'<>]+)""", re.IGNORECASE)
_OVERLONG_NUMBER = re.compile(r"&#\d{100,}")  # int() raises on thousands of digits


class HtmlReader:
    """Reads the HTML and SVG parts of one message, which share its limits on tags and characters."""

    def __init__(self) -> None:
        self._tags_left = limits.HTML_TAGS
        self._chars_left = limits.HTML_CHARS
        self._script_chars_left = limits.SCRIPT_CHARS
        self._unparsed_chars = limits.UNPARSED_CHARS  # halved at each use, so the sum is bounded

    def read(self, source: str, *, in_browser: bool = False, layer: int = 0) -> Content:
        """Read one page.

        `in_browser` is for attachments: a browser runs their scripts, while a mail client ignores those of
        the body. `layer` counts the encoded pages that this one lies within.
        """
        content = Content()
        source, embedded = _take_inline_data(source, content)
        head, rest = markup.split_at_limit(source, min(self._tags_left, limits.PAGE_TAGS), self._chars_left)
        self._tags_left -= head.count("<")
        self._chars_left -= len(head)
        document, content.tags = markup.parse(head)

        if "input" in content.tags and document.css_first("input[type=password i]"):
            content.notes.add(Note.PASSWORD_FIELD)
        script = _note_active_content(document, content) if in_browser else ""
        # Unparsed markup or a script might reveal hidden text, so then none is removed.
        if not rest and not script:
            content.hidden = remove_hidden(document, content.tags)
        document.strip_tags([name for name in _NEVER_SHOWN if name in content.tags])
        _add_links(document, content)
        content.text = markup.text(document.body) if document.body else ""

        if rest:
            content.add(without_tags(trim_middle(rest, self._unparsed_chars)))
            self._unparsed_chars = max(self._unparsed_chars // 2, limits.ATTACHMENT_CHARS)
            content.notes.add(Note.LIMIT_REACHED)
        if in_browser and layer < limits.SCRIPT_LAYERS:
            self._add_script_content(script, embedded, content, layer + 1)
        return content

    def _add_script_content(self, source: str, embedded: list[str], content: Content, layer: int) -> None:
        source = source[: self._script_chars_left]
        self._script_chars_left -= len(source)
        script = _inspect_script(source)
        if script.redirects:
            content.notes.add(Note.ATTACHMENT_REDIRECTS)
            content.links += links_in_text(script.source)
        for decoded in (*script.decoded, *embedded)[: limits.SCRIPT_LAYERS]:
            content.notes.add(Note.ENCODED_SCRIPT)
            if decoded.lstrip().startswith("<"):
                content.add(self.read(decoded[: limits.SCRIPT_CHARS], in_browser=True, layer=layer))
                continue
            content.links += links_in_text(decoded)
            if layer < limits.SCRIPT_LAYERS:
                self._add_script_content(decoded, [], content, layer + 1)


def without_tags(source: str) -> Content:
    """Strip the tags from HTML in linear time, without parsing it. Hidden text is read as visible."""
    source = _ADDRESS_IN_BRACKETS.sub(r" \1 ", _UNSHOWN_ELEMENT.sub("<!", source) + ">")
    targets = [found[1] for found in islice(_HREF.finditer(source), limits.LINKS)]
    text = _ANY_TAG.sub("", _BLOCK_TAG.sub(" ", source)).removesuffix(">")
    return Content(_unescaped(text), [(absolute(_unescaped(target)), "") for target in targets])


def _unescaped(text: str) -> str:
    return unescape(_OVERLONG_NUMBER.sub("& ", text))


def _take_inline_data(source: str, content: Content) -> tuple[str, list[str]]:
    """Return the source without its data: URLs, and the pages and scripts among them.

    The pictures among them are added to `content`.
    """
    if ";base64," not in source:
        return source, []
    embedded = []
    for found in islice(_INLINE_DATA.finditer(source), limits.IMAGES):
        kind, encoded = found.groups()
        data = from_base64(unquote(encoded[: limits.HTML_CHARS]).encode())
        if kind in _DATA_THAT_IS_READ:
            embedded.append(data.decode(errors="replace"))
        elif kind.startswith("image/"):
            content.inline_images.append(data)
    return _INLINE_DATA.sub("data:", source), embedded


def _note_active_content(document: LexborHTMLParser, content: Content) -> str:
    """Note the forms, scripts and redirects of an attached page, and return all its script source."""
    if "form" in content.tags or Note.PASSWORD_FIELD in content.notes:
        content.notes.add(Note.ATTACHMENT_WITH_FORM)
    for node in document.css("meta[http-equiv=refresh i][content]")[:1]:
        if found := _REFRESH_TARGET.search(node.attributes["content"] or ""):
            content.notes.add(Note.ATTACHMENT_REDIRECTS)
            content.links.append((absolute(found[1]), ""))
    pieces = [markup.text(node, deep=False) for node in document.tags("script")]
    for node in document.css(_WITH_HANDLER):
        pieces += filter(None, map(node.attributes.get, _HANDLERS))
    if pieces:
        content.notes.add(Note.ATTACHMENT_WITH_SCRIPT)
    return "\n".join(pieces)


def _add_links(document: LexborHTMLParser, content: Content) -> None:
    base_node = document.css_first("base[href]") if "base" in content.tags else None
    base = _target(base_node) if base_node else ""
    for node in document.css(_LINKS)[: limits.LINKS]:
        if target := _target(node, base):
            shown = without_invisible(markup.text(node).strip()[: limits.WRAPPED_LINK_CHARS])
            content.links.append((target, shown[: limits.LINK_CHARS]))
    if "img" in content.tags:
        sources = (_target(node, base) for node in document.tags("img")[: limits.LINKS])
        content.remote_images += [source[: limits.LINK_CHARS] for source in sources if source]


def _target(node: LexborNode, base: str = "") -> str:
    target = next(filter(None, map(node.attributes.get, _TARGET_ATTRIBUTES)), "")
    return absolute(target, base) if target and not target.startswith("data:") else ""


# Scripts of attached pages

_REDIRECT = re.compile(
    r"\blocation(?:\.href)?\s{0,9}=(?!=)|\blocation\.(?:replace|assign)\b|\bwindow\.open\b"
)
_JOINED_STRINGS = re.compile(r"""["'`]\s{0,40}\+\s{0,40}["'`]""")
_STRING = re.compile(r""""[^"]{16,}+"|'[^']{16,}+'|`[^`]{16,}+`""")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}+")
_HEX = re.compile(r"(?>[0-9a-fA-F]{2}){12,}+")
_CHARACTER_CODES = re.compile(r"\b\d{2,3}(?>, ?\d{2,3}){11,}+")
_ESCAPE = re.compile(r"\\x([0-9a-fA-F]{2})|[\\%]u00([0-9a-fA-F]{2})")
_PAGE_OR_ADDRESS = re.compile(
    r"https?://|<(?:html|body|form|script|div|input|meta|iframe|p|a)\b", re.IGNORECASE
)
_MAX_CANDIDATES = 200  # strings that are tried for each encoding


class _Script(NamedTuple):
    redirects: bool
    source: str  # with concatenated string literals joined
    decoded: list[str]  # the pages and addresses that it holds in encoded form


def _inspect_script(source: str) -> _Script:
    source = _JOINED_STRINGS.sub("", source)
    decoded = [text for text in _decodings(source) if _PAGE_OR_ADDRESS.search(text)]
    return _Script(bool(_REDIRECT.search(source)), source, decoded)


def _decodings(source: str) -> Iterator[str]:
    """Yield the script's strings that may be base64, hex, character codes or escapes, decoded."""
    for run in _candidates(_BASE64, source):
        yield _from_nested_base64(run)
    for run in _candidates(_HEX, source):
        yield bytes.fromhex(run).decode(errors="replace")
    for run in _candidates(_CHARACTER_CODES, source):
        yield "".join(chr(int(code)) for code in run.split(","))
    for quoted in _candidates(_STRING, source):
        if not _PAGE_OR_ADDRESS.search(quoted):
            yield unquote(_ESCAPE.sub(r"%\1\2", quoted[1:-1]))


def _from_nested_base64(text: str) -> str:
    """Decode repeated base64. Each layer is a quarter shorter, so the total cost is linear."""
    while _BASE64.fullmatch(text.rstrip("=")):
        text = from_base64(text.encode()).decode(errors="replace")
    return text


def _candidates(pattern: re.Pattern[str], source: str) -> Iterator[str]:
    return (found[0] for found in islice(pattern.finditer(source), _MAX_CANDIDATES))
