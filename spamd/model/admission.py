"""Bounds what one user's lessons can do to other users' mail. Nothing here tries to detect a bad user.

A user's spam lesson counts for everybody, token by token, only once another user's has the same token.
Until then the count waits in `Tables.uncorroborated`, where only that user's own mail sees it. Each
token has one waiting user at a time, as in the Boyer-Moore majority vote: a lesson from anybody else
pairs off with what waits, and both then count. So for any mix of lessons, in any order:

- one user adds no more to a token's spam count than all other users together;
- one user moves a token's weight towards spam only if not ahead of the others;
- one user's calibration samples, in each band of scores, are at most a fixed part of the others';
- one user's ham lessons that score as spam are at most a fixed part of all the spam.

The operator is not bounded, and nor is a founder: see `Admission.founder`. Nor are ham lessons that
score as ham, or what a believed lesson adds to the site's sender records and to the textbook kinds.
A domain's admin counts as one user: see `Lesson.voter`.
"""

from bisect import bisect
from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from spamd.model import parameters
from spamd.model.lessons import (
    EVERYONE,
    MINIMUM_OF_EACH,
    OPERATOR,
    LabelSource,
    Lesson,
    TaughtMessage,
    user_key,
)
from spamd.model.tables import SPAM, Tables

_EIGHTHS = 8
_MOST_WAITING = np.iinfo(np.uint16).max
_SCORE_BANDS = (-4, -2, 0, 2, 4)  # their edges, in log-odds
_CLASS_SLOT = -1  # of Tables.uncorroborated: it counts messages, as a token that all of them have would


class Admission(msgspec.Struct):
    """Who has taught how much. A snapshot stores it."""

    spam_lessons: dict[str, int] = {}  # by voter
    founder: str = OPERATOR  # the user without whose spam lessons there would be no model, if there is one
    autolearn_left: int = 0
    disputed_ham: dict[int, int] = {}  # by teacher: the admitted ham lessons that had scored as spam
    # By teacher, for each label and band of scores. Those of EVERYONE are of all teachers.
    samples_offered: dict[int, list[int]] = {}

    def enrol(self, lessons: Iterable[Lesson]) -> None:
        """Count new lessons, before any of them is learned."""
        counts = self.spam_lessons
        voters = [lesson.voter for lesson in lessons if lesson.spam]
        for voter in voters:
            counts[voter] = counts.get(voter, 0) + 1
        if voters:
            leader = max(counts, key=lambda voter: (counts[voter], voter))
            from_others = sum(counts.values()) - counts[leader]
            self.founder = leader if from_others < MINIMUM_OF_EACH <= counts[leader] else OPERATOR

    def teacher(self, taught: TaughtMessage, lesson: Lesson) -> int:
        """Return the user whose bound applies to the lesson, or EVERYONE if none does."""
        voters = {other.voter for other in taught.lessons if other.spam == lesson.spam}
        is_bounded = len(voters) == 1 and lesson.voter != self.founder
        return user_key(lesson.voter) if is_bounded else EVERYONE

    def admits(self, lesson: Lesson) -> bool:
        """Whether to learn it. Autolearned spam must be matched by live ham.

        If only flagged mail came back, all that live mail has in common would be learned as spam.
        """
        if lesson.authority == LabelSource.AUTOLEARN:
            if self.autolearn_left <= 0:
                return False
            self.autolearn_left -= 1
        elif lesson.authority == LabelSource.INFERENCE and not lesson.spam:
            self.autolearn_left += parameters.AUTOLEARN_PER_HAM
        return True

    def admits_disputed_ham(self, tables: Tables, teacher: int) -> bool:
        """Whether to learn a ham lesson that scores as spam. Such lessons could switch the filter off."""
        if teacher == EVERYONE:
            return True
        free, share_of_spam = parameters.DISPUTED_HAM_QUOTA
        admitted = self.disputed_ham.get(teacher, 0)
        if admitted >= free + share_of_spam * tables.class_sizes.item(SPAM):
            return False
        self.disputed_ham[teacher] = admitted + 1
        return True

    def admits_sample(self, teacher: int, spam: bool, log_odds: float) -> bool:
        """Whether calibration may have this lesson, which scored `log_odds` before it was learned."""
        cells, cell = 2 * (len(_SCORE_BANDS) + 1), 2 * bisect(_SCORE_BANDS, log_odds) + spam
        of_all = self.samples_offered.setdefault(EVERYONE, [0] * cells)
        of_all[cell] += 1
        if teacher == EVERYONE:
            return True
        own = self.samples_offered.setdefault(teacher, [0] * cells)
        own[cell] += 1
        return own[cell] <= 1 + parameters.SAMPLE_QUOTA * (of_all[cell] - own[cell])


