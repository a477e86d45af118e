"""Changes the tables: a lesson at a time, or from scratch in an order of its own.

Counts can be taken back exactly; token weights cannot. So lessons are applied at once, and a
refit later derives tables that depend on nothing but the lessons that stand.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from spamd.evidence.features import Features, padded
from spamd.model import calibration, personal, pins, votes
from spamd.model import tables as column
from spamd.model.calibration import Calibrator
from spamd.model.lessons import OPERATOR, Allowances, Authority, Lesson, TaughtMessage
from spamd.model.odds import sigmoid
from spamd.model.tables import Tables

MINIMUM_OF_EACH = 10

Studied = tuple[TaughtMessage, Features]
Loader = Callable[[Sequence[TaughtMessage]], Iterable[Studied]]

_BATCH = 32
_CALIBRATE_AFTER = 5
_REFIT_AT = 0.25  # changes since the last refit, as a share of all messages
_PERSONAL_LESSONS = 500
_PERSONAL_MARGIN = 3.0
_MAY_BE_A_SLIP = 4.0  # log-odds against a correction
_PIN_MARGIN = 8.0
_WORTH_A_LOOK = 0.9


class Trainer:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        if not tables.calibration.any():
            tables.calibration[:] = Calibrator.start()
        self.calibrator = Calibrator()
        self.allowances = Allowances()
        self.counted: dict[int, bool] = {}  # each message in the counts, and whether as spam
        self.doubts: dict[int, float] = {}  # for a message, the chance that its label is wrong
        self.changes = 0
        self.tainted = False  # holds traces of something that was forgotten
        self._uncalibrated = 0
        self._padding: deque[Features] = deque(maxlen=64)
        self._random = np.random.default_rng(0)

    @property
    def refit_due(self) -> bool:
        return self.tainted or self.changes > max(2 * MINIMUM_OF_EACH, _REFIT_AT * len(self.counted))

    def learn(self, studied: Iterable[Studied]) -> None:
        """Bring the tables in line with lessons that are new or have changed."""
        for batch in self._batches(studied):
            self._learn_shared(batch)
            self.changes += len(batch)
            for taught, features in batch:
                for lesson in taught.lessons:
                    if _is_personal(lesson):
                        self._learn_personal(lesson, features)
        if self._uncalibrated > min(50, len(self.counted) // 20):
            self._calibrate(steps=3)

    def refit(self, taught_messages: Sequence[TaughtMessage], load: Loader) -> None:
        """Fill empty tables. Neither the order of the messages nor their history matters."""
        # The operator's word comes first, so that users' lessons can be weighed against it.
        trusted = [
            taught.by(lesson)
            for taught in taught_messages
            for lesson in taught.lessons
            if lesson.owner == OPERATOR
        ]
        others = [taught for taught in taught_messages if taught.lessons[0].owner != OPERATOR]
        for batch in self._batches(load(_spread(trusted) + _spread(others))):
            self._learn_shared(batch)
            if others and self._uncalibrated > len(self.counted) // 4:  # allowances need probabilities
                self._calibrate(steps=3)
        self._calibrate(steps=20)
        chosen = _personal_lessons(taught_messages)
        for taught, features in load(chosen):
            self._learn_personal(taught.lessons[0], features)

    def _batches(self, studied: Iterable[Studied]) -> Iterator[list[Studied]]:
        """A batch is scored before any of it is learned, so it stays small beside what is known."""
        batch = []
        for item in studied:
            batch.append(item)
            if len(batch) >= min(_BATCH, len(self.counted) // 16):
                yield batch
                batch = []
        if batch:
            yield batch

    def _learn_shared(self, batch: list[Studied]) -> None:
        tables = self.tables
        rows = votes.gather(tables, [features for _, features in batch])
        scores = calibration.log_odds(tables.calibration, rows).tolist()
        margins = (rows[:, column.TEXT_MARGIN] + rows[:, column.OTHER_MARGIN]).tolist()
        calibrating = tables.messages.min() >= _CALIBRATE_AFTER
        prior = self._prior()
        added: tuple[list[Features], list[Features]] = [], []
        to_weigh, sampled_spam = [], []
        for (taught, features), row, score, margin in zip(batch, rows, scores, margins, strict=True):
            before = self.counted.get(taught.message)
            spam = self._shared_label(taught, before, score)
            if spam is None or spam == before:
                continue
            is_correction = taught.lessons[0].authority == Authority.CORRECTION
            typical = self.calibrator.is_typical(is_correction=is_correction)
            # Where corrections are all there is, the model is the likelier one to be wrong.
            doubtful = is_correction and typical and (-score if spam else score) > _MAY_BE_A_SLIP
            if before is not None:
                votes.count(tables, [features], before, -1)
            elif calibrating and typical:
                self.calibrator.record(int(spam), row)
                self._uncalibrated += 1
                sampled_spam += [features] * spam
            self.counted[taught.message] = spam
            self.doubts.pop(taught.message, None)
            if calibrating and (wrong := sigmoid(-score if spam else score)) > _WORTH_A_LOOK:
                self.doubts[taught.message] = wrong
            added[spam].append(features)
            if votes.error(prior + margin, spam):
                to_weigh.append((features, spam, doubtful))
        self._record_padded(sampled_spam)
        for features, spam, doubtful in to_weigh:
            votes.adjust_weights(tables, features, spam, prior, gently=doubtful)
        votes.count(tables, added[False], False, +1)
        votes.count(tables, added[True], True, +1)
        self._padding.extend(added[False])

    def _prior(self) -> float:
        """Keeps common tokens from soaking up a lopsided class ratio. That of corrections means nothing."""
        ham, spam = (self.tables.messages + 1).tolist()
        return math.log(spam / ham) * max(0.0, 1 - self.calibrator.corrections / (ham + spam))

    def _shared_label(self, taught: TaughtMessage, before: bool | None, score: float) -> bool | None:
        trained = self.tables.messages.min() >= MINIMUM_OF_EACH
        for lesson in taught.lessons:
            surprise = sigmoid(-score if lesson.spam else score) if trained else 0.0
            if lesson.spam == before or self.allowances.admit(lesson, surprise, len(self.counted)):
                return lesson.spam
        return None

    def _record_padded(self, spam: list[Features]) -> None:
        copies = []
        for features in spam if self._padding else ():
            if self._random.random() < calibration.PADDED_SHARE:
                ham = [self._padding[index] for index in self._random.integers(len(self._padding), size=8)]
                copies.append(padded(features, ham, self._random))
        for row in votes.gather(self.tables, copies) if copies else ():
            self.calibrator.record(calibration.PADDED, row)

    def _calibrate(self, steps: int) -> None:
        self.tables.calibration[:] = self.calibrator.fit(self.tables.calibration, steps)
        self._uncalibrated = 0

    def _learn_personal(self, lesson: Lesson, features: Features) -> None:
        tables, user, sign = self.tables, personal.user_key(lesson.owner), 1 if lesson.spam else -1
        score = float(calibration.log_odds(tables.calibration, votes.gather(tables, [features]))[0])
        if lesson.owner != OPERATOR:
            personal.register(tables, user)
            shift = personal.shift(tables, user, features)
            # A correction always leaves a mark, because others may pull the shared model away later.
            doubt = (
                -sign * (score + shift),
                -sign * shift if lesson.authority == Authority.CORRECTION else -math.inf,
            )
            if max(doubt) > -_PERSONAL_MARGIN:
                personal.adjust(tables, user, features, sign * (2 * _PERSONAL_MARGIN + max(doubt)))
        if not lesson.authority.is_deliberate:
            return
        overruled = pins.verdict(tables, user, features) not in (None, lesson.spam)
        if overruled or (lesson.authority == Authority.CORRECTION and sign * score < _PIN_MARGIN):
            site_wide = self.allowances.speaks_for_site(lesson.owner)
            pins.add(tables, personal.EVERYONE if site_wide else user, features, lesson.spam)


def _is_personal(lesson: Lesson) -> bool:
    return lesson.authority == Authority.CORRECTION or (
        lesson.owner != OPERATOR and lesson.authority != Authority.ECHO
    )


def _spread(taught_messages: list[TaughtMessage]) -> list[TaughtMessage]:
    """Each owner's ham and spam, shuffled by identity, at even intervals through the whole."""
    groups = defaultdict(list)
    for taught in sorted(taught_messages, key=lambda taught: taught.identity):
        groups[taught.lessons[0][:2]].append(taught)
    ordered = [taught for group in groups.values() for taught in group]
    places = [(np.arange(len(group)) + 0.5) / len(group) for group in groups.values()]
    return [ordered[index] for index in np.concatenate([[], *places]).argsort(kind="stable")]


def _personal_lessons(taught_messages: Sequence[TaughtMessage]) -> list[TaughtMessage]:
    """Each owner's strongest and latest lessons, one to a message, weakest first."""
    by_owner = defaultdict(list)
    for taught in taught_messages:
        for lesson in filter(_is_personal, taught.lessons):
            by_owner[lesson.owner].append(taught.by(lesson))
    chosen = []
    for own in by_owner.values():
        chosen += sorted(own, key=lambda taught: taught.lessons[0].rank)[-_PERSONAL_LESSONS:]
    return sorted(chosen, key=lambda taught: taught.lessons[0].rank)
