"""A journal entry's sketch: 128 bytes from which to tell how much of two texts is the same.

The hashes of a text's words and word pairs are dealt into bins, and each bin keeps one byte of its
least hash. Two texts agree in about the same share of bins as they have words and pairs in common.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.hashing import HASH_MASK

BINS = 128
BLANK = bytes(BINS)  # like nothing, not even itself

_EMPTY = 0
_FEWEST_KEYS = 8  # a shorter text says too little, so the headers and attachments count too


def sketch_of(message: Features) -> bytes:
    text = message.field(Field.PAIRS, Field.WORDS)
    hashes = np.sort((text if len(text) >= _FEWEST_KEYS else message.keys) & HASH_MASK)
    rest, bins = np.divmod(hashes[::-1], BINS)
    sketch = np.full(BINS, _EMPTY, np.uint8)
    sketch[bins] = rest % 255 + 1  # the least comes last, and so stays
    return sketch.tobytes()


def likeness(sketch: bytes, others: Sequence[bytes]) -> NDArray[np.float64]:
    """For each of the others, from 0 for nothing in common to 1 for the same text."""
    ours = np.frombuffer(sketch, np.uint8)
    theirs = np.frombuffer(b"".join(others), np.uint8).reshape(-1, BINS)
    agreeing = np.count_nonzero((theirs == ours) & (ours != _EMPTY), axis=1)
    used = np.count_nonzero(theirs | ours, axis=1)
    shares: NDArray[np.float64] = agreeing / np.maximum(used, 1)
    return shares
