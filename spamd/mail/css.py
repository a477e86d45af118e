"""Parses the CSS properties that decide whether text can be seen.

This is not a full cascade: whatever is ambiguous, unknown or too long counts as visible.

The tokenizing is not left to tinycss2, because with it extracting recent mail took 2.6 times the processor
time, and deeply nested brackets raised RecursionError.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import astuple, replace

from spamd.mail import limits

Colour = tuple[int, int, int]

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
UNKNOWN = (-999, -999, -999)  # a picture, or a colour that is not parsed; it is similar to no other
TRANSPARENT = (999, 999, 999)

_NAMED_COLOURS = {"white": WHITE, "black": BLACK, "snow": WHITE, "ivory": WHITE, "ghostwhite": WHITE}
_HEX = re.compile(r"#([0-9a-f]{6}|[0-9a-f]{3})")
_RGB = re.compile(r"rgba?\( ?(\d{1,3}) ?, ?(\d{1,3}) ?, ?(\d{1,3}) ?(?:, ?1 ?)?\)")
_LENGTH = re.compile(r"(-?\d{0,9}\.?\d{1,9})([a-z%]*)")
_PIXELS_PER_UNIT = {"px": 1, "pt": 4 / 3, "pc": 16, "mm": 3.8, "cm": 38, "in": 96}
_SMALLEST_LEGIBLE_PIXELS = 3
_OFF_SCREEN_PIXELS = -900
_FAINTEST_OPACITY = 0.1
_MAX_STYLE_CHARS = 2048

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_AFFECT_TEXT_COLOUR = frozenset(
    "text-shadow -webkit-text-fill-color -webkit-text-stroke -webkit-text-stroke-color fill filter "
    "mix-blend-mode".split()
)
_AFFECT_BACKGROUND = frozenset({"background-image", "box-shadow"})
_ENLARGE_BOX = frozenset("min-height min-width padding padding-top padding-bottom".split())
_MAY_CHANGE_ANYTHING = frozenset({"animation", "animation-name", "all"})

_SIMPLE_SELECTOR = re.compile(r"(?P<tag>(?:[a-zA-Z][a-zA-Z0-9]*)?)(?P<name>[.#][\w-]+)?")
_CONDITION = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")
_COMBINATOR = re.compile(r"[\s>+~]")


# Styles are the keys of many caches, and a Struct, unlike a tuple, keeps its hash.
class Style(Struct, frozen=True, cache_hash=True, gc=False):
    """The visibility properties of an element. A field is None where no declaration sets it."""

    undisplayed: bool | None = None
    faded: bool | None = None
    off_screen: bool | None = None
    clipped: bool | None = None
    invisible: bool | None = None
    tiny: bool | None = None
    colour: Colour | None = None
    background: Colour | None = None


UNSTYLED = Style()
VISIBLE = Style(False, False, False, False, False, False, UNKNOWN, UNKNOWN)
_VISIBLE_FIELDS = astuple(VISIBLE)


class StyleRule(Struct, frozen=True, gc=False):
    tag: str  # empty for any
    name: str  # .class or #id as it is spelled, or empty for any
    is_certain: bool  # whether it applies to every element that matches `tag` and `name`
    style: Style
    is_important: bool


def parse_sheets(sheets: Iterable[tuple[str, bool]]) -> list[StyleRule] | None:
    """Parse style sheets, each given with whether it always applies. Return None for too many rules."""
    found = []
    budget = limits.STYLE_RULES
    for sheet, always_applies in sheets:
        if (budget := budget - sheet.count("{") - sheet.count("}") // 4) < 0:
            return None
        for selectors, declarations, is_nested in _blocks(sheet):
            if (style := parse_declarations(declarations)) == UNSTYLED:
                continue
            if (budget := budget - selectors.count(",")) < 0:
                return None
            is_important = "!" in declarations
            subjects = [
                _selector_subject(selector.strip()[-_MAX_STYLE_CHARS:]) for selector in selectors.split(",")
            ]
            for tag, name, is_simple in subjects:
                found.append(
                    StyleRule(tag, name, is_simple and always_applies and not is_nested, style, is_important)
                )
    return found


def _blocks(sheet: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each block's selectors and declarations, and whether it is nested, as in @media."""
    plain = _COMMENT.sub(" ", sheet).replace("<!--", "").replace("-->", "")
    open_blocks = []
    for up_to_closing_brace in plain.split("}"):
        *openings, declarations = up_to_closing_brace.split("{")
        open_blocks += openings
        if open_blocks:
            selectors = open_blocks.pop().rpartition(";")[2]
            if "@" not in selectors:
                yield selectors, declarations, bool(open_blocks)


@lru_cache(maxsize=4096)
def _selector_subject(selector: str) -> tuple[str, str, bool]:
    """Return the tag and the class or id that a selector requires, and whether it requires no more."""
    last = _COMBINATOR.split(_CONDITION.sub("", selector))[-1]
    found = None if "\\" in selector else _SIMPLE_SELECTOR.match(last)
    if not found:
        return "", "", False
    return found["tag"].lower(), found["name"] or "", bool(selector) and found[0] == selector


