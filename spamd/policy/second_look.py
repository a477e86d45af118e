"""Decides whether an unread copy is now clearly in the wrong place. No I/O. Start at `reconsider`.

One user's lessons do move the shared model, so a new score alone moves nothing. It only permits a move that
something else calls for:

- an override, which is always the operator's or the recipient's own;
- reports on similar mail: the recipient's, the operator's, or those of two people, however many each made;
- out of Junk or hold, mail from the same sender that the recipient has read and kept. That is nobody's
  word, so it never seconds another user's report.

For each sweep the caller supplies `Reports`: it passes the ledger's standing lessons of the last
`REPORTS_WITHIN` seconds through `latest_reports`, and makes each a `Report.of`, which it may keep.

For each copy it supplies an `UnreadCopy`, and a `Decision` that is made as on arrival: from the journal's
extract and wire signs, for that recipient, with today's model and rules, and with the facts that it has a
virus or GTUBE. The model must not be ahead of the ledger from which `UnreadCopy.lessons` were read.

The caller sees to the rest: that the copy is unread, untouched and recent, and that it moves only once.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from spamd.config.settings import Thresholds
from spamd.config.values import DAY
from spamd.evidence import minhash
from spamd.evidence.features import Features
from spamd.evidence.tokens import Keys
from spamd.model import bayes, senders
from spamd.model.admission import shared_lesson
from spamd.model.lessons import OPERATOR, LabelSource, Lesson, TaughtMessage
from spamd.model.odds import logit, sigmoid
from spamd.model.senders import SenderKey
from spamd.model.tables import Tables
from spamd.policy import overrides
from spamd.policy.decision import Action, Decision

REPORTS_WITHIN = 2 * DAY
_REPORTS_OF_EACH = 500  # owner and kind of lesson, so that nobody can crowd out the others

# `python -m benchmarks.site_second_look` shows what another value does.
_MARGIN = 0.3  # past the spam threshold, in log-odds: taking good mail out of an inbox is the worse mistake
_NEAR_COPY = 0.5  # in MinHash similarity
_SHARED_TOKENS = 5  # of a copy's telling tokens, that make a reported message similar to it


class Place(StrEnum):
    INBOX = "inbox"
    JUNK = "junk"
    HOLD = "hold"


class UnreadCopy(NamedTuple):
    """One user's copy of a message."""

    place: Place
    users: Collection[str]  # the names under which its recipient teaches: `Recipient.users`
    features: Features
    telling: Keys  # from `telling_tokens`, on the tables that scored it
    lessons: Sequence[Lesson]  # everybody's that stand on this message: `TaughtMessage.lessons`
    arrived: float  # this and the next two are from the journal
    arrival_probability: float | None  # `RecipientOutcome.model_probability`
    arrival_reason: str | None  # `RecipientOutcome.reason`, unless that is another recipient's


class Move(NamedTuple):
    to: Place  # the inbox or Junk
    reason: str  # a clause for the journal; it names no other user


class Report(NamedTuple):
    """What a second look keeps of a lesson. If it is not deliberate, the message was read and kept."""

    owner: str
    spam: bool
    is_deliberate: bool
    time: float
    sender: SenderKey | None
    minhash: bytes
    keys: Keys
    voter: str  # as in Lesson

    @classmethod
    def of(cls, lesson: "StoredLesson", features: Features) -> "Report":
        is_deliberate = LabelSource(lesson.authority).is_deliberate
        [sketch] = minhash.minhashes_of([features]) if is_deliberate else [minhash.BLANK]
        keys = features.keys if is_deliberate else np.zeros(0, np.uint32)
        sender = senders.vouching_key(features)
        voter = lesson.taught_by or lesson.owner
        return cls(lesson.owner, bool(lesson.spam), is_deliberate, lesson.time, sender, sketch, keys, voter)


class StoredLesson(Protocol):
    """The part of a ledger's event that a report is made of."""

    @property
    def message(self) -> Hashable: ...
    @property
    def owner(self) -> str: ...
    @property
    def spam(self) -> int: ...
    @property
    def authority(self) -> int: ...
    @property
    def time(self) -> float: ...
    @property
    def taught_by(self) -> str: ...


_Stored = TypeVar("_Stored", bound=StoredLesson)


def latest_reports(latest_first: Iterable[_Stored]) -> list[_Stored]:
    """Return those of the ledger's standing lessons that are to become reports."""
    taken: Counter[tuple[str, bool]] = Counter()
    relabelled: set[tuple[str, Hashable]] = set()
    found = []
    for lesson in latest_first:
        if (lesson.owner, lesson.message) in relabelled:
            continue
        relabelled.add((lesson.owner, lesson.message))
        is_deliberate = LabelSource(lesson.authority).is_deliberate
        kind = lesson.owner, is_deliberate
        if (is_deliberate or not lesson.spam) and taken[kind] < _REPORTS_OF_EACH:
            taken[kind] += 1
            found.append(lesson)
    return found


