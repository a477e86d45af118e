"""Makes a correction stick to its message and to near copies, and to nothing else.

A pin holds the smallest hashes of a text's words and word pairs. Two such sketches estimate how
much of their texts is the same.
"""

import numpy as np

from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.hashing import HASH_MASK, Keys
from spamd.model.personal import EVERYONE
from spamd.model.tables import SKETCH, Tables

_FEWEST_KEYS = 8
_ALIKE_FROM_SAME_SENDER = 0.5
_ALIKE_FROM_ANYONE = 0.7


def add(tables: Tables, user: int, message: Features, spam: bool) -> None:
    sketch = _sketch(message)
    order = int(tables.pins_made[0]) + 1
    place = order % len(tables.pins)
    tables.pins[place] = np.pad(sketch, (0, SKETCH - len(sketch))), user, message.sender, spam, order
    tables.pin_index[_places(tables, user, sketch)] = place
    tables.pins_made += 1


def find(tables: Tables, user: int, message: Features) -> bool | None:
    """The label of this user's latest correction of a near copy, if there is one."""
    if not tables.pins_made[0]:
        return None
    sketch = _sketch(message)
    candidates = tables.pin_index.take(_places(tables, user, sketch)).tolist()
    pins = [tables.pins[place] for place in set(candidates) if candidates.count(place) > len(sketch) // 8]
    for pin in sorted(pins, key=lambda pin: -int(pin["order"])):
        if not pin["order"] or pin["user"] != user:
            continue
        ours, theirs = set(sketch.tolist()), set(pin["sketch"].tolist()) - {0}
        sample = set(sorted(ours | theirs)[:SKETCH])
        alike = len(sample & ours & theirs) / max(1, len(sample))
        if pin["sender"] == message.sender and alike >= _ALIKE_FROM_SAME_SENDER:
            return bool(pin["spam"])
        if pin["spam"] and alike >= _ALIKE_FROM_ANYONE:  # never ham: phishing copies wanted mail
            return True
    return None


def verdict(tables: Tables, user: int, message: Features) -> bool | None:
    """A user's own corrections come before the operator's."""
    own = find(tables, user, message) if user != EVERYONE else None
    return find(tables, EVERYONE, message) if own is None else own


def _sketch(message: Features) -> Keys:
    text = message.field(Field.PAIRS, Field.WORDS)
    hashes = (text if len(text) >= _FEWEST_KEYS else message.keys) & HASH_MASK
    hashes.sort()
    return hashes[:SKETCH]


def _places(tables: Tables, user: int, sketch: Keys) -> Keys:
    return (sketch ^ np.uint32(user)) & np.uint32(len(tables.pin_index) - 1)
