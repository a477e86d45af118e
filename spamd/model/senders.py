"""Records of senders: the site's, of each address that DKIM or DMARC proves, and each user's own.

A forgery has the words of the mail that it imitates, so junking it makes those words look bad. But it
cannot have the proof, so it has a record of its own. So has mail that was addressed to somebody else and
sent on. A good record is a ceiling on what the learned evidence may add.
"""

import math
from typing import NamedTuple

from spamd.evidence.features import Features
from spamd.model import parameters
from spamd.model.lessons import EVERYONE, Lesson
from spamd.model.tables import Tables

_SENT_ON, _FORGED = "addressed-elsewhere", "dmarc-fail"

SenderKey = tuple[int, int, bool]  # the address, its proof, and whether the mail was sent on


class SenderRecord(NamedTuple):
    ham: int
    spam: int  # in a user's record: junked on purpose, less one for each message that was kept since

    @property
    def log_odds(self) -> float:
        return math.log((self.spam + 0.5) / (self.ham + 0.5))

    @property
    def is_read(self) -> bool:
        """Whether a user keeps this sender's mail. One junked message may be a slip; a second is not."""
        return self.ham > self.spam and self.spam < 2

    @property
    def is_disliked(self) -> bool:
        """Whether more was junked in a row than slips explain. Their longest run grows as the log of all."""
        return self.spam >= max(parameters.JUNKED_TO_DISLIKE, parameters.SLIPS_PER_LOG * math.log1p(self.ham))


def record_of(tables: Tables, user: int, message: Features) -> SenderRecord:
    """Return that user's record of the sender, or for EVERYONE the site's."""
    place, key = _locate(tables, user, message)
    found_key, ham, spam = tables.senders.item(place)
    return SenderRecord(ham, spam) if found_key == key else SenderRecord(0, 0)


def vouching_key(message: Features) -> SenderKey | None:
    """Return what two messages must share for one to vouch for the other. A forgery has nothing."""
    return _key(message) if message.sender and _FORGED not in message.signs else None


def ceiling(tables: Tables, user: int, message: Features, spam_left_out: int = 0) -> float:
    """Return the highest log-odds that learned evidence may give it. Infinite without a good record."""
    found = math.inf
    if message.proven:
        ham, spam = record_of(tables, EVERYONE, message)
        site = SenderRecord(ham, max(0, spam - spam_left_out))
        if site.ham > site.spam:
            found = site.log_odds + parameters.SENDER_CEILING
    if user != EVERYONE and (own := record_of(tables, user, message)).is_read:
        found = min(found, own.log_odds + parameters.OWN_CEILING)
    return found


def is_disliked(tables: Tables, user: int, message: Features) -> bool:
    return user != EVERYONE and record_of(tables, user, message).is_disliked


def note_for_site(tables: Tables, message: Features, spam: bool, change: int = 1) -> None:
    """Count a lesson, or with a `change` of -1 take it back."""
    if message.proven:
        _add(tables, EVERYONE, message, spam, change)


def note_for_user(tables: Tables, user: int, message: Features, lesson: Lesson) -> None:
    is_deliberate = lesson.authority.is_deliberate
    # A forgery that was left in the inbox must not vouch for the next one.
    needs_intent = lesson.spam or _FORGED in message.signs
    if not message.sender or (needs_intent and not is_deliberate):
        return
    _add(tables, user, message, lesson.spam, 1)
    if not lesson.spam:
        forgiven = record_of(tables, user, message).spam if is_deliberate else 1
        _add(tables, user, message, True, -forgiven)


def _key(message: Features) -> SenderKey:
    return message.sender, message.proven, _SENT_ON in message.signs


def _locate(tables: Tables, user: int, message: Features) -> tuple[int, int]:
    """Return a place in the table, and the key that tells this record from others that fall there."""
    mixed = 0
    for part in (user + 1, *_key(message)):
        mixed = (mixed ^ part) * 0x9E3779B97F4A7C15 % (1 << 64)
    return (mixed >> 32) % len(tables.senders), mixed & 0xFFFFFFFF


def _add(tables: Tables, user: int, message: Features, spam: bool, change: int) -> None:
    """Where two records want one place, the one with more lessons keeps it."""
    place, key = _locate(tables, user, message)
    found_key, *counts = tables.senders.item(place)
    if found_key != key:
        if change <= 0 or sum(counts) > change:
            return
        counts = [0, 0]
    counts[spam] = max(0, counts[spam] + change)
    tables.senders[place] = key, *counts
