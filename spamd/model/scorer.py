"""The model as the pipeline sees it: features in, an assessment for each user out."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spamd.evidence import signs
from spamd.evidence.features import Features
from spamd.model import personal, pins
from spamd.model.scoring import Breakdown, Calibrated, Textbook
from spamd.model.tables import Tables
from spamd.model.trainer import MINIMUM_OF_EACH


class Assessment(NamedTuple):
    """What the model makes of one message for one user. Policy turns it into an action."""

    log_odds: float  # for this user; even an untrained model gives them, for ranking
    shared_log_odds: float  # without this user's personal layer
    trained: bool
    pinned: bool | None = None  # whether a correction of a near copy said spam, if there was one
    signs_log_odds: float = -math.inf  # from its signs alone, which need no training


class Scorer:
    def __init__(self, tables: Tables, *, kind: str, alpha: float, tfidf: bool) -> None:
        self.tables = tables
        self._model = (
            Calibrated(tables)
            if kind == "calibrated"
            else Textbook(tables, bernoulli=kind == "bernoulli", alpha=alpha, tfidf=tfidf)
        )

    def user(self, names: Iterable[str]) -> int:
        """The first of these names that has a personal layer, or else everyone."""
        known = (key for key in map(personal.user_key, names) if personal.is_known(self.tables, key))
        return next(known, personal.EVERYONE)

    def assess(self, jobs: Sequence[tuple[Features, Iterable[int]]]) -> list[dict[int, Assessment]]:
        """For each message, an assessment by user. Several messages at once cost less each."""
        if not jobs:
            return []
        trained = min(self.tables.messages.tolist()) >= MINIMUM_OF_EACH
        shared_scores = self._model.log_odds([features for features, _ in jobs])
        return [
            {user: self._for_user(user, features, shared, trained) for user in users}
            for (features, users), shared in zip(jobs, shared_scores, strict=True)
        ]

    def breakdown(self, features: Features, user: int) -> Breakdown:
        """Its shares add up to the user's log-odds."""
        found = self._model.breakdown(features)
        if shift := self._model.personal_shift(user, features):
            found.shares["personal model"] = shift
        return found

    def _for_user(self, user: int, features: Features, shared: float, trained: bool) -> Assessment:
        pinned = pins.verdict(self.tables, user, features) if isinstance(self._model, Calibrated) else None
        log_odds = shared + self._model.personal_shift(user, features)
        return Assessment(log_odds, shared, trained, pinned, signs.day_one_log_odds(features.signs))
