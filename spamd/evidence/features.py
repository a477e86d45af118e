"""What the models see of a message."""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.evidence import hashing
from spamd.evidence.fields import WORD_FIELDS, Field, field_texts, sender_address
from spamd.evidence.folding import fold
from spamd.evidence.hashing import HASH_BITS, Keys
from spamd.mail.extract import Extract

_TEXT_GRAM_BYTES = 2000
_PADDING_STYLES = "block", "block", "shuffled", "woven"
_WORD_FIELDS = np.array(WORD_FIELDS)
_GRAM_FIELDS = np.arange(Field.SUBJECT_GRAMS, len(Field))
_FIELD_STARTS = np.arange(len(Field) + 1, dtype=np.uint32) << HASH_BITS


class Features(NamedTuple):
    keys: Keys  # distinct and sorted
    bounds: NDArray[np.intp]  # field f is keys[bounds[f] : bounds[f + 1]]
    words: Keys  # of every word field, with repeats; the text's come first, in order
    text_words: int
    sender: int

    def field(self, first: int, last: int | None = None) -> Keys:
        return self.keys[self.bounds[first] : self.bounds[(last or first) + 1]]


def featurize(messages: Sequence[Extract], authserv_id: str | None = None) -> list[Features]:
    """Several messages at once cost less each, and give the same features as one by one."""
    if not messages:
        return []
    word_texts: list[bytes] = []
    gram_texts: list[bytes] = []
    for message in messages:
        text, *others, subject, headers = map(fold, field_texts(message, authserv_id))
        text, subject = text.lower(), subject.lower()
        word_texts += [text, *map(bytes.lower, others)]
        opening = len(subject.strip()) + 1  # the text starts with the subject, which has its own grams
        gram_texts += [subject, headers, text[opening : opening + _TEXT_GRAM_BYTES]]
    words, bounds = hashing.words(word_texts, np.tile(_WORD_FIELDS, len(messages)))
    pairs = hashing.pairs(words)
    grams, gram_bounds = hashing.grams(gram_texts, np.tile(_GRAM_FIELDS, len(messages)))
    # Overlapping grams repeat each other, so half of them, chosen by hash, are as accurate as all.
    kept = np.flatnonzero(
        (grams & np.uint32(1 << HASH_BITS - 1) == 0) | (grams < _FIELD_STARTS[Field.HEADER_GRAMS])
    )
    grams, gram_at = grams.take(kept), kept.searchsorted(gram_bounds[:: len(_GRAM_FIELDS)]).tolist()
    word_at, text_end = bounds[:: len(WORD_FIELDS)].tolist(), bounds[1 :: len(WORD_FIELDS)].tolist()
    found = []
    for index, message in enumerate(messages):
        start, end = word_at[index], text_end[index]
        own_words = words[start : word_at[index + 1]]
        pieces = own_words, pairs[start : max(start, end - 1)], grams[gram_at[index] : gram_at[index + 1]]
        found.append(_features(pieces, own_words, end - start, zlib.crc32(sender_address(message).encode())))
    return found


def padded(message: Features, padding: Sequence[Features], random: np.random.Generator) -> Features:
    """`message` as it would look with words of other mail: before or after its text, or woven into it."""
    style, before = _PADDING_STYLES[random.integers(len(_PADDING_STYLES))], random.random() < 0.5
    filler = np.concatenate([other.words[: other.text_words] for other in padding])
    filler = (random.permutation(filler) if style == "shuffled" else filler)[: random.integers(100, 800)]
    own = message.words[: message.text_words]
    parts = (filler, own) if before else (own, filler)
    text = np.concatenate(parts)
    if style == "woven":
        turns = len(filler) // random.integers(3, 20)
        turn_of_word = np.concatenate([np.arange(len(part)) * turns // max(1, len(part)) for part in parts])
        text = text[turn_of_word.argsort(kind="stable")]
    own_grams = message.field(Field.TEXT_GRAMS)[: 0 if before else None]
    room = max(0, _TEXT_GRAM_BYTES // 3 - len(own_grams))
    pieces = (
        text,
        hashing.pairs(text),
        message.field(Field.ROUTE, Field.HEADER_GRAMS),
        own_grams,
        padding[0].field(Field.TEXT_GRAMS)[:room],
    )
    return _features(pieces, text, len(text), message.sender)


def readable_words(message: Extract, authserv_id: str | None = None) -> dict[int, str]:
    """The words and word pairs behind a message's keys, spelled as the message spells them."""
    names: dict[int, str] = {}
    for field, text in zip(WORD_FIELDS, field_texts(message, authserv_id), strict=False):
        spelled = [word for chunk in text.split() for word in _spellings(chunk)]
        keys, _ = hashing.words([fold(text).lower()], np.array([field]))
        names.update(zip(keys.tolist(), spelled, strict=True))
        if field == Field.WORDS:
            phrases = map(" ".join, pairwise(spelled))
            names.update(zip(hashing.pairs(keys).tolist(), phrases, strict=True))
    return names


def _spellings(chunk: str) -> list[str]:
    folded = [fold(character).lower() for character in chunk]
    source = [index for index, piece in enumerate(folded) for _ in piece]
    starts, ends = hashing.spans(b" " + b"".join(folded) + b" ")
    return [
        chunk[source[start - 1] : source[end - 2] + 1].lower()
        for start, end in zip(starts, ends, strict=True)
    ]


def _features(pieces: Sequence[Keys], words: Keys, text_words: int, sender: int) -> Features:
    keys = hashing.distinct(np.concatenate(pieces))
    return Features(keys, keys.searchsorted(_FIELD_STARTS), words, text_words, sender)
