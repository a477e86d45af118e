"""Which text in an HTML document a reader cannot see.

Dropping visible text blinds the filter, while reading hidden text only dilutes it. So text counts as
hidden only where nothing in the document might show it.
"""

import re
from collections import defaultdict
from functools import lru_cache, reduce

from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamd.mail import css, markup
from spamd.mail.css import UNKNOWN, UNSTYLED, Colour, Rule, Style

_PAGE = Style(colour=css.BLACK, background=css.WHITE)
_SAME_COLOUR = 40  # the most that red, green and blue differ by in all
_MOST_COLOURS_COMPARED = 2500
_MOST_CLASSES = 32
_MOST_RULES_FOR_ONE = 50  # class, id or tag
_BARE_HEX = re.compile(r"[0-9a-f]{6}")

_WITH_OWN_STYLE = "[style],[hidden],[color],[bgcolor],[background],[text]"
_TAKE_BACKGROUND = frozenset("body table thead tbody tfoot tr td th marquee".split())
_CAN_CLIP = frozenset({"div", "p"})
_CONTROL = Style(tiny=False, colour=UNKNOWN, background=UNKNOWN)
# What clients give these elements, whatever surrounds them.
_BUILT_IN = {
    "a": Style(colour=UNKNOWN),
    "table": Style(tiny=False),
    **dict.fromkeys(("button", "select", "textarea", "mark", "svg"), _CONTROL),
}
_RENAMED_FORMATTING = frozenset(markup.RENAMED + name for name in markup.FORMATTING)
_RENAMED_PAGE = ",".join(markup.RENAMED + name for name in sorted(markup.WHOLE_PAGE))


class _Styles:
    """Gives each element of one document its own style, before inheritance."""

    def __init__(self, rules: list[Rule]) -> None:
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        for rule in dict.fromkeys(rules):
            self._rules[rule.name.lower() or rule.tag].append(rule)
        self._matched: dict[tuple[str, str], tuple[Style, Style]] = {}

    def of(self, node: LexborNode) -> Style:
        tag = (node.tag or "").removeprefix(markup.RENAMED)
        attribute = node.attributes.get
        style = _presentational(
            tag,
            attribute("color") if tag == "font" else attribute("text") if tag == "body" else None,
            "picture" if attribute("background") else attribute("bgcolor"),
            bool(attribute("size")),
            attribute("hidden", False) is not False,
        )
        important = UNSTYLED
        if self._rules:
            ordinary, important = self._from_sheets(tag, attribute("class"), attribute("id"))
            style = css.overridden(style, ordinary)
        if inline := attribute("style"):
            style = css.overridden(style, css.declared(inline))
        if important is not UNSTYLED:
            style = css.either(style, important)
        return style._replace(clipped=False) if style.clipped and tag not in _CAN_CLIP else style

    def _from_sheets(self, tag: str, classes: str | None, identifier: str | None) -> tuple[Style, Style]:
        """What all the rules that may match say, and what the important ones among them say."""
        names = ["", *("." + name for name in (classes or "").split())]
        if len(names) > _MOST_CLASSES:
            return css.VISIBLE, css.VISIBLE
        if identifier:
            names.append("#" + identifier)
        ordinary, important = self._matching(tag, "")
        for name in names[1:]:
            more_ordinary, more_important = self._matching(tag, name)
            ordinary, important = css.either(ordinary, more_ordinary), css.either(important, more_important)
        return ordinary, important

    def _matching(self, tag: str, name: str) -> tuple[Style, Style]:
        if (tag, name) not in self._matched:
            keys = [name.lower()] if name else [tag, ""]
            ordinary = important = UNSTYLED
            for key in keys:
                rules = self._rules.get(key, [])
                if len(rules) > _MOST_RULES_FOR_ONE:
                    return css.VISIBLE, css.VISIBLE
                for rule in rules:
                    if rule.tag in ("", tag):
                        style = (
                            rule.style if rule.is_certain and rule.name == name else css.doubted(rule.style)
                        )
                        ordinary = css.either(ordinary, style)
                        important = css.either(important, style) if rule.is_important else important
            self._matched[tag, name] = ordinary, important
        return self._matched[tag, name]


