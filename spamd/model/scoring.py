"""Log-odds from the tables, for each model kind, and the same log-odds broken into shares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.hashing import HASH_BITS, Keys
from spamd.model import calibration, personal, votes
from spamd.model import tables as column
from spamd.model.counts import Counts, Floats, Likelihoods
from spamd.model.tables import HAM, SPAM, WEIGHT, Tables

PRIOR = "prior"


class Breakdown(NamedTuple):
    shares: dict[str, float]  # they add up to the log-odds
    keys: Keys
    contributions: Floats  # per key
    counts: Counts  # per key, in ham and in spam


class Calibrated:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def log_odds(self, messages: Sequence[Features]) -> list[float]:
        scores = calibration.log_odds(self._tables.calibration, votes.gather(self._tables, messages))
        return list(scores.tolist())

    def personal_shift(self, user: int, message: Features) -> float:
        return personal.shift(self._tables, user, message) if user != personal.EVERYONE else 0.0

    def breakdown(self, message: Features) -> Breakdown:
        tables, weights = self._tables, self._tables.calibration[0]
        rows, fields, sizes = (
            votes.lookup(tables, message.keys),
            message.keys >> HASH_BITS,
            np.diff(message.bounds),
        )
        per_vote = weights[: len(Field)] / (sizes + votes.NEUTRAL_TOKENS)
        per_margin = np.where(votes.IS_TEXT, weights[column.TEXT_MARGIN], weights[column.OTHER_MARGIN])
        per_margin /= np.sqrt(np.maximum(sizes, 1))
        contributions = (
            votes.log_ratios(tables, rows) * per_vote[fields] + rows[:, WEIGHT] * per_margin[fields]
        )
        shares = {PRIOR: float(weights[column.BIAS]), **_by_field(message.keys, contributions)}
        shares["signs of padding"] = self.log_odds([message])[0] - sum(shares.values())
        return Breakdown(shares, message.keys, contributions, rows[:, [HAM, SPAM]].astype(np.int64))


class Textbook:
    """Multinomial or Bernoulli over the words of every field, exactly as in the books."""

    def __init__(self, tables: Tables, *, bernoulli: bool, alpha: float, tfidf: bool) -> None:
        self._tables = tables
        self._bernoulli, self._alpha, self._tfidf = bernoulli, alpha, tfidf
        self._cached: tuple[int, Likelihoods] | None = None

    def log_odds(self, messages: Sequence[Features]) -> list[float]:
        return [self._baseline() + float(self._terms(message)[1].sum()) for message in messages]

    def personal_shift(self, user: int, message: Features) -> float:
        return 0.0

    def breakdown(self, message: Features) -> Breakdown:
        keys, terms = self._terms(message)
        shares = {PRIOR + " and absent words" * self._bernoulli: self._baseline(), **_by_field(keys, terms)}
        distinct, inverse = np.unique(keys, return_inverse=True)
        counts = self._tables.containing[:, votes.word_slots(self._tables, distinct)].T
        return Breakdown(shares, distinct, np.bincount(inverse, terms).astype(np.float64), counts)

    def _likelihoods(self) -> Likelihoods:
        tables = self._tables
        if self._cached is None or self._cached[0] != tables.revision[0]:
            self._cached = (
                int(tables.revision[0]),
                Likelihoods(tables.messages, tables.containing, tables.occurrences, self._alpha),
            )
        return self._cached[1]

    def _baseline(self) -> float:
        ham, spam = np.log(np.maximum(self._tables.messages, 1))
        absent = self._likelihoods().all_absent if self._bernoulli else np.zeros(2)
        return float(spam - ham + absent[SPAM] - absent[HAM])

    def _terms(self, message: Features) -> tuple[Keys, Floats]:
        keys, slots = message.words, votes.word_slots(self._tables, message.words)
        if self._bernoulli:
            slots, first = np.unique(slots, return_index=True)
            keys, terms = keys[first], self._likelihoods().bernoulli(slots)
        else:
            terms = self._likelihoods().multinomial(slots, tfidf=self._tfidf)
        return keys, terms[SPAM] - terms[HAM]


def _by_field(keys: Keys, contributions: Floats) -> dict[str, float]:
    fields = keys >> HASH_BITS
    sums = np.bincount(fields, contributions, len(Field))
    return {Field(field).label: float(sums[field]) for field in np.unique(fields).tolist()}
