"""Finds and removes the text in an HTML document that a reader cannot see.

Dropping visible text would blind the filter, while keeping hidden text only dilutes the evidence. So text
counts as hidden only where nothing in the document might show it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import product

from msgspec import Struct
from msgspec.structs import replace
from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamd.mail import css, markup
from spamd.mail.content import without_invisible
from spamd.mail.css import UNKNOWN, UNSTYLED, Colour, Style, StyleRule

_Attributes = dict[str, str | None]

_PAGE = Style(colour=css.BLACK, background=css.WHITE)
_UNKNOWN_PAGE = Style(colour=UNKNOWN, background=UNKNOWN)
_SCHEME_NAMES = ("color-scheme", "supported-color-schemes")
_DARK_SCHEME = re.compile(r"(?<!prefers-)color-schemes?\s*+:[^;{}]{0,80}?(?:dark|var\()")
_SIMILAR_COLOUR_DISTANCE = 40  # the sum of the differences in red, green and blue
_MAX_COMPARED = 50  # backgrounds or selectors; with more, searching the whole document is cheaper
_MAX_CLASSES = 16
_MAX_SPACER_NODES = 12  # nested candidates must not each walk the whole document
_MAX_RULES_PER_NAME = 50  # for one class, id or tag
_BARE_HEX = re.compile(r"[0-9a-f]{6}")

_WITH_OWN_STYLE = "[style],[hidden],[color],[bgcolor],[text]"
# Elements that agree in these, in `hidden` and in their tag have the same style.
_STYLING_ATTRIBUTES = ("style", "class", "id", "color", "text", "bgcolor", "background", "size")
_TAKE_BACKGROUND = frozenset("body table thead tbody tfoot tr td th marquee".split())
_CAN_CLIP = frozenset({"div", "p"})
_CONTROL = Style(tiny=False, colour=UNKNOWN, background=UNKNOWN)
# The default styles of mail clients, which override inherited ones.
_BUILT_IN = {
    "a": Style(colour=UNKNOWN),
    "table": Style(tiny=False),
    **dict.fromkeys(("button", "select", "textarea", "mark", "svg"), _CONTROL),
}
_RENAMED_FORMATTING = frozenset(markup.RENAMED + name for name in markup.FORMATTING)
_RENAMED_PAGE = ",".join(markup.RENAMED + name for name in sorted(markup.WHOLE_PAGE))


def remove_hidden(document: LexborHTMLParser, tags: set[str]) -> int:
    """Remove unreadable text from the document, and return how many characters that was."""
    # Inside SVG, style elements nest, and the whole text of each would repeat all the inner ones.
    sheets = document.tags("style") if "style" in tags else []
    sources = [markup.text(node, deep=False) for node in sheets]
    rules = css.parse_sheets(zip(sources, map(_always_applies, sheets), strict=True))
    if rules is None:
        return 0
    styled = [(node, node.attributes) for node in document.css(_WITH_OWN_STYLE)]
    candidates = list(filter(_may_hold_text, _candidates(document, styled, rules)))
    if not candidates:
        return 0
    inline_styles = [attributes.get("style") or "" for _, attributes in styled]
    page = _UNKNOWN_PAGE if _may_be_dark(document, sources + inline_styles) else _PAGE
    search = _HiddenTextFinder(document, _ElementStyles(rules), page)
    hidden = [text for candidate in candidates for text in search.hidden_below(candidate)]
    return sum(map(_remove, hidden))


def _may_be_dark(document: LexborHTMLParser, styles: list[str]) -> bool:
    """Return whether the page allows a dark scheme, in which the default is light text on a dark ground."""
    declared = [
        f"color-scheme: {attribute('content')}"
        for attribute in (node.attributes.get for node in document.tags("meta"))
        if (attribute("name") or "").lower() in _SCHEME_NAMES
    ]
    text = ";".join(styles + declared).lower()
    return "color-scheme" in text and bool(_DARK_SCHEME.search(text))


def _always_applies(sheet: LexborNode) -> bool:
    attribute = sheet.attributes.get
    return attribute("media") in (None, "all", "screen") and attribute("type") in (None, "text/css")


def _remove(node: LexborNode) -> int:
    """Remove a text node and return its length, without the blanks that pad a newsletter's preview line."""
    text = (node.text_content or "").strip()
    if not text:
        return 0
    node.decompose()
    return len(" ".join(without_invisible(text).split()))


