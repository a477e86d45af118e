"""Learns lessons: one batch at a time as they come, or from scratch in an order of its own.

Counts can be taken back; token weights and calibration cannot. So lessons are applied at once, and a
refit later derives tables that depend on nothing but the lessons that stand.

Wrong labels are handled in one way. Calibration estimates how often labels are flipped. That and a
message's score give the chance that its label is right, which scales what is learned from it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import numpy as np

from spamd.evidence.features import Features
from spamd.model import bayes, calibration, parameters, pins, scoring, senders, textbook
from spamd.model.admission import Admission, shared_lesson
from spamd.model.calibration import Calibrator
from spamd.model.counts import Floats
from spamd.model.lessons import (
    EVERYONE,
    MINIMUM_OF_EACH,
    OPERATOR,
    LabelSource,
    Lesson,
    LoadedMessage,
    TaughtMessage,
    user_key,
)
from spamd.model.odds import sigmoid
from spamd.model.padding import GoodWordAugmenter
from spamd.model.tables import Tables

Loader = Callable[[Sequence[TaughtMessage]], Iterable[LoadedMessage]]

# These trade time for freshness, and are no part of the model.
_BATCH = 32
_BATCH_SHARE = 16  # a batch is scored before any of it is learned, so it is at most this part of the known
_CALIBRATE_EVERY, _MOST_UNCALIBRATED = 15, 200  # a part of all messages, and at most so many
_FEWEST_TO_CALIBRATE, _CALIBRATE_IN_REFIT = 8, 3  # new messages, and as a part of all
_STEPS_TO_SETTLE = 10
_BULK, _BULK_SHARE = 20, 0.002  # lessons at once, and as a share of all messages
_PERSONAL_LESSONS = 500  # of each owner and kind, that a refit reads again for pins and sender records


class Progress(msgspec.Struct):
    """What learning must remember besides its arrays."""

    changes: int = 0  # since the refit
    has_forgotten: bool = False  # the tables hold traces of a lesson that was undone
    needs_refit: bool = False  # lessons came in bulk, sorted by label, or the founder has changed
    latest_seq: int = 0
    # Of ham and of spam: how many lessons are corrections, and how many are not.
    corrections: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    others: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    uncalibrated: int = 0
    doubts: dict[int, float] = {}  # the chance that a message's label is wrong, where it is above a half
    damaged: set[int] = set()  # messages that were skipped, since their extracts cannot be read
    admission: Admission = msgspec.field(default_factory=Admission)


class Counted(NamedTuple):
    """How a message stands in the counts."""

    spam: bool
    amount: float  # of a message: 1 if it is believed, a little if doubted, 0 if past its teacher's bound
    teacher: int  # the user whose bound applies, or EVERYONE

    @property
    def is_believed(self) -> bool:
        return self.amount == 1


class _Admitted(NamedTuple):
    message: int
    features: Features
    lesson: Lesson
    teacher: int
    is_new_label: bool


class _Judged(NamedTuple):
    features: Features
    meta_features: Floats
    trust: float  # the chance that the label is right
    counted: Counted
    is_sample: bool  # calibration has it


class Trainer:
    def __init__(self, tables: Tables) -> None:
        if not tables.calibration.any():
            calibration.reset(tables)
        self.tables = tables  # it may be replaced by an exact copy, such as one in shared memory
        self.calibrator, self.progress = Calibrator(), Progress()
        self.counted: dict[int, Counted] = {}  # by the ledger's number for the message
        self._augmenter = GoodWordAugmenter()

    @property
    def refit_due(self) -> bool:
        enough = max(2 * MINIMUM_OF_EACH, parameters.REFIT_SHARE * len(self.counted))
        return self.progress.has_forgotten or self.progress.needs_refit or self.progress.changes > enough

    def learn(self, loaded: Iterable[LoadedMessage]) -> None:
        """Bring the tables in line with lessons that are new or have changed."""
        progress, founder = self.progress, self.progress.admission.founder
        applied: list[Lesson] = []
        for batch in self._batches(loaded):
            new = [
                (lesson, features)
                for taught, features in batch
                for lesson in taught.lessons
                if lesson.seq > progress.latest_seq
            ]
            applied += [lesson for lesson, _ in new]
            self._enrol([lesson for lesson, _ in new])
            self._learn_shared(batch)
            for lesson, features in new:
                self._learn_personal(lesson, features)
            progress.changes += len(batch)
        progress.latest_seq = max([progress.latest_seq, *(lesson.seq for lesson in applied)])
        deliberate = sum(
            each.authority.is_deliberate and each.voter in (OPERATOR, founder) for each in applied
        )
        is_bulk = deliberate >= max(_BULK, _BULK_SHARE * len(self.counted))
        progress.needs_refit |= is_bulk or progress.admission.founder != founder
        if progress.uncalibrated > min(_MOST_UNCALIBRATED, len(self.counted) // _CALIBRATE_EVERY):
            self._calibrate(steps=1)

    def refit(self, taught_messages: Sequence[TaughtMessage], load: Loader) -> None:
        """Fill empty tables. Neither the order of the messages nor their history matters."""
        lessons = [lesson for taught in taught_messages for lesson in taught.lessons]
        self._enrol(lessons)
        loaded = iter(load(_refit_order(taught_messages)))
        # The opening is counted in advance, so that each message in it is scored against all the rest.
        opening = list(islice(loaded, parameters.OPENING))
        in_advance = {}
        for taught, features in opening:
            lesson = shared_lesson(taught)
            is_bounded = self.progress.admission.teacher(taught, lesson) != EVERYONE
            if lesson.authority != LabelSource.AUTOLEARN and not is_bounded:
                in_advance[taught.message] = lesson.spam
                bayes.count(self.tables, features, lesson.spam, 1, EVERYONE)
        for batch in self._batches(chain(opening, loaded)):
            for taught, features in batch:
                if taught.message in in_advance:
                    bayes.count(self.tables, features, in_advance[taught.message], -1, EVERYONE)
            self._learn_shared(batch)
            if self.progress.uncalibrated > max(
                _FEWEST_TO_CALIBRATE, len(self.counted) // _CALIBRATE_IN_REFIT
            ):
                self._calibrate(steps=2)
        self._calibrate(_STEPS_TO_SETTLE)
        for taught, features in load(_latest_personal(taught_messages)):
            self._learn_personal(taught.lessons[0], features)
        self.progress.latest_seq = max((lesson.seq for lesson in lessons), default=0)

    def _batches(self, loaded: Iterable[LoadedMessage]) -> Iterator[list[LoadedMessage]]:
        loaded = iter(loaded)
        while batch := list(islice(loaded, max(1, min(_BATCH, len(self.counted) // _BATCH_SHARE)))):
            yield batch

    def _enrol(self, lessons: list[Lesson]) -> None:
        """Count new lessons, before any of them is learned."""
        self.progress.admission.enrol(lessons)
        for lesson in lessons:
            is_correction = lesson.authority == LabelSource.CORRECTION
            (self.progress.corrections if is_correction else self.progress.others)[lesson.spam] += 1

    def _learn_shared(self, batch: list[LoadedMessage]) -> None:
        """Score all of the batch, and only then learn any of it."""
        admitted = list(filter(None, (self._admit(taught, features) for taught, features in batch)))
        if not admitted:
            return
        messages = [each.features for each in admitted]
        rows = bayes.gather(self.tables, messages).meta_features
        scores = scoring.label_scores(self.tables, messages, rows)
        judged = list(map(self._judge_label, admitted, rows, scores))
        self.progress.uncalibrated += len(judged)
        self._add_padded_samples(judged)
        prior = self._class_log_odds()
        for each in judged:  # in turn, so that a user's bound on each step sees the lessons before it
            self._adjust_weights(each, prior)
            self._count(each.features, each.counted, +1)

    def _admit(self, taught: TaughtMessage, features: Features) -> _Admitted | None:
        """Return what the shared model has yet to learn from the message. Take out what no longer holds."""
        admission, lesson = self.progress.admission, shared_lesson(taught)
        teacher, earlier = admission.teacher(taught, lesson), self.counted.get(taught.message)
        is_new_label = earlier is None or earlier.spam != lesson.spam
        if earlier:
            has_new_bound = earlier.teacher != teacher and (lesson.spam or not earlier.amount)
            if not is_new_label and not has_new_bound:
                return None
            # It goes out before it is scored, or its old label would count against the new one.
            self._count(features, self.counted.pop(taught.message), -1)
        if not admission.admits(lesson):
            return None
        return _Admitted(taught.message, features, lesson, teacher, is_new_label)

    def _judge_label(self, admitted: _Admitted, meta_features: Floats, log_odds: float) -> _Judged:
        """Decide how far to trust the label, and give calibration its sample."""
        message, features, lesson, teacher, is_new_label = admitted
        trust, is_unselected, is_sample = 1.0, self._is_unselected(lesson), False
        # A correction contradicts the score by its nature. That excuses it only if its teacher has no bound.
        if self._can_judge_labels() and (is_unselected or teacher != EVERYONE):
            really_spam = sigmoid(log_odds + self.calibrator.label_evidence(lesson.spam))
            trust = really_spam if lesson.spam else 1 - really_spam
            if is_unselected and is_new_label:
                is_sample = self.progress.admission.admits_sample(teacher, lesson.spam, log_odds)
            if is_sample:
                self.calibrator.record(int(lesson.spam), meta_features, features.signs)
        self.progress.doubts.pop(message, None)
        amount = 1.0
        if trust < 0.5:
            self.progress.doubts[message] = 1 - trust
            amount = parameters.DOUBTED_AMOUNT
        is_disputed_ham = not lesson.spam and log_odds > 0
        if is_disputed_ham and not self.progress.admission.admits_disputed_ham(self.tables, teacher):
            amount = trust = 0.0
        counted = self.counted[message] = Counted(lesson.spam, amount, teacher)
        return _Judged(features, meta_features, trust, counted, is_sample)

    def _can_judge_labels(self) -> bool:
        return bool(self.tables.class_sizes.min() >= parameters.MIN_TO_CALIBRATE)

    def _is_unselected(self, lesson: Lesson) -> bool:
        """Whether it is a fair sample of mail. Corrections are mistakes, so they are only among much else."""
        if lesson.authority != LabelSource.CORRECTION:
            return True
        are_few = self.progress.corrections[lesson.spam] <= self.progress.others[lesson.spam]
        return are_few and not self._has_only_corrections()

    def _has_only_corrections(self) -> bool:
        """Whether there are many corrections, and of either label hardly any other lessons."""
        return min(self.progress.others) < min(parameters.MIN_UNSELECTED, sum(self.progress.corrections))

    def _add_padded_samples(self, judged: list[_Judged]) -> None:
        sure = [each for each in judged if each.trust > parameters.TRUST_TO_PAD]
        within_bound = [each for each in sure if each.is_sample or each.counted.teacher == EVERYONE]
        spam = [each.features for each in within_bound if each.counted.spam]
        if self._can_judge_labels() and (copies := self._augmenter.padded_copies(spam)):
            for row in bayes.gather(self.tables, copies).meta_features:
                self.calibrator.record(calibration.PADDED_SPAM, row)
        self._augmenter.remember([each.features for each in sure if not each.counted.spam])

    def _class_log_odds(self) -> float:
        """These keep common tokens from soaking up the ratio of the classes. That of corrections is moot."""
        if self._has_only_corrections():
            return 0.0
        ham, spam = (self.tables.class_sizes + 1).tolist()
        corrections, others = sum(self.progress.corrections), sum(self.progress.others)
        return math.log(spam / ham) * others / (corrections + others + 1)

    def _adjust_weights(self, judged: _Judged, prior: float) -> None:
        features, row, trust, counted, _ = judged
        margin = row.item(bayes.TEXT_MARGIN) + row.item(bayes.OTHER_MARGIN)
        if bayes.error(prior + margin, counted.spam, trust):  # most lessons need no second look-up
            bayes.adjust_weights(self.tables, features, counted.spam, trust, prior, counted.teacher)

    def _count(self, features: Features, counted: Counted, change: int) -> None:
        bayes.count(self.tables, features, counted.spam, change * counted.amount, counted.teacher)
        # These two know no doubt, so they leave out what a user taught against the evidence.
        if counted.is_believed or counted.teacher == EVERYONE:
            textbook.count(self.tables, features, counted.spam, change)
            senders.note_for_site(self.tables, features, counted.spam, change)

    def _calibrate(self, steps: int) -> None:
        if self._has_only_corrections():
            calibration.reset(self.tables)
        else:
            self.calibrator.fit(self.tables, steps)
        self.progress.uncalibrated = 0

    def _learn_personal(self, lesson: Lesson, features: Features) -> None:
        """Note the lesson in its owner's record of the sender, and pin it if it is a correction."""
        if not _is_personal(lesson):
            return
        user = user_key(lesson.owner)
        if user != EVERYONE:
            self.tables.users[user % len(self.tables.users)] = True
            senders.note_for_user(self.tables, user, features, lesson)
        if lesson.authority == LabelSource.CORRECTION or (
            lesson.authority.is_deliberate
            and pins.pinned_label(self.tables, user, features) == (not lesson.spam)
        ):
            pins.add(self.tables, user, features, lesson.spam)