def remove_hidden(document: LexborHTMLParser, tags: set[str]) -> int:
    """Remove unreadable text from the document, and return how many characters that was."""
    # Inside SVG, style elements nest, and the whole text of each would repeat all the inner ones.
    sheets = document.tags("style") if "style" in tags else []
    rules = css.rules((markup.text(node, deep=False), _always_applies(node)) for node in sheets)
    if rules is None or document.body is None or not _may_hide(document, rules):
        return 0
    styles = _Styles(rules)
    # These colour the whole page, also what stands before them.
    backgrounds = [Style(background=styles.of(node).background) for node in document.css(_RENAMED_PAGE)]
    page = css.overridden(_PAGE, reduce(css.either, backgrounds, styles.of(document.body)))
    return sum(map(_remove, _hidden_texts(document.body, page, styles)))


def _always_applies(sheet: LexborNode) -> bool:
    attribute = sheet.attributes.get
    return attribute("media") in (None, "all", "screen") and attribute("type") in (None, "text/css")


def _may_hide(document: LexborHTMLParser, rules: list[Rule]) -> bool:
    """Spares most documents the walk."""
    styles = {_PAGE, *(rule.style for rule in rules if rule.is_certain)}
    colours, backgrounds = set(), set()
    for node in document.css(_WITH_OWN_STYLE):
        attributes = node.attributes
        if "hidden" in attributes:
            return True
        if inline := attributes.get("style"):
            styles.add(css.declared(inline))
        colours.add(attributes.get("color") or attributes.get("text"))
        backgrounds.add(attributes.get("bgcolor"))
    if any(map(_hides_by_itself, styles)):
        return True
    inks = {style.colour for style in styles} | set(map(_attribute_colour, colours))
    papers = {style.background for style in styles} | set(map(_attribute_colour, backgrounds))
    if len(inks) * len(papers) > _MOST_COLOURS_COMPARED:
        return True
    return any(_alike(ink, paper) for ink in inks for paper in papers)


def _hidden_texts(body: LexborNode, page: Style, styles: _Styles) -> list[LexborNode]:
    hidden = []
    # A formatting element's end tag is lost if a block is open inside it, so it cannot hide a block.
    stack = [(body, page, page)]
    while stack:
        node, inherited, inherited_by_blocks = stack.pop()
        tag, own = node.tag, styles.of(node)
        if tag in _RENAMED_FORMATTING:
            state, for_blocks = _inherit(inherited, own), _inherit(inherited_by_blocks, css.doubted(own))
        else:
            for_blocks = _inherit(inherited_by_blocks, own)
            state = for_blocks if tag in markup.BLOCKS and tag != "br" else _inherit(inherited, own)
        is_unreadable = _is_unreadable(state)
        for child in node.iter(include_text=is_unreadable):
            if child.is_element_node:
                stack.append((child, state, for_blocks))
            elif child.is_text_node:
                hidden.append(child)
    return hidden


def _remove(node: LexborNode) -> int:
    size = len((node.text_content or "").strip())
    if size:
        node.decompose()
    return size


@lru_cache(maxsize=1024)
def _presentational(
    tag: str, colour: str | None, background: str | None, has_size: bool, is_hidden: bool
) -> Style:
    """What an element's name and old-fashioned attributes say. Any CSS overrides it."""
    paper = _attribute_colour(background)
    said = Style(
        undisplayed=is_hidden or None,
        tiny=False if has_size else None,
        colour=_attribute_colour(colour),
        background=paper if tag in _TAKE_BACKGROUND or paper is None else UNKNOWN,
    )
    return css.overridden(_BUILT_IN.get(tag, UNSTYLED), said)


@lru_cache(maxsize=1024)
def _attribute_colour(value: str | None) -> Colour | None:
    if not value:
        return None
    value = value.strip().lower()
    return css.colour("#" + value if _BARE_HEX.fullmatch(value) else value)


@lru_cache(maxsize=4096)
def _inherit(outer: Style, own: Style) -> Style:
    """Nothing inside an element that is gone can come back; all else can be overridden."""
    is_gone = outer.undisplayed or outer.faded
    state = css.overridden(outer, own)
    return state._replace(
        undisplayed=is_gone or own.undisplayed,
        clipped=outer.clipped or own.clipped,
        off_screen=outer.off_screen or own.off_screen,
    )


@lru_cache(maxsize=4096)
def _is_unreadable(state: Style) -> bool:
    return _hides_by_itself(state) or _alike(state.colour, state.background)


def _hides_by_itself(style: Style) -> bool:
    is_gone = style.undisplayed or style.faded or style.off_screen or style.clipped
    return bool(is_gone or style.invisible or style.tiny or style.colour == css.TRANSPARENT)


def _alike(one: Colour | None, other: Colour | None) -> bool:
    if one is None or other is None or one == UNKNOWN:
        return False
    return abs(one[0] - other[0]) + abs(one[1] - other[1]) + abs(one[2] - other[2]) < _SAME_COLOUR