class Reports:
    """What people have lately said of mail, and whose mail they have kept."""

    def __init__(self, reports: Iterable[Report]) -> None:
        self._by_label: dict[bool, list[Report]] = {False: [], True: []}
        self._kept: dict[SenderKey, list[Report]] = defaultdict(list)
        for report in reports:
            if report.is_deliberate:
                self._by_label[report.spam].append(report)
            elif report.sender:
                self._kept[report.sender].append(report)

    def reporters(self, copy: UnreadCopy, spam: bool) -> tuple[dict[str, str], dict[str, str]]:
        """Return who gave similar mail that label since the copy arrived, and before: voters by owner.

        An earlier report went into the verdict on arrival, so it counts only if it is of a near copy.
        """
        reports, sender = self._by_label[spam], senders.vouching_key(copy.features)
        [sketch] = minhash.minhashes_of([copy.features])
        similarities = minhash.similarity(sketch, [report.minhash for report in reports])
        since: dict[str, str] = {}
        before: dict[str, str] = {}
        for report, is_near_copy in zip(reports, similarities >= _NEAR_COPY, strict=True):
            if report.time < copy.arrived:
                if is_near_copy:
                    before[report.owner] = report.voter
            elif report.owner not in since:
                vouches_for_sender = not spam and sender is not None and report.sender == sender
                if is_near_copy or vouches_for_sender or _shared(copy.telling, report.keys) >= _SHARED_TOKENS:
                    since[report.owner] = report.voter
        return since, before

    def is_sender_kept(self, copy: UnreadCopy) -> bool:
        """Return whether its recipient has been found, since it arrived, to keep its sender's mail."""
        sender = senders.vouching_key(copy.features)
        kept = self._kept.get(sender, ()) if sender else ()
        return any(report.owner in copy.users and report.time >= copy.arrived for report in kept)


def telling_tokens(tables: Tables, message: Features, place: Place) -> Keys:
    """Return the tokens that no mail which belongs in that place has had. All mail shares the others."""
    return bayes.never_met(tables, message, in_spam=place is not Place.INBOX)


def reconsider(copy: UnreadCopy, decision: Decision, thresholds: Thresholds, reports: Reports) -> Move | None:
    """Return where the copy belongs and why, or None if it stays. `thresholds` are its recipient's."""
    verdict, to_junk = decision.verdict, copy.place is Place.INBOX
    if verdict.label != ("spam" if to_junk else "ham"):
        return None
    if not to_junk and decision.action is not Action.DELIVER:
        return None
    own_lessons = [lesson for lesson in copy.lessons if lesson.owner in copy.users and not lesson.taught_by]
    if any(lesson.authority != LabelSource.AUTOLEARN for lesson in own_lessons):
        return None  # its recipient has dealt with it
    if _is_marked_by_admin(copy, spam=not to_junk):
        return None  # that is a word on this very message, which a rule is not
    reason: str | None
    if verdict.reason:
        reason = overrides.cause(verdict.reason, is_by_sender=False)
    elif _was_placed_by_rule(copy) and _is_clear(copy.arrival_probability, thresholds, spam=to_junk):
        reason = f"it no longer comes under {copy.arrival_reason}"
    elif own_lessons or _is_autolearned(copy) or not _is_clear(verdict.probability, thresholds, spam=to_junk):
        reason = None  # a score that its own lesson went into says nothing new
    else:
        reason = _backing(copy, reports, spam=to_junk)
    return Move(Place.JUNK if to_junk else Place.INBOX, reason) if reason else None


def _is_marked_by_admin(copy: UnreadCopy, *, spam: bool) -> bool:
    """Return whether the operator, or the admin of its recipient's domain, has given it that label."""
    return any(
        lesson.owner == OPERATOR or (lesson.taught_by and lesson.owner in copy.users)
        for lesson in copy.lessons
        if lesson.authority.is_deliberate and lesson.spam == spam
    )


def _was_placed_by_rule(copy: UnreadCopy) -> bool:
    """A rule ends on its owner's word. A pin or a dislike can also be crowded out by other users."""
    return copy.arrival_reason not in (None, overrides.PIN, overrides.DISLIKE.name)


def _is_autolearned(copy: UnreadCopy) -> bool:
    taught = TaughtMessage(0, b"", tuple(copy.lessons))
    return bool(copy.lessons) and shared_lesson(taught).authority == LabelSource.AUTOLEARN


def _is_clear(probability: float | None, thresholds: Thresholds, *, spam: bool) -> bool:
    if probability is None:
        return False
    if spam:
        return probability >= sigmoid(logit(thresholds.spam) + _MARGIN)
    return probability < thresholds.unsure


def _backing(copy: UnreadCopy, reports: Reports, *, spam: bool) -> str | None:
    """Return what speaks for the new label besides the score, or None if that is one other user at most."""
    since, before = reports.reporters(copy, spam)
    marked = f"marked similar mail as {'spam' if spam else 'good'}"
    if own := next((user for user in copy.users if user in since), None):
        return f"its recipient {marked}" if since[own] == own else f"its domain's admin {marked}"
    if OPERATOR in since:
        return f"the operator {marked}"
    reporters = set((before | since).values())
    if len(reporters) > 1:
        return f"{len(reporters)} people {marked}"
    if not spam and not reporters and reports.is_sender_kept(copy):
        return "its recipient reads and keeps this sender's mail"
    return None


def _shared(keys: Keys, others: Keys) -> int:
    return len(np.intersect1d(keys, others, assume_unique=True))