def _candidates(
    document: LexborHTMLParser, styled: list[tuple[LexborNode, _Attributes]], rules: list[StyleRule]
) -> list[LexborNode]:
    """Return the elements whose own style may hide text."""
    own_styles = [
        _attribute_style(
            attributes.get("style"),
            attributes.get("color") or attributes.get("text"),
            attributes.get("bgcolor"),
            "hidden" in attributes,
        )
        for _, attributes in styled
    ]
    certain_rules = [rule for rule in rules if rule.is_certain]
    styles = {*own_styles, *(rule.style for rule in certain_rules)}
    colours = {style.colour for style in (_PAGE, *styles)} - {None, UNKNOWN}
    backgrounds = {style.background for style in (_PAGE, *styles)} - {None, UNKNOWN}
    if len(backgrounds) > _MAX_COMPARED:
        return document.css("body *")
    # Of the two elements that give a text its colour and its background, either may be the inner one.
    clashes = [pair for pair in product(colours, backgrounds) if _is_similar(*pair)]
    hiding_colours, hiding_backgrounds = {colour for colour, _ in clashes}, {behind for _, behind in clashes}
    hiding = {
        style
        for style in styles
        if style.colour in hiding_colours or style.background in hiding_backgrounds or _is_unreadable(style)
    }
    selectors = {_selector(rule) for rule in certain_rules if rule.style in hiding}
    if len(selectors) > _MAX_COMPARED:
        return document.css("body *")
    by_rule = document.css(",".join(selectors)) if selectors else []
    by_attribute = [node for (node, _), style in zip(styled, own_styles, strict=True) if style in hiding]
    return by_rule + by_attribute


def _may_hold_text(element: LexborNode) -> bool:
    """Return False for a small element with only blanks and pictures. Newsletters have many such spacers."""
    for count, node in enumerate(element.traverse(include_text=True, skip_empty=True)):
        if count == _MAX_SPACER_NODES or (node.is_text_node and (node.text_content or "").strip()):
            return True
    return False


@lru_cache(maxsize=4096)
def _attribute_style(
    inline: str | None, colour: str | None, background: str | None, is_hidden: bool
) -> Style:
    """Return the style that an element's own attributes could give it, whatever its tag."""
    presentational = Style(
        undisplayed=is_hidden or None,
        colour=_attribute_colour(colour),
        background=_attribute_colour(background),
    )
    return css.overridden(presentational, css.parse_declarations(inline or ""))


def _selector(rule: StyleRule) -> str:
    if rule.name:
        attribute = "class~" if rule.name.startswith(".") else "id"
        return f'[{attribute}="{rule.name[1:]}"]'
    return f"{rule.tag},{markup.RENAMED}{rule.tag}"


# An element's own style


class _ElementStyles:
    """Computes each element's own style, before inheritance, for one document."""

    def __init__(self, rules: list[StyleRule]) -> None:
        self._rules: dict[str, list[StyleRule]] = defaultdict(list)
        for rule in dict.fromkeys(rules):
            self._rules[rule.name.lower() or rule.tag].append(rule)
        self._tags_with_rules = {rule.tag for rule in rules}
        self._matched: dict[tuple[str, str], tuple[Style, Style]] = {}
        self._computed: dict[object, Style] = {}

    def of(self, node: LexborNode) -> Style:
        tag, attributes = node.tag, node.attributes
        key = (tag, "hidden" in attributes, *map(attributes.get, _STYLING_ATTRIBUTES)) if attributes else tag
        if (style := self._computed.get(key)) is None:
            style = self._computed[key] = self._compute((tag or "").removeprefix(markup.RENAMED), attributes)
        return style

    def _compute(self, tag: str, attributes: _Attributes) -> Style:
        attribute = attributes.get
        style = _presentational(
            tag,
            attribute("color") if tag == "font" else attribute("text") if tag == "body" else None,
            "picture" if attribute("background") else attribute("bgcolor"),
            bool(attribute("size")),
            "hidden" in attributes,
        )
        important = UNSTYLED
        if self._rules:
            ordinary, important = self._from_sheets(tag, attribute("class"), attribute("id"))
            style = css.overridden(style, ordinary)
        if inline := attribute("style"):
            style = css.overridden(style, css.parse_declarations(inline))
        if important is not UNSTYLED:
            style = css.merged(style, important)
        return replace(style, clipped=False) if style.clipped and tag not in _CAN_CLIP else style

    def _from_sheets(self, tag: str, classes: str | None, identifier: str | None) -> tuple[Style, Style]:
        """Return the merged style of all rules that may match, and that of the !important ones."""
        tag = tag if tag in self._tags_with_rules else ""  # tags without rules share a cache entry
        ordinary, important = self._matching(tag, "")
        if not classes and not identifier:
            return ordinary, important
        names = ["." + name for name in (classes or "").split()]
        if len(names) > _MAX_CLASSES:
            return css.VISIBLE, css.VISIBLE
        if identifier:
            names.append("#" + identifier)
        for name in names:
            more_ordinary, more_important = self._matching(tag, name)
            ordinary, important = css.merged(ordinary, more_ordinary), css.merged(important, more_important)
        return ordinary, important

    def _matching(self, tag: str, name: str) -> tuple[Style, Style]:
        if (tag, name) not in self._matched:
            keys = {name.lower()} if name else {tag, ""}
            ordinary = important = UNSTYLED
            for key in keys:
                rules = self._rules.get(key, [])
                if len(rules) > _MAX_RULES_PER_NAME:
                    return css.VISIBLE, css.VISIBLE
                for rule in rules:
                    if rule.tag in ("", tag):
                        style = (
                            rule.style
                            if rule.is_certain and rule.name == name
                            else css.as_uncertain(rule.style)
                        )
                        ordinary = css.merged(ordinary, style)
                        important = css.merged(important, style) if rule.is_important else important
            self._matched[tag, name] = ordinary, important
        return self._matched[tag, name]


