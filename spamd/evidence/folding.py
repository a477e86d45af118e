"""Reduces text to what a reader sees, so that disguised spellings meet the plain ones.

Case, accents, invisible characters, styled alphabets and look-alike letters all fold away. Folding
is per character, so its time is linear whatever the input. Look-alikes are Unicode's confusables (UTS 39).
"""

import codecs
import re
import unicodedata
from functools import cache
from typing import cast

_STYLED_LATIN = re.compile(
    r"LATIN (?:(?:SMALL|CAPITAL) )?LETTER (?:SMALL CAPITAL |DOTLESS |SCRIPT )?([A-Z])(?: WITH .*)?$"
)
_BLANK_LETTERS = frozenset("\u115f\u1160\u3164\uffa0\u2800")
# In these scripts each character becomes a word, and word pairs supply the bigrams.
_SPACELESS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "YI ")
_FOLD_THE_REST = "spamd.fold"
_MAX_REMEMBERED = 50_000


class _Table(dict[int, str]):
    def __missing__(self, code: int) -> str:
        folded = "".join(map(_fold_character, unicodedata.normalize("NFKD", chr(code))[:4]))
        if len(self) < _MAX_REMEMBERED:
            self[code] = folded
        return folded


_TABLE = _Table()


def fold(text: str) -> bytes:
    """Folded UTF-8. ASCII keeps its case, for the caller to count before lowering it."""
    return text.encode("ascii", _FOLD_THE_REST)


def _fold_run(error: UnicodeError) -> tuple[bytes, int]:
    run = cast(UnicodeEncodeError, error)
    return run.object[run.start : run.end].translate(_TABLE).encode(), run.end


# As an error handler, it is called only for what is not ASCII; the rest is copied at C's speed.
codecs.register_error(_FOLD_THE_REST, _fold_run)


def _fold_character(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if category[0] == "C" or character in _BLANK_LETTERS:
        return ""
    if category[0] == "M" and name.startswith(("COMBINING", "VARIATION", "MONGOLIAN FREE")):
        return ""
    if category[0] == "Z":
        return " "
    if category[0] == "P":
        return "'" if character in "‘’" else " "
    if twin := _plain_letter(character):
        return twin.upper() if character.isupper() else twin
    if category[0] == "S" or name.startswith(_SPACELESS):
        return f" {character} "
    if category[0] == "L" and (twin := _look_alike(character)):
        return twin.upper() if character.isupper() else twin
    return character.casefold()


def _plain_letter(character: str) -> str | None:
    """The small ASCII letter that this is a form of: o for ø, a for ᴀ or 🅰."""
    styled = _STYLED_LATIN.search(unicodedata.name(character, ""))
    return styled[1].lower() if styled else None


def _look_alike(letter: str) -> str | None:
    """The ASCII letter that it resembles; failing that its other case's, so that both fold alike."""
    for form in (letter, letter.swapcase(), letter.casefold()):
        for other in _confusables().get(form, ()):
            if other["c"].isascii() and len(twin := other["c"].lower()) == 1 and twin.isalpha():
                # The data files every upright stroke under l, but a capital one passes for I.
                return "i" if twin == "l" and form.isupper() else twin
    return None


@cache
def _confusables() -> dict[str, list[dict[str, str]]]:
    """Slow to load, and most mail has no letter that needs it."""
    from confusable_homoglyphs.confusables import confusables_data  # type: ignore[import-untyped]

    return cast(dict[str, list[dict[str, str]]], confusables_data)


def preload() -> None:
    _confusables()
