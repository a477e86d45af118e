"""Finds the words behind a message's keys, for explanations. Any extract is accepted."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from spamd.evidence import hashing
from spamd.evidence.detection import detect
from spamd.evidence.fields import WORD_FIELDS, Field, field_texts
from spamd.evidence.folding import fold
from spamd.mail.extract import Extract

# Not str.split: it also cuts at control characters such as U+0085, which folding drops within a word.
_CHUNK = re.compile(r"[^ \t\r\n]+")


def readable_words(message: Extract) -> dict[int, str]:
    """The words and word pairs behind a message's keys, spelled as the message spells them."""
    names: dict[int, str] = {}
    for field, text in zip(WORD_FIELDS, field_texts(message, detect(message).signs), strict=False):
        spelled = [word for chunk in _CHUNK.findall(text) for word in _spellings(chunk)]
        keys, _ = hashing.words([fold(text).lower()], np.array([field]))
        names.update(zip(keys.tolist(), spelled, strict=True))
        if field == Field.WORDS:
            phrases = map(" ".join, pairwise(spelled))
            names.update(zip(hashing.pairs(keys).tolist(), phrases, strict=True))
    return names


def _spellings(chunk: str) -> Iterator[str]:
    """The words in a run of text without spaces, each as it stood before folding."""
    if chunk.isascii() and chunk.isalnum():
        yield chunk.lower()
        return
    folded = [fold(character).lower() for character in chunk]
    character_of_byte = [index for index, piece in enumerate(folded) for _ in piece]
    starts, ends = hashing.spans(b" " + b"".join(folded) + b" ")
    first_bytes, last_bytes = starts - 1, ends - 2  # less the leading space; ends are exclusive
    for first, last in zip(first_bytes, last_bytes, strict=True):
        yield chunk[character_of_byte[first] : character_of_byte[last] + 1].lower()
