"""Decides whether an unread copy is now clearly in the wrong place. No I/O. Start at `reconsider`.

One user's lessons do move the shared model, so a new score alone moves nothing. It must be backed by
reports on similar mail: the recipient's, the operator's, or those of two other users.

For each sweep the caller supplies `Reports`, made of the ledger's standing deliberate lessons of the last
`REPORTS_WITHIN` seconds: `latest_reports` chooses among them, so that only those need be featurized.

For each copy it supplies an `UnreadCopy`, and a `Decision` that is made as on arrival: from the journal's
extract and wire signs, for that recipient, with today's model and rules, and with the facts that it has a
virus or GTUBE. The model must not be ahead of the ledger from which `UnreadCopy.lessons` were read.

The caller sees to the rest: that the copy is unread, untouched and recent, and that it moves only once.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from spamd.config.settings import Thresholds
from spamd.config.values import DAY
from spamd.evidence import minhash
from spamd.evidence.features import Features
from spamd.model.lessons import OPERATOR, LabelSource, Lesson
from spamd.policy import overrides
from spamd.policy.decision import Action, Decision

REPORTS_WITHIN = 7 * DAY
_REPORTS_OF_EACH = 500  # owner, so that nobody can crowd out the others
_SIMILAR = 0.3


class Place(StrEnum):
    INBOX = "inbox"
    JUNK = "junk"
    HOLD = "hold"


class UnreadCopy(NamedTuple):
    """One user's copy of a message."""

    place: Place
    users: Collection[str]  # the names under which its recipient teaches: `Recipient.users`
    features: Features
    lessons: Sequence[Lesson]  # everybody's that stand on this message: `TaughtMessage.lessons`
    arrived: float  # this and the next two are from the journal
    arrival_probability: float | None  # `RecipientOutcome.model_probability`
    arrival_reason: str | None  # `RecipientOutcome.reason`


class Report(NamedTuple):
    """A deliberate lesson: a correction or training."""

    owner: str
    spam: bool
    time: float
    features: Features


class Move(NamedTuple):
    to: Place  # the inbox or Junk
    reason: str  # a clause for the journal; it names no other user


class _StoredLesson(Protocol):
    """The part of a ledger's event that tells whether it is a report."""

    @property
    def owner(self) -> str: ...
    @property
    def authority(self) -> int: ...


_Stored = TypeVar("_Stored", bound=_StoredLesson)


def latest_reports(latest_first: Iterable[_Stored]) -> list[_Stored]:
    """Return those of the ledger's standing lessons that are to become reports."""
    taken: Counter[str] = Counter()
    found = []
    for lesson in latest_first:
        if LabelSource(lesson.authority).is_deliberate and taken[lesson.owner] < _REPORTS_OF_EACH:
            taken[lesson.owner] += 1
            found.append(lesson)
    return found


class Reports:
    """What people have lately said of mail. It keeps no features, so `reports` may be a generator."""

    def __init__(self, reports: Iterable[Report]) -> None:
        self._labels: list[tuple[str, bool]] = []
        self._minhashes: list[bytes] = []
        for report in reports:
            self._labels.append((report.owner, report.spam))
            self._minhashes += minhash.minhashes_of([report.features])

    def reporters(self, message: Features, spam: bool) -> set[str]:
        """Return who has given similar mail that label."""
        [own] = minhash.minhashes_of([message])
        similar = np.flatnonzero(minhash.similarity(own, self._minhashes) >= _SIMILAR)
        return {owner for owner, label in map(self._labels.__getitem__, similar) if label == spam}


def reconsider(copy: UnreadCopy, decision: Decision, thresholds: Thresholds, reports: Reports) -> Move | None:
    """Return where the copy belongs and why, or None if it stays. `thresholds` are its recipient's."""
    verdict, to_junk = decision.verdict, copy.place is Place.INBOX
    if verdict.label != ("spam" if to_junk else "ham"):
        return None
    if not to_junk and decision.action is not Action.DELIVER:
        return None
    target = Place.JUNK if to_junk else Place.INBOX
    if verdict.reason:
        is_new = verdict.reason != copy.arrival_reason
        return Move(target, overrides.cause(verdict.reason, is_by_sender=False)) if is_new else None
    if any(each.owner in copy.users or each.authority == LabelSource.AUTOLEARN for each in copy.lessons):
        return None
    reporters, label = reports.reporters(copy.features, to_junk), "spam" if to_junk else "good mail"
    if not reporters.isdisjoint(copy.users):
        return Move(target, f"its recipient marked similar mail as {label}")
    if OPERATOR in reporters:
        return Move(target, f"the operator marked similar mail as {label}")
    if len(reporters) > 1:
        return Move(target, f"{len(reporters)} other users marked similar mail as {label}")
    return None