def parse_declarations(declarations: str) -> Style:
    """Parse a style attribute, or the inside of a rule's braces."""
    # Escapes can spell any property, and a ">" shows where an overlong tag was cut short.
    if len(declarations) > _MAX_STYLE_CHARS or "\\" in declarations or ">" in declarations:
        return VISIBLE
    return _parse_declarations(declarations)


@lru_cache(maxsize=4096)
def _parse_declarations(declarations: str) -> Style:
    style, values = UNSTYLED, {}
    plain = _COMMENT.sub(" ", declarations) if "/*" in declarations else declarations
    for name, value, declared in filter(None, map(_parse_declaration, plain.lower().split(";"))):
        values[name] = value
        style = declared if style is UNSTYLED else merged(style, declared)
    if style.off_screen and values.get("position") not in ("absolute", "fixed", "relative"):
        style = replace(style, off_screen=False)
    if style.clipped and values.get("overflow") != "hidden":
        style = replace(style, clipped=False)
    return style


@lru_cache(maxsize=8192)
def _parse_declaration(declaration: str) -> tuple[str, str, Style] | None:
    """Return the property, its value and its style, or None if it has no bearing on visibility."""
    name, _, value = declaration.partition(":")
    name, value = name.strip(), value.partition("!")[0].strip()
    style = _property_style(name, value)
    return (name, value, style) if style is not UNSTYLED or name in ("position", "overflow") else None


def _property_style(name: str, value: str) -> Style:
    match name:
        case "display":
            return Style(undisplayed=value == "none")
        case "visibility":
            return Style(invisible=value in ("hidden", "collapse"))
        case "opacity":
            number = _LENGTH.fullmatch(value)
            return Style(faded=bool(number and not number[2] and float(number[1]) < _FAINTEST_OPACITY))
        case "font-size":
            return Style(tiny=_is_between(value, 0, _SMALLEST_LEGIBLE_PIXELS))
        case "font":
            size, _, family = value.partition(" ")
            return Style(tiny=bool(family) and _is_between(size.split("/")[0], 0, _SMALLEST_LEGIBLE_PIXELS))
        case "zoom" | "transform" | "scale":
            return Style(tiny=False, off_screen=False)
        case "left" | "top" if _is_between(value, float("-inf"), _OFF_SCREEN_PIXELS):
            return Style(off_screen=True)
        case "height" | "max-height" | "width" | "max-width" if _is_between(value, 0, 2):
            return Style(clipped=True)
        case "overflow" if value != "hidden":
            return Style(clipped=False)
        case "position" if value in ("absolute", "fixed"):
            return Style(background=UNKNOWN)  # it may lie over anything
        case "color":
            return Style(colour=TRANSPARENT if value == "transparent" else parse_colour(value))
        case "background" | "background-color" if value not in ("inherit", "transparent", "none"):
            return Style(background=parse_colour(value))
    if name in _MAY_CHANGE_ANYTHING:
        return VISIBLE
    if name in _AFFECT_TEXT_COLOUR or name.endswith("background-clip"):
        return Style(colour=UNKNOWN)
    if name in _AFFECT_BACKGROUND:
        return Style(background=UNKNOWN)
    if name in _ENLARGE_BOX and not _is_between(value, 0, 2):
        return Style(clipped=False)
    return UNSTYLED


def _is_between(length: str, least: float, below: float) -> bool:
    """Return whether a CSS length lies in this range of pixels. A relative length does only if zero."""
    found = _LENGTH.fullmatch(length)
    if not found:
        return False
    number, unit = float(found[1]), found[2]
    if unit in _PIXELS_PER_UNIT:
        return least <= number * _PIXELS_PER_UNIT[unit] < below
    return number == 0 and unit in ("", "em", "rem", "%") and least <= 0 < below


def parse_colour(text: str) -> Colour:
    if found := _HEX.fullmatch(text):
        digits = found[1] if len(found[1]) == len("rrggbb") else "".join(digit * 2 for digit in found[1])
        red, green, blue = bytes.fromhex(digits)
        return red, green, blue
    if found := _RGB.fullmatch(text):
        return int(found[1]), int(found[2]), int(found[3])
    return _NAMED_COLOURS.get(text, UNKNOWN)


@lru_cache(maxsize=4096)
def merged(one: Style, other: Style) -> Style:
    """Merge two styles of unknown precedence. Where they disagree, the text stays visible."""
    fields = [
        theirs if ours is None else ours if theirs in (None, ours) else visible
        for ours, theirs, visible in zip(astuple(one), astuple(other), _VISIBLE_FIELDS, strict=True)
    ]
    return Style(*fields)


@lru_cache(maxsize=4096)
def overridden(weaker: Style, stronger: Style) -> Style:
    """Return `weaker` with every property that `stronger` sets replaced."""
    pairs = zip(astuple(weaker), astuple(stronger), strict=True)
    return Style(*[old if new is None else new for old, new in pairs])


@lru_cache(maxsize=4096)
def as_uncertain(style: Style) -> Style:
    """Weaken a style that may not apply, so that it can show text but cannot hide it."""
    pairs = zip(astuple(style), _VISIBLE_FIELDS, strict=True)
    return Style(*[None if value is None or value is True else visible for value, visible in pairs])
