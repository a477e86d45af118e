"""The daemon's second look, on a model in memory. When it would ask the operator, nobody answers."""

from collections import Counter
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.featurized import CONFIG
from spamd.admin.sweep import USUAL_DAYS, daily_limit
from spamd.config.values import DAY
from spamd.evaluation.memory_model import Arrival
from spamd.model.lessons import user_key
from spamd.model.scoring import log_odds_without
from spamd.policy import second_look
from spamd.policy.decision import Decision
from spamd.policy.second_look import REPORTS_WITHIN, Place, Report, Reports, UnreadCopy
from spamd.store.unread import UNREAD_SECONDS


class Delivery(NamedTuple):
    identity: bytes
    arrival: Arrival
    decision: Decision
    time: float


class Event(NamedTuple):
    """A lesson as the ledger would have it."""

    message: bytes
    spam: bool
    owner: str
    authority: int
    time: float
    taught_by: str = ""


class Sweeper:
    def __init__(self, model, features_of):
        self._model, self._features_of = model, features_of
        self._watched = {}  # deliveries, by whatever the caller knows a copy by
        self._reports = {}  # by event, oldest first
        self._has_news = False
        self._move_times = []

    def watch(self, key, identity, arrival, decision, now):
        self._watched[key] = Delivery(identity, arrival, decision, now)

    def deliver(self, examples, user, now):
        """Judge the examples for this user, and watch each by its identity."""
        arrivals = [Arrival(example.features, user) for example in examples]
        judgements = self._model.judge(arrivals)
        for example, arrival, (_, decision) in zip(examples, arrivals, judgements, strict=True):
            self.watch(example.identity, example.identity, arrival, decision, now)

    def hear(self, teachings, now):
        """Take note of what the model has just been taught."""
        for teaching in teachings:
            event, self._has_news = Event(*teaching, now), True
            self._reports[event] = Report.of(event, self._features_of(teaching.identity))

    def sweep(self, now, is_untouched):
        """Return the move of each copy that is to move, by its key."""
        if not self._has_news:
            return {}
        self._has_news = False
        self._watched = {
            key: delivery
            for key, delivery in self._watched.items()
            if now - delivery.time <= UNREAD_SECONDS and is_untouched(key)
        }
        reports, moves = self._current_reports(now), {}
        judgements = self._model.judge([delivery.arrival for delivery in self._watched.values()])
        for (key, delivery), (_, decision) in zip(self._watched.items(), judgements, strict=True):
            if move := second_look.reconsider(self._copy(delivery), decision, CONFIG.thresholds, reports):
                moves[key] = move
        is_within_limit = len(moves) <= self._moves_allowed(now)
        for key in moves:
            del self._watched[key]
        if not is_within_limit:
            return {}
        self._move_times += [now] * len(moves)
        return moves

    def _current_reports(self, now):
        self._reports = {
            event: report for event, report in self._reports.items() if now - event.time <= REPORTS_WITHIN
        }
        return Reports(self._reports[event] for event in second_look.latest_reports(reversed(self._reports)))

    def _moves_allowed(self, now):
        by_days_ago = Counter(int((now - time) // DAY) for time in self._move_times)
        usual = median(by_days_ago[days] for days in range(1, 1 + USUAL_DAYS))
        return daily_limit(usual, unread=by_days_ago[0] + len(self._watched)) - by_days_ago[0]

    def _copy(self, delivery):
        identity, arrival, decision, arrived = delivery
        place = Place.JUNK if decision.verdict.is_spam else Place.INBOX
        tables = self._model.trainer.tables
        return UnreadCopy(
            place=place,
            users=[arrival.user],
            features=arrival.features,
            score_without=partial(log_odds_without, tables, arrival.features, user_key(arrival.user)),
            lessons=self._model.lessons(identity),
            arrived=arrived,
            arrival_probability=decision.model_probability,
            arrival_reason=decision.verdict.reason,
        )


class UnguardedSweeper(Sweeper):
    """Moves mail on its new score alone, to show what it costs that one user's word moves nothing."""

    def _current_reports(self, now):
        return self

    def backing(self, copy, thresholds, *, spam):
        return "its score has changed"