@lru_cache(maxsize=1024)
def _presentational(
    tag: str, colour: str | None, background: str | None, has_size: bool, is_hidden: bool
) -> Style:
    """Return the style that an element's tag and presentational attributes give it. CSS overrides it."""
    background_colour = _attribute_colour(background)
    from_attributes = Style(
        undisplayed=is_hidden or None,
        tiny=False if has_size else None,
        colour=_attribute_colour(colour),
        background=background_colour if tag in _TAKE_BACKGROUND or background_colour is None else UNKNOWN,
    )
    return css.overridden(_BUILT_IN.get(tag, UNSTYLED), from_attributes)


@lru_cache(maxsize=1024)
def _attribute_colour(value: str | None) -> Colour | None:
    if not value:
        return None
    value = value.strip().lower()
    return css.parse_colour("#" + value if _BARE_HEX.fullmatch(value) else value)


# Inheritance


class _Inherited(Struct, frozen=True, cache_hash=True, gc=False):
    """The styles that an element's children inherit."""

    style: Style
    # A formatting element's end tag is lost if a block is open inside it, so it cannot hide a block.
    for_blocks: Style


class _HiddenTextFinder:
    """Finds hidden text below given elements. Each element's style is computed once at most."""

    def __init__(self, document: LexborHTMLParser, styles: _ElementStyles, default: Style) -> None:
        self._styles = styles
        # The background of html or body covers the whole page, even text that precedes the tag.
        page_styles = (Style(background=styles.of(node).background) for node in document.css(_RENAMED_PAGE))
        page = css.overridden(default, reduce(css.merged, page_styles, UNSTYLED))
        self._page = _Inherited(page, page)
        self._contexts: dict[int, _Inherited] = {}
        self._searched: set[int] = set()

    def hidden_below(self, top: LexborNode) -> Iterator[LexborNode]:
        """Yield the hidden text nodes below `top`.

        The search skips subtrees whose root is readable: an element that hides text further down is
        a candidate itself.
        """
        if top.mem_id in self._searched:
            return
        stack = [(top, self._inherited_by(top))]
        while stack:
            node, outer = stack.pop()
            self._searched.add(node.mem_id)
            context = self._contexts[node.mem_id] = _enter(outer, node.tag, self._styles.of(node))
            if not _is_unreadable(context.style):
                continue
            for child in node.iter(include_text=True, skip_empty=True):
                if child.is_text_node:
                    yield child
                elif child.first_child is not None and child.mem_id not in self._searched:
                    stack.append((child, context))

    def _inherited_by(self, node: LexborNode) -> _Inherited:
        unvisited = []
        ancestor = node.parent
        while ancestor and ancestor.is_element_node and ancestor.mem_id not in self._contexts:
            unvisited.append(ancestor)
            ancestor = ancestor.parent
        context = self._contexts.get(ancestor.mem_id, self._page) if ancestor else self._page
        for ancestor in reversed(unvisited):
            context = _enter(context, ancestor.tag, self._styles.of(ancestor))
            self._contexts[ancestor.mem_id] = context
        return context


@lru_cache(maxsize=4096)
def _enter(outer: _Inherited, tag: str | None, own: Style) -> _Inherited:
    """Return what an element passes on to its children, given what it inherits and its own style."""
    if tag in _RENAMED_FORMATTING:
        return _Inherited(_inherit(outer.style, own), _inherit(outer.for_blocks, css.as_uncertain(own)))
    for_blocks = _inherit(outer.for_blocks, own)
    return _Inherited(for_blocks if tag in markup.BLOCKS else _inherit(outer.style, own), for_blocks)


@lru_cache(maxsize=4096)
def _inherit(outer: Style, own: Style) -> Style:
    """Apply a child's style to its parent's. A child cannot undo the four properties named here."""
    return replace(
        css.overridden(outer, own),
        undisplayed=outer.undisplayed or own.undisplayed,
        faded=outer.faded or own.faded,
        clipped=outer.clipped or own.clipped,
        off_screen=outer.off_screen or own.off_screen,
    )


@lru_cache(maxsize=4096)
def _is_unreadable(style: Style) -> bool:
    is_hidden = style.undisplayed or style.faded or style.off_screen or style.clipped or style.invisible
    is_colourless = style.colour == css.TRANSPARENT or _is_similar(style.colour, style.background)
    return bool(is_hidden or style.tiny or is_colourless)


def _is_similar(one: Colour | None, other: Colour | None) -> bool:
    if one is None or other is None or one == UNKNOWN:
        return False
    return abs(one[0] - other[0]) + abs(one[1] - other[1]) + abs(one[2] - other[2]) < _SIMILAR_COLOUR_DISTANCE
