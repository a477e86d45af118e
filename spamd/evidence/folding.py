"""Reduces text to what a reader sees, so that disguised spellings meet the plain ones.

Case, accents, invisible characters, styled alphabets and look-alike letters all fold away. Folding
is per character, so its time is linear whatever the input.
"""

import codecs
import re
import unicodedata
from typing import cast

_LOOK_ALIKES = dict(
    zip(
        "авекмнорстухѕіјԁԛԝһӏүѵьпгαβεζηικμνορτυχγωϲϳօոսհցզıɑɡɩ",
        "abekmhopctyxsijdqwhlyvbnrabeznikmvoptuxywcjonuhgqiagi",
        strict=True,
    )
) | {"Η": "h", "Ν": "n", "Υ": "y"}  # capitals that resemble another letter than their small forms
_STYLED_LATIN = re.compile(r"LATIN (?:(?:SMALL|CAPITAL) )?LETTER (?:SMALL CAPITAL )?([A-Z])(?: WITH .*)?$")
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
    styled = _STYLED_LATIN.search(name)
    twin = styled[1].lower() if styled else _LOOK_ALIKES.get(character)
    if twin := twin or _LOOK_ALIKES.get(character.casefold()):
        return twin.upper() if character.isupper() else twin
    if category[0] == "Z":
        return " "
    if category[0] == "P":
        return "'" if character in "‘’" else " "
    if category[0] == "S" or name.startswith(_SPACELESS):
        return f" {character} "
    return character.casefold()
