"""Each user's disagreements with the shared model, as sparse weights in one bounded table.

A slot remembers whose weight it holds, so users don't see each other's. When the table is crowded a
new weight replaces an old one.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.hashing import HASH_BITS
from spamd.model import votes
from spamd.model.counts import Floats
from spamd.model.tables import HAM, SPAM, Tables

EVERYONE = 0

_MOST_RARITY = 3.0
_MOST_CHANGE = 40.0
_LEAST_LENGTH = 0.2
# "This newsletter" mostly means who sent it.
_EMPHASIS = np.ones(len(Field))
_EMPHASIS[[Field.SENDER, Field.ROUTE, Field.FORM]] = 1.5, 0.5, 0.25


def user_key(name: str) -> int:
    digest = hashlib.blake2s(name.encode(errors="replace"), digest_size=4).digest()
    return int.from_bytes(digest) | 1 << 31 if name else EVERYONE


def register(tables: Tables, user: int) -> None:
    tables.users[user % len(tables.users)] = True


def is_known(tables: Tables, user: int) -> bool:
    return user != EVERYONE and bool(tables.users[user % len(tables.users)])


def shift(tables: Tables, user: int, message: Features) -> float:
    _, weights, values = _view(tables, user, message)
    return float(weights @ values)


def adjust(tables: Tables, user: int, message: Features, change: float) -> None:
    """The smallest update that moves this message's log-odds by `change`."""
    where, weights, values = _view(tables, user, message)
    length = max(values @ values, _LEAST_LENGTH)  # a message of common tokens alone teaches little
    tables.personal_weights[where] = weights + values * np.clip(change, -_MOST_CHANGE, _MOST_CHANGE) / length
    tables.personal_users[where] = user >> 16


def _view(tables: Tables, user: int, message: Features) -> tuple[NDArray[np.uint32], Floats, Floats]:
    keys = message.field(Field.PAIRS, Field.FORM)
    where = (keys ^ np.uint32(user)) & np.uint32(len(tables.personal_users) - 1)
    own = tables.personal_users.take(where) == user >> 16
    rows = votes.lookup(tables, keys)
    # Tokens that most mail has would carry the lesson over to unrelated mail.
    rarity = np.log((tables.messages.sum() + 2) / (rows[:, HAM] + rows[:, SPAM] + 1))
    values = np.clip(rarity, 0, _MOST_RARITY) ** 2 / _MOST_RARITY**2
    scale = _EMPHASIS / np.sqrt(np.diff(message.bounds) + 1)
    return (
        where,
        tables.personal_weights.take(where).astype(np.float64) * own,
        values * scale.take(keys >> HASH_BITS),
    )
