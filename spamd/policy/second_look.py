"""Decides whether an unread copy is now clearly in the wrong place. No I/O. Start at `reconsider`.

One user's lessons do move the shared model, so a new score alone moves nothing. It only permits a move that
something else calls for:

- an override, which is always the operator's or the recipient's own;
- lessons since its arrival, if the score stays clear when those of any one other user are left out;
- out of Junk or hold, mail from the same sender that the recipient has read and kept. That is nobody's
  word, so the score must stay clear without any one other user's reports.

For each sweep the caller supplies `Reports`: it passes the ledger's standing lessons of the last
`REPORTS_WITHIN` seconds through `latest_reports`, and makes each a `Report.of`, which it may keep.

For each copy it supplies an `UnreadCopy`, and a `Decision` that is made as on arrival: from the journal's
extract and wire signs, for that recipient, with today's model and rules, and with the facts that it has a
virus or GTUBE. The model must not be ahead of the ledger from which `UnreadCopy.lessons` were read.

The caller sees to the rest: that the copy is unread, untouched and recent, and that it moves only once.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from spamd.config.settings import Thresholds
from spamd.config.values import DAY
from spamd.evidence.features import Features
from spamd.evidence.tokens import Keys
from spamd.model import senders
from spamd.model.admission import shared_lesson
from spamd.model.bayes import LeftOut
from spamd.model.lessons import OPERATOR, LabelSource, Lesson, TaughtMessage, user_key
from spamd.model.odds import logit, sigmoid
from spamd.model.senders import SenderKey
from spamd.policy import overrides
from spamd.policy.decision import Action, Decision

REPORTS_WITHIN = 2 * DAY
_REPORTS_OF_EACH = 500  # owner and kind of lesson, so that nobody can crowd out the others
_FILED_SPAM = 2000  # of the whole site: spam that was left in Junk is plentiful, and its keys take memory
_MOST_GROUPS = 32  # of voters that are left out in turn: each costs a scoring of the copy
_LEAST_PROBABILITY = 1e-15  # the journal's may have been rounded to 0 or 1

# `python -m benchmarks.site_second_look` shows what another value does.
_MARGIN = 0.3  # past the spam threshold, in log-odds: taking good mail out of an inbox is the worse mistake
_ESTIMATE_MARGIN = 0.4  # on top of that, for a score without one user's lessons, which is only an estimate
_SUPPORT = 0.3  # what the remaining lessons must add to the log-odds, or they say nothing of this mail


class Place(StrEnum):
    INBOX = "inbox"
    JUNK = "junk"
    HOLD = "hold"


class UnreadCopy(NamedTuple):
    """One user's copy of a message."""

    place: Place
    users: Collection[str]  # the names under which its recipient teaches: `Recipient.users`
    features: Features
    score_without: Callable[[LeftOut], float]  # `scoring.log_odds_without`, for its recipient
    lessons: Sequence[Lesson]  # everybody's that stand on this message: `TaughtMessage.lessons`
    arrived: float  # this and the next two are from the journal
    arrival_probability: float | None  # `RecipientOutcome.model_probability`
    arrival_reason: str | None  # `RecipientOutcome.reason`, unless that is another recipient's


class Move(NamedTuple):
    to: Place  # the inbox or Junk
    reason: str  # a clause for the journal; it names no other user


class Report(NamedTuple):
    """What a second look keeps of a lesson. If it is not deliberate, the message was left in place."""

    message: Hashable
    owner: str
    spam: bool
    is_deliberate: bool
    time: float
    sender: SenderKey | None
    keys: Keys  # none of good mail that was only kept
    voter: str  # as in Lesson

    @classmethod
    def of(cls, lesson: "StoredLesson", features: Features) -> "Report":
        is_deliberate = LabelSource(lesson.authority).is_deliberate
        keys = features.keys if is_deliberate or lesson.spam else np.zeros(0, np.uint32)
        sender = senders.vouching_key(features)
        voter = lesson.taught_by or lesson.owner
        return cls(
            lesson.message, lesson.owner, bool(lesson.spam), is_deliberate, lesson.time, sender, keys, voter
        )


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
    taken: Counter[tuple[str, bool, bool]] = Counter()
    filed_spam = 0
    relabelled: set[tuple[str, Hashable]] = set()
    found = []
    for lesson in latest_first:
        if (lesson.owner, lesson.message) in relabelled:
            continue
        relabelled.add((lesson.owner, lesson.message))
        is_deliberate = LabelSource(lesson.authority).is_deliberate
        is_filed_spam = bool(lesson.spam) and not is_deliberate
        kind = lesson.owner, is_deliberate, is_filed_spam
        if taken[kind] < _REPORTS_OF_EACH and not (is_filed_spam and filed_spam >= _FILED_SPAM):
            taken[kind] += 1
            filed_spam += is_filed_spam
            found.append(lesson)
    return found


class Reports:
    """What people have lately said of mail, and whose mail they have kept."""

    def __init__(self, reports: Iterable[Report]) -> None:
        self._all = list(reports)
        self._kept: dict[SenderKey, list[Report]] = defaultdict(list)
        for report in self._all:
            if report.sender and not report.is_deliberate and not report.spam:
                self._kept[report.sender].append(report)

    def backing(self, copy: UnreadCopy, thresholds: Thresholds, *, spam: bool) -> str | None:
        """Return what speaks for the new label besides the score, or None if it hangs on one other user."""
        since_arrival = [report for report in self._all if report.time >= copy.arrived]
        influence = _Influence(copy, since_arrival, thresholds, spam=spam)
        if influence.is_backed():
            return influence.reason()
        if not spam and self._is_sender_kept(copy) and influence.is_clear_without_each():
            return "its recipient reads and keeps this sender's mail"
        return None

    def _is_sender_kept(self, copy: UnreadCopy) -> bool:
        """Return whether its recipient has been found, since it arrived, to keep its sender's mail."""
        sender = senders.vouching_key(copy.features)
        kept = self._kept.get(sender, ()) if sender else ()
        return any(report.owner in copy.users and report.time >= copy.arrived for report in kept)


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
        reason = reports.backing(copy, thresholds, spam=to_junk)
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


