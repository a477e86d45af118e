"""The one place that decides a lesson's kind: training, correction or inference.

It matters because a correction is pinned and counted as a mistake of ours, and because training and
corrections outrank any inference.
"""

import time
from enum import Enum, auto

from spamd.model.lessons import Authority
from spamd.model.trainer import MINIMUM_OF_EACH
from spamd.store.ledger import Selection
from spamd.store.store import Store

# Messages that are handed in together were picked by hand if they are few beside the store.
MOST_PICKED_BY_HAND = 100
_ALWAYS_FEW = 5
_FEW_SHARE_OF_STORE = 0.1
_SAME_RUN_SECONDS = 60


class Ground(Enum):
    """What a lesson rests on."""

    USERS_ACT = auto()  # a move, a keyword or a word on a verdict, against where the message was
    HANDED_IN = auto()  # given with its label: to a command, the library, spamc or a labelled folder
    OTHER_FILTER = auto()  # a mail client or an earlier filter may have done it with nobody looking
    LEFT_ALONE = auto()  # it was read and kept
    OUR_VERDICT = auto()  # we flagged it, and nobody objected


def kind_of(ground: Ground, *, in_bulk: bool = False) -> Authority:
    match ground:
        case Ground.USERS_ACT:
            return Authority.CORRECTION
        case Ground.HANDED_IN:
            return Authority.TRAINING if in_bulk else Authority.CORRECTION
        case Ground.OTHER_FILTER | Ground.LEFT_ALONE:
            return Authority.INFERENCE
        case Ground.OUR_VERDICT:
            return Authority.ECHO


def is_bulk(store: Store, messages: int) -> bool:
    """Whether so many messages, handed in together, are training."""
    if messages > MOST_PICKED_BY_HAND:
        return True
    ham, spam = store.ledger.counts()
    if min(ham, spam) < MINIMUM_OF_EACH:
        return True  # there have been no verdicts to correct
    return messages > max(_ALWAYS_FEW, _FEW_SHARE_OF_STORE * (ham + spam))


def is_part_of_bulk(store: Store, identity: bytes, *, spam: bool, owner: str, source: str) -> bool:
    """For a message that comes alone: a program that hands in many, one by one, is training too."""
    earlier = store.ledger.history(Selection([identity]))
    if any(event.standing and bool(event.spam) != spam for event in earlier):
        return False  # somebody has looked at this message, and disagrees
    since = time.time() - _SAME_RUN_SECONDS
    latest = store.ledger.history(Selection(), 2 * MOST_PICKED_BY_HAND)
    same_run = [event for event in latest if (event.owner, event.source) == (owner, source)]
    return is_bulk(store, 1 + sum(event.time > since for event in same_run))
