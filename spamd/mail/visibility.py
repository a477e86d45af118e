"""Which text in an HTML document a reader cannot see.

Dropping visible text blinds the filter, while reading hidden text only dilutes it. So text counts as
hidden only where nothing in the document might show it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from spamd.mail import css, markup
from spamd.mail.css import UNKNOWN, UNSTYLED, Colour, Rule, Style

_Colours = frozenset[Colour | None]

_PAGE = Style(colour=css.BLACK, background=css.WHITE)
_SAME_COLOUR = 40  # the most that red, green and blue differ by in all
_MOST_COMPARED = 50  # backgrounds or selectors; with more, searching the whole document is cheaper
_MOST_CLASSES = 16
_MOST_RULES_FOR_ONE = 50  # class, id or tag
_BARE_HEX = re.compile(r"[0-9a-f]{6}")

_WITH_OWN_STYLE = "[style],[hidden],[color],[bgcolor],[text]"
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
        self._tags_with_rules = {rule.tag for rule in rules}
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
        tag = tag if tag in self._tags_with_rules else ""  # all the others are alike
        ordinary, important = self._matching(tag, "")
        if not classes and not identifier:
            return ordinary, important
        names = ["." + name for name in (classes or "").split()]
        if len(names) > _MOST_CLASSES:
            return css.VISIBLE, css.VISIBLE
        if identifier:
            names.append("#" + identifier)
        for name in names:
            more_ordinary, more_important = self._matching(tag, name)
            ordinary, important = css.either(ordinary, more_ordinary), css.either(important, more_important)
        return ordinary, important

    def _matching(self, tag: str, name: str) -> tuple[Style, Style]:
        if (tag, name) not in self._matched:
            keys = {name.lower()} if name else {tag, ""}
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


class _Context(NamedTuple):
    """What an element hands down to its children."""

    style: Style
    # A formatting element's end tag is lost if a block is open inside it, so it cannot hide a block.
    for_blocks: Style


class _Search:
    """Finds hidden text below given elements. Each element's style is worked out once at most."""

    def __init__(self, document: LexborHTMLParser, styles: _Styles, backgrounds: _Colours) -> None:
        self._styles = styles
        self._backgrounds = backgrounds
        # These colour the whole page, also what stands before them.
        behind_all = (Style(background=styles.of(node).background) for node in document.css(_RENAMED_PAGE))
        page = css.overridden(_PAGE, reduce(css.either, behind_all, UNSTYLED))
        self._page = _Context(page, page)
        self._contexts: dict[int, _Context] = {}
        self._searched: set[int] = set()

    def hidden_below(self, top: LexborNode) -> Iterator[LexborNode]:
        """Stops where text is safely visible: whatever hides it further down is a suspect of its own."""
        if top.mem_id in self._searched or top.first_child is None:
            return
        stack = [(top, self._handed_down_to(top))]
        while stack:
            node, outer = stack.pop()
            self._searched.add(node.mem_id)
            context = self._contexts[node.mem_id] = _enter(outer, node.tag, self._styles.of(node))
            if not _may_hide(context.style, self._backgrounds):
                continue
            for child in node.iter(include_text=_is_unreadable(context.style)):
                if child.is_text_node:
                    yield child
                elif child.first_child is not None and child.mem_id not in self._searched:
                    stack.append((child, context))

    def _handed_down_to(self, node: LexborNode) -> _Context:
        unknown = []
        ancestor = node.parent
        while ancestor and ancestor.is_element_node and ancestor.mem_id not in self._contexts:
            unknown.append(ancestor)
            ancestor = ancestor.parent
        context = self._contexts.get(ancestor.mem_id, self._page) if ancestor else self._page
        for ancestor in reversed(unknown):
            context = _enter(context, ancestor.tag, self._styles.of(ancestor))
            self._contexts[ancestor.mem_id] = context
        return context