def _arrival_log_odds(copy: UnreadCopy) -> float:
    if copy.arrival_probability is None:  # the model was not trained yet
        return 0.0
    return logit(min(max(copy.arrival_probability, _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY))


class _AgreeingMessage(NamedTuple):
    """A message that has been given a copy's new label."""

    voters: set[str]
    is_marked: bool  # on purpose
    is_from_sender: bool  # the copy's
    has_key: NDArray[np.bool_]  # for each of the copy's keys


def _agreeing_messages(reports: Iterable[Report], features: Features) -> list[_AgreeingMessage]:
    """Gather reports by message. One who only left it in Junk does not second one who has marked it."""
    by_message = defaultdict(list)
    for report in reports:
        by_message[report.message].append(report)
    sender, found = senders.vouching_key(features), []
    for alike in by_message.values():
        marks, keys = [report for report in alike if report.is_deliberate], alike[0].keys
        voters = {report.voter for report in marks or alike}
        has_key = keys.take(keys.searchsorted(features.keys), mode="clip") == features.keys
        found.append(_AgreeingMessage(voters, bool(marks), alike[0].sender == sender, has_key))
    return found


class _Influence:
    """What each voter's lessons since a copy's arrival have done to its score."""

    def __init__(
        self, copy: UnreadCopy, reports: Sequence[Report], thresholds: Thresholds, *, spam: bool
    ) -> None:
        self._copy, self._thresholds, self._spam = copy, thresholds, spam
        self._lessons = Counter(report.voter for report in reports)
        agreeing = [report for report in reports if report.spam == spam and len(report.keys)]
        self._voters = {report.voter for report in agreeing}
        self._messages = _agreeing_messages(agreeing, copy.features)
        admins = {report.voter for report in reports if report.owner in copy.users} - set(copy.users)
        self._trusted = {
            "its recipient": set(copy.users),
            "its domain's admin": admins,
            "the operator": {OPERATOR},
        }
        self._others = set(self._lessons).difference(*self._trusted.values())

    def is_backed(self) -> bool:
        """Return whether lessons support the new label, and the score is clear, without each other user."""
        if not self._voters:
            return False
        with_none = self._score_without(self._messages, self._voters)
        if self._gain(with_none, self._with_all) < _SUPPORT:
            return False
        # Refits, calibration and kept mail move scores too. That drift cannot be traced to a lesson.
        drift = max(0.0, self._gain(_arrival_log_odds(self._copy), with_none))
        for group, remaining in self._without_each():
            own_drift = drift * self._share_of_drift(group)
            cautious = remaining - own_drift - _ESTIMATE_MARGIN if self._spam else remaining + own_drift
            if self._gain(with_none, remaining) < _SUPPORT or not self._is_clear(cautious):
                return False
        return True

    def is_clear_without_each(self) -> bool:
        """Return whether the score is clear without the reports of each other user who made any."""
        return all(
            self._is_clear(remaining) for group, remaining in self._without_each() if group & self._voters
        )

    def reason(self) -> str:
        label = "spam" if self._spam else "good"
        for name, voters in self._trusted.items():
            marked = [each for each in self._messages if each.is_marked and each.voters <= voters]
            if marked and self._gain(self._score_without(marked, voters), self._with_all) >= _SUPPORT:
                return f"{name} marked similar mail as {label}"
        return f"similar mail has since been learned as {label}"

    def _without_each(self) -> Iterator[tuple[set[str], float]]:
        """Yield each other voter, with the log-odds without them. Many voters are left out in groups."""
        agreeing = sorted(self._others & self._voters)
        for start in range(min(len(agreeing), _MOST_GROUPS)):
            group = set(agreeing[start::_MOST_GROUPS])
            only_theirs = [message for message in self._messages if message.voters <= group]
            # One member's uncorroborated counts would offset what another member has added.
            teachers = group if len(group) == 1 else ()
            yield group, self._score_without(only_theirs, teachers)
        if rest := self._others - self._voters:
            yield rest, self._with_all

    def _share_of_drift(self, voters: Collection[str]) -> float:
        """Return the most that is put down to one of them: by their number of lessons, or else all of it.

        Mail that one user keeps counts as good for everybody, and reports past the limit are not known.
        """
        lessons = max(self._lessons[voter] for voter in voters)
        return lessons / self._lessons.total() if self._spam and lessons < _REPORTS_OF_EACH else 1.0

    @cached_property
    def _with_all(self) -> float:
        return self._score_without((), ())

    def _score_without(self, messages: Sequence[_AgreeingMessage], teachers: Collection[str]) -> float:
        counts = np.zeros(len(self._copy.features.keys))
        for message in messages:
            counts += message.has_key
        of_sender = sum(message.is_from_sender for message in messages)
        return self._copy.score_without(LeftOut(self._spam, counts, list(map(user_key, teachers)), of_sender))

    def _is_clear(self, log_odds: float) -> bool:
        return _is_clear(sigmoid(log_odds), self._thresholds, spam=self._spam)

    def _gain(self, before: float, after: float) -> float:
        """Return how far those log-odds went towards the new label."""
        return after - before if self._spam else before - after
