"""Which words are worth quoting to a person: not stop words, codes or pieces."""

import unicodedata
from collections.abc import Iterable
from functools import cache

_SHORTEST, _LONGEST = 3, 24
_SPACELESS_WIDTHS = ("W", "F")  # East Asian characters, which are read in pairs
_FEWEST_HITS = 3  # of a language's stop words, to take a text for that language


def stop_words_for(words: Iterable[str]) -> frozenset[str]:
    """Those of English, which all mail has some of, and of the other language that fits `words` best."""
    by_language, distinct = _stop_words(), set(words)
    english = by_language["english"]
    distinct -= english
    likeliest = max(by_language.values(), key=lambda listed: len(listed & distinct))
    return english | likeliest if len(likeliest & distinct) >= _FEWEST_HITS else english


def quotable(token: str, stop_words: frozenset[str]) -> str | None:
    """A word, or a pair of words with a space between, as it would be quoted; None if it would not be."""
    pieces = token.split(" ")
    word = "".join(pieces)
    if word in stop_words or not all(unicodedata.category(letter)[0] in "LM" for letter in word):
        return None
    if len(pieces) > 1:
        are_characters = len(word) == len(pieces)
        is_spaceless = all(unicodedata.east_asian_width(letter) in _SPACELESS_WIDTHS for letter in word)
        return word if are_characters and is_spaceless else None
    return word if _SHORTEST <= len(word) <= _LONGEST else None


@cache
def _stop_words() -> dict[str, frozenset[str]]:
    from stop_words import AVAILABLE_LANGUAGES, get_stop_words

    found = {language: set(get_stop_words(language)) for language in AVAILABLE_LANGUAGES}
    # Tokens end at an apostrophe, so "doesn't" is met as "doesn".
    found["english"] |= {word.partition("'")[0] for word in found["english"]}
    found["english"].add("https")  # the list has http and www
    return {language: frozenset(words) for language, words in found.items()}
