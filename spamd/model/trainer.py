"""Changes the tables: a lesson at a time, or from scratch in an order of its own.

Counts can be taken back exactly; token weights cannot. So lessons are applied at once, and a
refit later derives tables that depend on nothing but the lessons that stand.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import msgspec

from spamd.evidence.features import Features
from spamd.model import calibration, clues, ordering, personalising, senders, updates, votes
from spamd.model.calibration import Calibrator
from spamd.model.counts import Floats
from spamd.model.lessons import MINIMUM_OF_EACH as MINIMUM_OF_EACH
from spamd.model.lessons import Authority, Lesson, Studied, TaughtMessage
from spamd.model.odds import sigmoid
from spamd.model.padding import Padder
from spamd.model.reach import Reach, Ruling
from spamd.model.restraint import Restraint
from spamd.model.tables import Tables
from spamd.model.weighing import Weighing, weigh

Loader = Callable[[Sequence[TaughtMessage]], Iterable[Studied]]

_BATCH = 32
_BATCH_SHARE = 16  # a batch is scored before any of it is learned, so it is at most this part of the known
_OPENING = 300  # messages that a refit counts in advance
_CALIBRATE_AFTER = 5  # of each label
_CALIBRATE_EVERY, _MOST_UNCALIBRATED = 15, 200  # a part of all messages, and at most so many
_REFIT_AT = 0.25  # changes since the last refit, as a share of all messages
_BULK, _BULK_SHARE = 20, 0.002  # lessons at once, and as a share of all messages
_ENOUGH_TO_CALIBRATE = 30  # other lessons of a label, however many corrections there are
_BELIEVED = 0.5
_LEAST_TRUST_IN_OPERATOR = 0.25  # in a correction
_DOUBTED_AMOUNT = 1 / 8  # floats add eighths up exactly


class Progress(msgspec.Struct):
    """What a trainer must remember besides its arrays."""

    changes: int = 0  # since the refit
    tainted: bool = False  # the tables hold traces of something that was forgotten
    lopsided: bool = False  # they took lessons in bulk, sorted by label, or from a user who misled
    latest_seq: int = 0
    # Of ham and of spam: how many lessons are corrections, and how many are not.
    corrections: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    others: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    uncalibrated: int = 0
    held: set[int] = set()  # messages whose lessons hold only for their own users
    doubts: dict[int, float] = {}  # the chance that a message's label is wrong, where it is above a half


class _Case(NamedTuple):
    taught: TaughtMessage
    features: Features
    row: Floats  # its clues
    weighing: Weighing


class _Personal(NamedTuple):
    lesson: Lesson
    message: int
    features: Features


class _Taken(NamedTuple):
    case: _Case
    spam: bool
    trust: float  # the chance that the label is right


class Trainer:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._start()

    def _start(self) -> None:
        if not self.tables.calibration.any():
            calibration.start(self.tables)
        self.calibrator, self.reach, self.progress = Calibrator(), Reach(), Progress()
        self.counted: dict[int, float] = {}  # how much of each message is in the counts; negative for ham
        self._padder = Padder()
        self._untaught: dict[int, float] = {}  # of a corrected message: its log-odds before it was learned

    @property
    def changes(self) -> int:
        return self.progress.changes

    @property
    def tainted(self) -> bool:
        return self.progress.tainted

    @property
    def refit_due(self) -> bool:
        enough = max(2 * MINIMUM_OF_EACH, _REFIT_AT * len(self.counted))
        return self.progress.tainted or self.progress.lopsided or self.progress.changes > enough

    def learn(self, studied: Iterable[Studied]) -> None:
        """Bring the tables in line with lessons that are new or have changed."""
        progress, sole_user = self.progress, self.reach.sole_user()
        applied: list[Lesson] = []
        for batch in self._batches(studied):
            new = [
                _Personal(lesson, taught.message, features)
                for taught, features in batch
                for lesson in taught.lessons
                if lesson.seq > progress.latest_seq
            ]
            applied += [each.lesson for each in new]
            self._enrol([each.lesson for each in new])
            self._learn_shared(batch)
            self._learn_personal([each for each in new if ordering.is_personal(each.lesson)])
            progress.changes += len(batch)
        progress.latest_seq = max([progress.latest_seq, *(lesson.seq for lesson in applied)])
        self._untaught.clear()
        has_lost_say = sole_user is not None and not self.reach.speaks_for_site(sole_user)
        progress.lopsided |= has_lost_say or self._is_bulk(applied) or bool(self._misleading())
        if progress.uncalibrated > min(_MOST_UNCALIBRATED, len(self.counted) // _CALIBRATE_EVERY):
            self._calibrate(steps=1)

    def _is_bulk(self, lessons: list[Lesson]) -> bool:
        trained = sum(
            each.authority.is_deliberate and self.reach.speaks_for_site(each.owner) for each in lessons
        )
        return trained >= max(_BULK, _BULK_SHARE * len(self.counted))

    def _misleading(self) -> set[tuple[str, bool]]:
        return self.reach.misleading(self.tables.messages.tolist())

    def refit(self, taught_messages: Sequence[TaughtMessage], load: Loader) -> None:
        """Fill empty tables. Neither the order of the messages nor their history matters."""
        self._refit_shared(taught_messages, load)
        if barred := self._misleading():  # start again without them
            self.tables.buffer[:] = 0
            self._start()
            self.reach.record.barred = barred
            self._refit_shared(taught_messages, load)
        for batch in self._batches(load(ordering.personal(taught_messages))):
            self._learn_personal(
                [_Personal(taught.lessons[0], taught.message, features) for taught, features in batch]
            )
        self._untaught.clear()

    def _enrol(self, lessons: list[Lesson]) -> None:
        self.reach.enrol(lessons)
        for lesson in lessons:
            is_correction = lesson.authority == Authority.CORRECTION
            (self.progress.corrections if is_correction else self.progress.others)[lesson.spam] += 1

    def _refit_shared(self, taught_messages: Sequence[TaughtMessage], load: Loader) -> None:
        lessons = [lesson for taught in taught_messages for lesson in taught.lessons]
        self._enrol(lessons)
        operators, users = ordering.operators(taught_messages), ordering.users(taught_messages, self.reach)
        self._learn_from_scratch(load(operators))
        if operators and users:
            self._calibrate(steps=10)
        self._learn_from_scratch(load(users))
        self._calibrate(steps=10)
        # What looked wrong or stood alone at first gets a second look, now that everything else is known.
        self.progress.latest_seq = max((lesson.seq for lesson in lessons), default=0)
        open_cases = self.progress.held | self.progress.doubts.keys()
        if self._has_only_corrections():  # each was a mistake once, and is worth a second step
            open_cases |= self.counted.keys()
        again = [taught for taught in operators + users if taught.message in open_cases]
        for batch in self._batches(load(again)):
            self._take_out(batch)
            self._learn_shared(batch)
        self.progress.uncalibrated = 0

    def _learn_from_scratch(self, studied: Iterable[Studied]) -> None:
        """The opening is counted in advance, so that each message in it is scored against all the rest."""
        studied = iter(studied)
        opening = [] if self.counted else list(islice(studied, _OPENING))
        in_advance = {
            taught.message: (features, taught.lessons[0].spam)
            for taught, features in opening
            if self.reach.speaks_for_site(taught.lessons[0].owner)
            and taught.lessons[0].authority != Authority.ECHO
        }
        for features, spam in in_advance.values():
            updates.count(self.tables, [features], spam, [1])
        for batch in self._batches(chain(opening, studied)):
            for taught, _ in batch:
                if counted := in_advance.pop(taught.message, None):
                    features, spam = counted
                    updates.count(self.tables, [features], spam, [-1])
            self._learn_shared(batch)
            if self.progress.uncalibrated > max(8, len(self.counted) // 3):
                self._calibrate(steps=2)

    def _batches(self, studied: Iterable[Studied]) -> Iterator[list[Studied]]:
        studied = iter(studied)
        while batch := list(islice(studied, max(1, min(_BATCH, len(self.counted) // _BATCH_SHARE)))):
            yield batch

    def _learn_shared(self, batch: list[Studied]) -> None:
        messages = [features for _, features in batch]
        rows = votes.gather(self.tables, messages)
        weighings = weigh(self.tables, messages, rows)
        self.progress.uncalibrated += len(batch)
        taken = []
        for (taught, features), row, weighing in zip(batch, rows, weighings, strict=True):
            self.reach.hear(taught, features)
            if found := self._consider(_Case(taught, features, row, weighing)):
                taken.append(found)
        self._practise_padding(taken)
        self._take_out([(each.case.taught, each.case.features) for each in taken])  # if it was relabelled
        self._put_in(taken)

    def _consider(self, case: _Case) -> _Taken | None:
        """The strongest lesson that the shared model takes, if that changes anything."""
        message, progress = case.taught.message, self.progress
        counted = self.counted.get(message)
        for lesson in case.taught.lessons:
            if counted is not None and lesson.spam == (counted > 0):
                return None
            is_new = lesson.seq > progress.latest_seq
            if lesson.authority == Authority.CORRECTION:
                self._untaught.setdefault(message, case.weighing.log_odds)
            learned = self.tables.messages.tolist()
            ruling = self.reach.rule(lesson, case.features, case.weighing.log_odds, learned, is_new=is_new)
            if is_new and counted is None and message not in progress.held:
                self._sample(case, lesson, ruling)
            trust = self._trust(case, lesson, ruling)
            if lesson is case.taught.lessons[0]:
                progress.doubts.pop(message, None)
                if trust < _BELIEVED:
                    progress.doubts[message] = 1 - trust
            if ruling != Ruling.HELD:
                progress.held.discard(message)
                return _Taken(case, lesson.spam, trust)
            progress.held.add(message)
        return None

    def _sample(self, case: _Case, lesson: Lesson, ruling: Ruling) -> None:
        """Held lessons are samples too. Without them, calibration would never see the model's mistakes."""
        if self.tables.believed.min() < _CALIBRATE_AFTER or not self._is_typical(lesson):
            return
        if ruling == Ruling.HELD:
            standing = self.reach.standing(lesson.owner, lesson.spam)
            if standing.is_out_of_step or self.reach.is_barred(lesson) or lesson.authority == Authority.ECHO:
                return
        self.calibrator.record(int(lesson.spam), case.row, case.features.signs)

    def _is_typical(self, lesson: Lesson) -> bool:
        """Corrections are mistakes by selection, so they are a fair sample only among much other mail."""
        if lesson.authority != Authority.CORRECTION:
            return True
        are_few = self.progress.corrections[lesson.spam] <= self.progress.others[lesson.spam]
        return are_few and not self._has_only_corrections()

    def _trust(self, case: _Case, lesson: Lesson, ruling: Ruling) -> float:
        """The chance that the label is right, given the score and how often labels are wrong here."""
        # Where corrections are all there is, the model is the likelier one to be wrong.
        if self.tables.believed.min() < _CALIBRATE_AFTER or not self._is_typical(lesson):
            return 1.0
        weighing, restraint = case.weighing, Restraint.of(self.tables)
        # Mislabelled ham looks much like padded spam, so padding is no witness here.
        log_odds = min(weighing.plain + weighing.unfamiliar, weighing.ceiling)
        among_lessons = log_odds * restraint.caution - restraint.shift
        witnesses = 2 if ruling == Ruling.SECONDED else 1
        with_label = among_lessons + witnesses * self.calibrator.flips.evidence(lesson.spam)
        trust = sigmoid(with_label if lesson.spam else -with_label)
        if lesson.authority == Authority.CORRECTION and self.reach.speaks_for_site(lesson.owner):
            return max(trust, _LEAST_TRUST_IN_OPERATOR)
        return trust

    def _practise_padding(self, taken: list[_Taken]) -> None:
        sure = [each for each in taken if each.trust > 0.9]
        if self.tables.believed.min() >= _CALIBRATE_AFTER and (
            copies := self._padder.copies([each.case.features for each in sure if each.spam])
        ):
            for row in votes.gather(self.tables, copies):
                self.calibrator.record(calibration.PADDED_SPAM, row)
        self._padder.remember([each.case.features for each in sure if not each.spam])

    def _put_in(self, taken: list[_Taken]) -> None:
        prior = self._prior()
        for case, spam, trust in taken:
            margin = case.row.item(clues.TEXT_MARGIN) + case.row.item(clues.OTHER_MARGIN)
            if updates.error(prior + margin, spam, trust):
                updates.adjust_weights(self.tables, case.features, spam, trust, prior)
        for spam in (False, True):
            group = [each for each in taken if each.spam == spam]
            messages, amounts = (
                [each.case.features for each in group],
                [_amount(each.trust) for each in group],
            )
            updates.count(self.tables, messages, spam, amounts)
            updates.count_words(self.tables, messages, spam, +1)
            for each, amount in zip(group, amounts, strict=True):
                self.counted[each.case.taught.message] = amount if spam else -amount
                senders.record(self.tables, each.case.features, spam)

    def _take_out(self, batch: list[Studied]) -> None:
        for taught, features in batch:
            if counted := self.counted.pop(taught.message, None):
                spam, amount = counted > 0, abs(counted)
                updates.count(self.tables, [features], spam, [-amount])
                updates.count_words(self.tables, [features], spam, -1)
                senders.record(self.tables, features, spam, -1)

    def _prior(self) -> float:
        """Keeps common tokens from soaking up a lopsided class ratio. That of corrections means nothing."""
        ham, spam = (self.tables.believed + 1).tolist()
        corrections, others = sum(self.progress.corrections), sum(self.progress.others)
        return (
            0.0
            if self._has_only_corrections()
            else math.log(spam / ham) * others / (corrections + others + 1)
        )

    def _calibrate(self, steps: int) -> None:
        if self._has_only_corrections():
            calibration.for_corrections_alone(self.tables)
        else:
            self.calibrator.fit(self.tables, steps)
        self.progress.uncalibrated = 0

    def _has_only_corrections(self) -> bool:
        """Whether there are many corrections, and of either label hardly any other lessons."""
        return min(self.progress.others) < min(_ENOUGH_TO_CALIBRATE, sum(self.progress.corrections))

    def _learn_personal(self, lessons: list[_Personal]) -> None:
        if not lessons:
            return
        messages = [features for _, _, features in lessons]
        weighings = weigh(self.tables, messages, votes.gather(self.tables, messages))
        for (lesson, message, features), weighing in zip(lessons, weighings, strict=True):
            personalising.learn(
                self.tables,
                lesson,
                features,
                shared=weighing.log_odds,
                untaught=self._untaught.get(message, weighing.log_odds),
                site_wide=self.reach.speaks_for_site(lesson.owner),
            )


def _amount(trust: float) -> float:
    """A doubted lesson still counts a little, so that many of a kind come to be believed."""
    return 1.0 if trust >= _BELIEVED else _DOUBTED_AMOUNT
