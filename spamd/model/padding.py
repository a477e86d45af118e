"""Good-word augmentation: copies of spam, padded with words of good mail, as samples for calibration."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from spamd.evidence import tokens
from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.tokens import HASH_BITS, Keys
from spamd.model import parameters

_STYLES = "block", "shuffled", "woven", "woven"
_WORDS = 100, 600  # the fewest and the most
_WOVEN_RUN_WORDS = 3, 20
_HAM_KEPT, _HAM_PER_COPY = 64, 8
_TEXT_GRAMS = 666  # about as many as a long text has
_FIELD_STARTS = np.arange(len(Field) + 1, dtype=np.uint32) << HASH_BITS


class GoodWordAugmenter:
    def __init__(self) -> None:
        self._ham: deque[Features] = deque(maxlen=_HAM_KEPT)

    @cached_property
    def _random(self) -> "np.random.Generator":
        """Made at first use, since a command that only judges need not import numpy.random."""
        return np.random.default_rng(0)

    def remember(self, ham: Sequence[Features]) -> None:
        self._ham.extend(ham)

    def padded_copies(self, spam: Sequence[Features]) -> list[Features]:
        if not self._ham:
            return []
        return [self._padded(message) for message in spam if self._random.random() < parameters.PADDED_SHARE]

    def _padded(self, message: Features) -> Features:
        """Return the message with words of other mail before or after its text, or woven into it."""
        random = self._random
        ham = [self._ham[index] for index in random.integers(len(self._ham), size=_HAM_PER_COPY)]
        style = _STYLES[random.integers(len(_STYLES))]
        filler_first = random.random() < 0.5
        filler = np.concatenate([other.words[: other.text_words] for other in ham])
        if style == "shuffled":
            filler = random.permutation(filler)
        filler = filler[: random.integers(*_WORDS)]
        own = message.words[: message.text_words]
        parts = (filler, own) if filler_first else (own, filler)
        if style == "woven":
            text = _woven(parts, turns=len(filler) // int(random.integers(*_WOVEN_RUN_WORDS)))
        else:
            text = np.concatenate(parts)
        # Grams come from the start of the text, so filler in front pushes the message's own out.
        own_grams = message.keys[:0] if filler_first else message.field(Field.TEXT_GRAMS)
        filler_grams = ham[0].field(Field.TEXT_GRAMS)[: max(0, _TEXT_GRAMS - len(own_grams))]
        not_text = message.field(Field.ROUTE, Field.HEADER_GRAMS)
        keys = tokens.distinct(np.concatenate((text, tokens.pairs(text), not_text, own_grams, filler_grams)))
        return message._replace(
            keys=keys, bounds=keys.searchsorted(_FIELD_STARTS), words=text, text_words=len(text)
        )


def _woven(parts: Sequence[Keys], turns: int) -> Keys:
    """The parts take turns, each giving an equal run of its words."""
    turn_of_word = np.concatenate([np.arange(len(part)) * turns // max(1, len(part)) for part in parts])
    return np.concatenate(parts)[turn_of_word.argsort(kind="stable")]
