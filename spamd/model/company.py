"""Tells a kind of mail that the model has wrong from labels that are wrong.

Slips fall at random, so what they share, the other label has far more often. If doubted lessons keep
sharing words that the other label hardly has, they are no slips. Without this, good mail that closely
resembles some spam could be doubted for ever, however often it was taught.
"""

import numpy as np
from numpy.typing import NDArray

from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.model import votes
from spamd.model.tables import HAM, SPAM, Tables

_FEWEST_LESSONS = 4  # with one word
_FEWEST_WORDS = 2
_MOST = np.iinfo(np.uint8).max


class Company:
    def __init__(self, slots: int) -> None:
        self.counts = np.zeros((2, slots), np.uint8)  # of doubted lessons, by label and word

    def add(self, tables: Tables, message: Features, spam: bool) -> None:
        where = _slots(tables, message)
        self.counts[int(spam), where] = np.minimum(self.counts[int(spam), where], _MOST - 1) + 1

    def vouches_for(self, tables: Tables, message: Features, spam: bool) -> bool:
        where = _slots(tables, message)
        doubted, against = self.counts[int(spam), where], tables.rows[where, HAM if spam else SPAM]
        shared_words = (doubted >= _FEWEST_LESSONS) & (doubted >= 2 * against)
        return int(shared_words.sum()) >= _FEWEST_WORDS


def _slots(tables: Tables, message: Features) -> NDArray[np.intp]:
    return votes.slots(tables, message.field(Field.WORDS, Field.LINKS))