def _is_personal(lesson: Lesson) -> bool:
    if lesson.owner == OPERATOR:
        return lesson.authority == LabelSource.CORRECTION
    return lesson.authority != LabelSource.AUTOLEARN


def _refit_order(taught_messages: Sequence[TaughtMessage]) -> list[TaughtMessage]:
    """Spread each owner's lessons of each label at even intervals through the whole."""
    groups = defaultdict(list)
    for taught in sorted(taught_messages, key=lambda taught: taught.identity):  # hashes, so this shuffles
        lesson = shared_lesson(taught)
        groups[lesson.voter, lesson.spam].append(taught)
    ordered = [taught for group in groups.values() for taught in group]
    places = [(np.arange(len(group)) + 0.5) / len(group) for group in groups.values()]
    return [ordered[index] for index in np.concatenate([[], *places]).argsort(kind="stable")]


def _latest_personal(taught_messages: Sequence[TaughtMessage]) -> list[TaughtMessage]:
    """Return each owner's latest deliberate lessons and latest inferences, in the order they were taught."""
    by_owner = defaultdict(list)
    for taught in taught_messages:
        for lesson in filter(_is_personal, taught.lessons):
            by_owner[lesson.owner, lesson.authority.is_deliberate].append(taught._replace(lessons=(lesson,)))
    chosen = []
    for own in by_owner.values():
        chosen += sorted(own, key=lambda taught: taught.lessons[0].seq)[-_PERSONAL_LESSONS:]
    return sorted(chosen, key=lambda taught: taught.lessons[0].seq)
