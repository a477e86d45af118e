"""Words, word pairs and byte 4-grams as 32-bit keys, without a Python loop over tokens.

A key is four bits of field above 28 bits of hash, so sorting keys groups them by field.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint32]

HASH_BITS = 28
HASH_MASK = np.uint32((1 << HASH_BITS) - 1)

_LETTERS = frozenset(b"abcdefghijklmnopqrstuvwxyz0123456789_" + bytes(range(128, 256)))
_SYMBOLS = frozenset(b"!$%?*#=@")  # each is a word by itself
_SPACE, _LETTER, _SYMBOL = range(3)
_KINDS = bytes(
    _LETTER if byte in _LETTERS else _SYMBOL if byte in _SYMBOLS else _SPACE for byte in range(256)
)
# For each size up to eight, the mask that keeps that many bytes.
_FIRST_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
# Odd multipliers whose bits are well spread, as in SplitMix64 and MurmurHash3.
_MIX = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_MIX32 = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)
# Each puts its field in the top bits, and gives a word another table slot in every field.
_SALTS = np.array([field << HASH_BITS | field * 0x9E3779B & int(HASH_MASK) for field in range(16)], np.uint32)


def spans(text: bytes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each word of lower-case `text` starts and ends. `text` starts and ends with a space."""
    kinds = np.frombuffer(text.translate(_KINDS), np.uint8)
    [edges] = (kinds[1:] != kinds[:-1]).nonzero()
    edges += 1
    [word_edges] = (kinds.take(edges) != _SPACE).nonzero()
    return edges.take(word_edges), edges[1:].take(word_edges)


def words(texts: Sequence[bytes], fields: NDArray[np.intp]) -> tuple[Keys, NDArray[np.intp]]:
    """The words of all texts in order, and the index at which each text's words start and end.

    A word is known by its length and its first and last eight bytes.
    """
    joined = b" ".join([b"", *texts, b" " * 8])
    starts, ends = spans(joined)
    sizes = ends - starts
    eight_bytes_at = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))
    heads = eight_bytes_at[starts]
    heads &= _FIRST_BYTES.take(sizes, mode="clip")
    hashes = heads * _MIX[0]
    hashes += sizes.view(np.uint64)
    hashes ^= hashes >> np.uint64(32)
    tails = heads  # a short word's last bytes are its first, and few words are long
    [long] = (sizes > 8).nonzero()
    tails[long] = eight_bytes_at[ends.take(long) - 8]
    hashes += tails
    hashes *= _MIX[1]
    hashes >>= np.uint64(64 - HASH_BITS)
    keys = hashes.astype(np.uint32)
    bounds = starts.searchsorted([0, *accumulate(len(text) + 1 for text in texts)])
    keys ^= _SALTS.take(fields).repeat(bounds[1:] - bounds[:-1])
    return keys, bounds


def pairs(keys: Keys) -> Keys:
    """Each word with the next one. Their field is 0."""
    return _scramble(keys[:-1] * _MIX32[1] + keys[1:])


def grams(texts: Sequence[bytes], fields: NDArray[np.intp]) -> tuple[Keys, NDArray[np.intp]]:
    """The 4-grams of all texts, and the bounds of each text's, as `words` gives them."""
    fours = [np.ndarray(max(0, len(text) - 3), "<u4", text, strides=(1,)) for text in texts]
    sizes = [len(own) for own in fours]
    keys = _scramble(np.concatenate(fours))
    keys ^= _SALTS.take(fields).repeat(sizes)
    return keys, np.array([0, *accumulate(sizes)])


def _scramble(values: Keys) -> Keys:
    """In place, to HASH_BITS bits that each depend on all of the value's."""
    values *= _MIX32[0]
    values ^= values >> np.uint32(15)
    values *= _MIX32[1]
    values >>= np.uint32(32 - HASH_BITS)
    return values


def distinct(keys: Keys) -> Keys:
    """Sorts `keys` in place. Several times faster than np.unique on a message's worth."""
    keys.sort()
    keep = np.empty(len(keys), np.bool_)
    keep[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=keep[1:])
    return keys.compress(keep)
