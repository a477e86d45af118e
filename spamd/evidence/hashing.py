"""Words, word pairs and byte 4-grams as 32-bit keys, without a Python loop over tokens.

A key is four bits of field above 28 bits of hash, so sorting keys groups them by field.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint32]

HASH_BITS = 28
HASH_MASK = np.uint32((1 << HASH_BITS) - 1)

_LETTERS = frozenset(b"abcdefghijklmnopqrstuvwxyz0123456789_" + bytes(range(128, 256)))
_SIGNS = frozenset(b"!$%?*#=@")  # each is a word by itself
_KINDS = bytes(1 if byte in _LETTERS else 2 if byte in _SIGNS else 0 for byte in range(256))
_FIRST_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_MIX = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_MIX32 = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)
_SALTS = np.array([field << HASH_BITS | field * 0x9E3779B & int(HASH_MASK) for field in range(16)], np.uint32)


def spans(text: bytes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each word of lower-case `text` starts and ends. `text` starts and ends with a space."""
    kinds = np.frombuffer(text.translate(_KINDS), np.uint8)
    edges = np.flatnonzero(kinds[1:] != kinds[:-1]) + 1
    is_word = np.flatnonzero(kinds.take(edges) != 0)
    return edges.take(is_word), edges.take(is_word + 1)


def words(texts: Sequence[bytes], fields: NDArray[np.intp]) -> tuple[Keys, NDArray[np.intp]]:
    """The words of all texts in order, and the index at which each text's words start and end.

    A word is known by its length and its first and last eight bytes.
    """
    joined = b" ".join([b"", *texts, b" " * 8])
    starts, ends = spans(joined)
    sizes = ends - starts
    eights = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))
    mask = _FIRST_BYTES.take(sizes, mode="clip")
    hashes = (eights[starts] & mask) * _MIX[0] + sizes.view(np.uint64)
    hashes ^= hashes >> np.uint64(32)
    hashes += eights[np.maximum(ends - 8, starts)] & mask
    hashes *= _MIX[1]
    bounds = starts.searchsorted(np.cumsum([0, *(len(text) + 1 for text in texts)]))
    keys = (hashes >> np.uint64(64 - HASH_BITS)).astype(np.uint32)
    return keys ^ _SALTS.take(fields).repeat(bounds[1:] - bounds[:-1]), bounds


def pairs(keys: Keys) -> Keys:
    """Each word with the next one. Their field is 0."""
    return _scramble(keys[:-1] * _MIX32[1] + keys[1:])


def grams(texts: Sequence[bytes], fields: NDArray[np.intp]) -> tuple[Keys, NDArray[np.intp]]:
    """The 4-grams of all texts, and the bounds of each text's, as `words` gives them."""
    fours = [np.ndarray(max(0, len(text) - 3), "<u4", text, strides=(1,)) for text in texts]
    sizes = [len(own) for own in fours]
    return _scramble(np.concatenate(fours)) ^ _SALTS.take(fields).repeat(sizes), np.cumsum([0, *sizes])


def _scramble(values: Keys) -> Keys:
    mixed = values * _MIX32[0]
    mixed ^= mixed >> np.uint32(15)
    mixed *= _MIX32[1]
    mixed >>= np.uint32(32 - HASH_BITS)
    return mixed


def distinct(keys: Keys) -> Keys:
    """Sorts `keys` in place. Several times faster than np.unique on a message's worth."""
    keys.sort()
    keep = np.empty(len(keys), np.bool_)
    keep[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=keep[1:])
    return keys.compress(keep)