def remove_hidden(document: LexborHTMLParser, tags: set[str]) -> int:
    """Remove unreadable text from the document, and return how many characters that was."""
    # Inside SVG, style elements nest, and the whole text of each would repeat all the inner ones.
    sheets = document.tags("style") if "style" in tags else []
    rules = css.rules((markup.text(node, deep=False), _always_applies(node)) for node in sheets)
    if rules is None:
        return 0
    suspects, backgrounds = _suspects(document, rules)
    if not suspects:
        return 0
    search = _Search(document, _Styles(rules), backgrounds)
    hidden = [text for suspect in suspects for text in search.hidden_below(suspect)]
    return sum(map(_remove, hidden))


def _always_applies(sheet: LexborNode) -> bool:
    attribute = sheet.attributes.get
    return attribute("media") in (None, "all", "screen") and attribute("type") in (None, "text/css")


def _suspects(document: LexborHTMLParser, rules: list[Rule]) -> tuple[list[LexborNode], _Colours]:
    """The elements at which hiding may start, and the backgrounds in use. Most elements need no look."""
    nodes = document.css(_WITH_OWN_STYLE)
    hints = [
        _hint(get("style"), get("color") or get("text"), get("bgcolor"), get("hidden", False) is not False)
        for get in (node.attributes.get for node in nodes)
    ]
    certain_rules = [rule for rule in rules if rule.is_certain]
    styles = {*hints, *(rule.style for rule in certain_rules)}
    backgrounds = frozenset(style.background for style in (_PAGE, *styles)) - {None, UNKNOWN}
    if len(backgrounds) > _MOST_COMPARED:
        return document.css("body *"), frozenset()
    hiding = {style for style in styles if _may_hide(style, backgrounds)}
    selectors = {_selector(rule) for rule in certain_rules if rule.style in hiding}
    if len(selectors) > _MOST_COMPARED:
        return document.css("body *"), frozenset()
    by_rule = document.css(",".join(selectors)) if selectors else []
    return by_rule + [node for node, hint in zip(nodes, hints, strict=True) if hint in hiding], backgrounds


@lru_cache(maxsize=4096)
def _hint(inline: str | None, colour: str | None, background: str | None, is_hidden: bool) -> Style:
    """All that an element's own attributes might do, whatever its tag."""
    old_fashioned = Style(
        undisplayed=is_hidden or None,
        colour=_attribute_colour(colour),
        background=_attribute_colour(background),
    )
    return css.overridden(old_fashioned, css.declared(inline or ""))


@lru_cache(maxsize=4096)
def _may_hide(style: Style, backgrounds: _Colours) -> bool:
    if _is_unreadable(style) or _alike(_PAGE.colour, style.background):
        return True
    return style.colour is not None and any(_alike(style.colour, behind) for behind in backgrounds)


def _selector(rule: Rule) -> str:
    if rule.name:
        attribute = "class~" if rule.name.startswith(".") else "id"
        return f'[{attribute}="{rule.name[1:]}"]'
    return f"{rule.tag},{markup.RENAMED}{rule.tag}"


@lru_cache(maxsize=4096)
def _enter(outer: _Context, tag: str | None, own: Style) -> _Context:
    if tag in _RENAMED_FORMATTING:
        return _Context(_inherit(outer.style, own), _inherit(outer.for_blocks, css.doubted(own)))
    for_blocks = _inherit(outer.for_blocks, own)
    return _Context(for_blocks if tag in markup.BLOCKS else _inherit(outer.style, own), for_blocks)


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
    return css.overridden(outer, own)._replace(
        undisplayed=outer.undisplayed or own.undisplayed,
        faded=outer.faded or own.faded,
        clipped=outer.clipped or own.clipped,
        off_screen=outer.off_screen or own.off_screen,
    )


@lru_cache(maxsize=4096)
def _is_unreadable(style: Style) -> bool:
    is_gone = style.undisplayed or style.faded or style.off_screen or style.clipped or style.invisible
    is_colourless = style.colour == css.TRANSPARENT or _alike(style.colour, style.background)
    return bool(is_gone or style.tiny or is_colourless)


def _alike(one: Colour | None, other: Colour | None) -> bool:
    if one is None or other is None or one == UNKNOWN:
        return False
    return abs(one[0] - other[0]) + abs(one[1] - other[1]) + abs(one[2] - other[2]) < _SAME_COLOUR
