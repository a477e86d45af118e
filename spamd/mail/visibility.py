"""Which text in an HTML document a reader cannot see.

Reads inline styles, the old presentation attributes and simple style-sheet rules.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

Colour = tuple[int, int, int]

_WHITE = (255, 255, 255)
_UNKNOWN = (-999, -999, -999)  # a picture, or a colour we don't parse: nothing is near it
_NAMED = {"white": _WHITE, "black": (0, 0, 0), "snow": _WHITE, "ivory": _WHITE, "ghostwhite": _WHITE}
_SAME_COLOUR = 40
_MAX_RULES = 200
_MAX_STYLE = 2048

_GONE = re.compile(
    r"display:none|visibility:(?:hidden|collapse)|(?<![\w-])opacity:(?:0|0?\.0\d*)(?![\d.])"
    r"|(?<![\w-])(?:left|top|text-indent|margin-left):-\d{3}"
)
_COLLAPSED = re.compile(r"(?<![\w-])(?:max-)?(?:height|width):[01](?![\d.])")
_FONT_SIZE = re.compile(r"(?<![\w-])font(?:-size)?:(\d*\.?\d+)?([a-z%]*)")
_COLOUR = re.compile(r"(?<![\w-])color:([^;!]+)")
_BACKGROUND = re.compile(r"(?<![\w-])background(?:-color|-image)?:([^;!]+)")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})")
_RGB = re.compile(r"rgba?\((\d{1,3}),(\d{1,3}),(\d{1,3})")
_SIMPLE_SELECTOR = re.compile(r"[a-z0-9]*([.#][\w-]+)")


class _Style(NamedTuple):
    """None means inherited."""

    gone: bool = False
    tiny: bool | None = None
    colour: Colour | None = None
    background: Colour | None = None


_PLAIN = _Style()
_PAGE = _Style(tiny=False, colour=(0, 0, 0), background=_WHITE)


def remove_hidden(document: LexborHTMLParser) -> int:
    """Remove unreadable text from the document, and return how many characters that was."""
    rules = _rules(document)
    query = "[style],[hidden],[color],[bgcolor],[background],[text]" + ",[class],[id]" * bool(rules)
    styles = {node.mem_id: _style(node.attributes, rules) for node in document.css(query)}
    if document.body is None or not _may_hide({_PAGE, *styles.values()}):
        return 0
    hidden = []
    stack = [(document.body, _PAGE)]
    while stack:
        node, state = stack.pop()
        if own := styles.get(node.mem_id):
            state = _inherit(state, own)
        unreadable = _unreadable(state)
        for child in node.iter(include_text=unreadable):
            if unreadable and child.is_text_node:
                hidden.append(child)
            else:
                stack.append((child, state))
    return sum(map(_remove, hidden))


def _remove(node: LexborNode) -> int:
    size = len((node.text_content or "").strip())
    if size:
        node.decompose()
    return size


def _may_hide(styles: set[_Style]) -> bool:
    """Spares most documents the walk."""
    if len(styles) > _MAX_RULES or any(style.gone or style.tiny for style in styles):
        return True
    backgrounds = {style.background for style in styles}
    colours = {style.colour for style in styles}
    return any(_alike(colour, background) for colour in colours for background in backgrounds)


@lru_cache(maxsize=4096)
def _inherit(outer: _Style, own: _Style) -> _Style:
    return _Style(
        outer.gone or own.gone,
        outer.tiny if own.tiny is None else own.tiny,
        own.colour or outer.colour,
        own.background or outer.background,
    )


@lru_cache(maxsize=4096)
def _unreadable(state: _Style) -> bool:
    return bool(state.gone or state.tiny or _alike(state.colour, state.background))


def _alike(one: Colour | None, other: Colour | None) -> bool:
    if one is None or other is None or one == _UNKNOWN:
        return False
    return abs(one[0] - other[0]) + abs(one[1] - other[1]) + abs(one[2] - other[2]) < _SAME_COLOUR


def _rules(document: LexborHTMLParser) -> dict[str, str]:
    """Declarations by class or id. Rules inside @media and the like apply only sometimes."""
    rules: dict[str, str] = {}
    depth = 0
    # Inside SVG, style elements nest, and the whole text of each would repeat all the inner ones.
    sheet = "".join(node.text(deep=False) for node in document.tags("style"))
    for block in sheet.lower().split("}"):
        selectors, *inner = block.split("{")
        if depth == 0 and len(inner) == 1 and len(rules) < _MAX_RULES:
            for selector in selectors.replace("<!--", "").split(",", _MAX_RULES):
                if simple := _SIMPLE_SELECTOR.fullmatch(selector.strip()):
                    rules[simple[1]] = inner[0][:_MAX_STYLE]
        depth = max(0, depth + len(inner) - 1)
    return rules


def _style(attributes: dict[str, str | None], rules: dict[str, str]) -> _Style:
    get = attributes.get
    css = get("style") or ""
    if rules:
        names = ["." + name for name in (get("class") or "").split()[:8]] + ["#" + (get("id") or "")]
        css = ";".join([css, *(rules.get(name.lower(), "") for name in names)])
    if colour := get("color") or get("text"):
        css += f";color:{colour}"
    if background := "url" if get("background") else get("bgcolor"):
        css += f";background:{background}"
    return _Style(gone=True) if "hidden" in attributes else _parse(css[:_MAX_STYLE])


@lru_cache(maxsize=2048)
def _parse(css: str) -> _Style:
    css = "".join(css.lower().split())
    colour = _COLOUR.search(css)
    if (
        _GONE.search(css)
        or ("overflow:hidden" in css and _COLLAPSED.search(css))
        or (colour and colour[1] == "transparent")
    ):
        return _Style(gone=True)
    size, background = _FONT_SIZE.search(css), _BACKGROUND.search(css)
    return _Style(
        tiny=size and _is_tiny(size[1], size[2]),
        colour=colour and _colour(colour[1]),
        background=background and _colour(background[1]),
    )


def _is_tiny(number: str | None, unit: str) -> bool:
    pixels_per_unit = {"em": 16, "rem": 16, "%": 0.16}.get(unit, 1)
    return number is not None and float(number) * pixels_per_unit < 3


def _colour(text: str) -> Colour | None:
    if text in ("inherit", "transparent", "none"):
        return None
    if found := _HEX.fullmatch(text):
        digits = found[1] if len(found[1]) == 6 else "".join(digit * 2 for digit in found[1])
        red, green, blue = bytes.fromhex(digits)
        return red, green, blue
    if found := _RGB.match(text):
        return int(found[1]), int(found[2]), int(found[3])
    return _NAMED.get(text, _UNKNOWN)