def shared_lesson(taught: TaughtMessage) -> Lesson:
    """Return the lesson that the shared model learns from a message that several owners may have taught.

    The operator's deliberate word stands. Otherwise each person has one vote, and a tie is ham. Our own
    verdict votes only if nobody else does.
    """
    if len(taught.lessons) == 1:
        return taught.lessons[0]
    for lesson in taught.lessons:
        if lesson.owner == OPERATOR and lesson.authority.is_deliberate:
            return lesson
    voting = [each for each in taught.lessons if each.authority != LabelSource.AUTOLEARN] or taught.lessons
    votes = {lesson.voter: lesson.spam for lesson in reversed(voting)}  # a voter's strongest lesson counts
    is_spam = 2 * sum(votes.values()) > len(votes)
    return next(lesson for lesson in voting if lesson.spam == is_spam)


def count_users_spam(tables: Tables, user: int, where: NDArray[np.intp], amount: float) -> None:
    """Count a user's spam lesson for the tokens in those slots. A negative amount takes it out."""
    where = np.append(where, _CLASS_SLOT)
    entries = tables.uncorroborated[where]
    waiting, is_own = entries["eighths"].astype(np.int32), entries["user"] == _tag(user)
    eighths = round(abs(amount) * _EIGHTHS)
    if amount > 0:
        paired = np.where(is_own, 0, np.minimum(waiting, eighths))
        added = 2 * paired
        takes_over = paired < eighths
        entries["user"][takes_over] = _tag(user)
        entries["eighths"] = np.minimum(waiting + eighths - added, _MOST_WAITING)
    else:  # which lesson it was paired with is not known, so this is exact only after a refit
        withdrawn = np.where(is_own, np.minimum(waiting, eighths), 0)
        added = withdrawn - eighths
        entries["eighths"] = waiting - withdrawn
    tables.uncorroborated[where] = entries
    changes, tokens = added / _EIGHTHS, where[:-1]
    tables.rows[tokens, SPAM] = np.maximum(tables.rows[tokens, SPAM] + changes[:-1], 0)
    tables.class_sizes[SPAM] = max(tables.class_sizes[SPAM] + changes[-1], 0)


def is_corroborated(tables: Tables, user: int, where: NDArray[np.intp]) -> NDArray[np.bool_]:
    """For each token: somebody else has taught it as spam, and this user is not ahead of the others."""
    is_anothers = (tables.rows[where, SPAM] > 0) | (tables.uncorroborated["eighths"][where] > 0)
    found: NDArray[np.bool_] = is_anothers & (own_counts(tables, user, where) == 0)
    return found


def own_counts(tables: Tables, user: int, where: NDArray[np.intp]) -> NDArray[np.float32]:
    """Return the spam counts that wait for corroboration in those slots, and that this user gave."""
    entries = tables.uncorroborated.take(where)
    found: NDArray[np.float32] = entries["eighths"] * (entries["user"] == _tag(user)) / np.float32(_EIGHTHS)
    return found


def own_class_size(tables: Tables, user: int) -> float:
    tag, eighths = tables.uncorroborated.item(_CLASS_SLOT)
    return eighths / _EIGHTHS if tag == _tag(user) else 0.0


def _tag(user: int) -> int:
    """Two users who share a tag count as one, which errs towards the bound."""
    return user & 0xFFFF
