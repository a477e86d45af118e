"""Log-odds from the tables, for each model kind, and the same log-odds broken into shares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.evidence import signs
from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.hashing import HASH_BITS, Keys
from spamd.model import clues, sign_weights, updates, votes
from spamd.model.counts import Counts, Floats, Likelihoods
from spamd.model.restraint import Restraint
from spamd.model.tables import HAM, PLAIN, SPAM, Tables
from spamd.model.weighing import Weighing, weigh

# The names of shares, besides the fields' labels.
PRIOR = "prior"
SIGN = "sign "  # followed by its name
NEW_TOKENS = "new words and headers"
PADDING = "signs of padding"
UNFAMILIAR = "unfamiliar mail"
REPUTATION = "proven sender"
PERSONAL = "personal model"

_LABELS = [field.label for field in Field]


class Breakdown(NamedTuple):
    shares: dict[str, float]  # they add up to the log-odds
    keys: Keys
    contributions: NDArray[np.floating]  # per key
    counts: Counts  # per key, in ham and in spam


class Calibrated:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def weigh(self, messages: Sequence[Features]) -> list[Weighing]:
        return weigh(self._tables, messages, votes.gather(self._tables, messages))

    def breakdown(self, message: Features, weighing: Weighing) -> Breakdown:
        tables, restraint = self._tables, Restraint.of(self._tables)
        weights, rows = tables.calibration[PLAIN] / restraint.caution, votes.lookup(tables, message.keys)
        contributions = votes.contributions(tables, message, rows, weights)
        shares = {PRIOR: weights.item(clues.BIAS) + restraint.shift / restraint.caution}
        shares |= _by_field(message.keys, contributions)
        for name, shift in zip(message.signs, sign_weights.shifts(tables, message.signs), strict=True):
            shares[SIGN + name] = (
                signs.prior(name) * weights.item(clues.SIGN_PRIORS) + shift / restraint.caution
            )
        shares[NEW_TOKENS] = weighing.plain - sum(shares.values())
        shares[PADDING] = weighing.padding
        if weighing.unfamiliar:
            shares[UNFAMILIAR] = weighing.unfamiliar
        if weighing.reputation:
            shares[REPUTATION] = weighing.reputation
        return Breakdown(shares, message.keys, contributions, np.ceil(rows[:, : SPAM + 1]).astype(np.int64))


class Textbook:
    """Multinomial or Bernoulli over the words of every field, exactly as in the books."""

    def __init__(self, tables: Tables, *, bernoulli: bool, alpha: float, tfidf: bool) -> None:
        self._tables = tables
        self._bernoulli, self._alpha, self._tfidf = bernoulli, alpha, tfidf
        self._cached: tuple[int, Likelihoods] | None = None

    def log_odds(self, messages: Sequence[Features]) -> list[float]:
        return [self._baseline() + float(self._terms(message)[1].sum()) for message in messages]

    def weigh(self, messages: Sequence[Features]) -> list[Weighing]:
        return [Weighing(log_odds) for log_odds in self.log_odds(messages)]

    def breakdown(self, message: Features, weighing: Weighing) -> Breakdown:
        keys, terms = self._terms(message)
        name = f"{PRIOR} and absent words" if self._bernoulli else PRIOR
        shares = {name: self._baseline(), **_by_field(keys, terms)}
        distinct, inverse = np.unique(keys, return_inverse=True)
        counts = self._tables.containing[:, updates.word_slots(self._tables, distinct)].T
        return Breakdown(shares, distinct, np.bincount(inverse, terms).astype(np.float64), counts)

    def _likelihoods(self) -> Likelihoods:
        tables, revision = self._tables, self._tables.revision.item()
        if self._cached is None or self._cached[0] != revision:
            likelihoods = Likelihoods(tables.messages, tables.containing, tables.occurrences, self._alpha)
            self._cached = revision, likelihoods
        return self._cached[1]

    def _baseline(self) -> float:
        """The log-odds of a message without words: the classes' sizes, and for Bernoulli what it lacks."""
        ham, spam = np.log(np.maximum(self._tables.messages, 1))
        absent = self._likelihoods().all_absent if self._bernoulli else np.zeros(2)
        return float(spam - ham + absent[SPAM] - absent[HAM])

    def _terms(self, message: Features) -> tuple[Keys, Floats]:
        """The words that count, and what each adds to the log-odds."""
        keys, slots = message.words, updates.word_slots(self._tables, message.words)
        if self._bernoulli:
            slots, first = np.unique(slots, return_index=True)
            keys, terms = keys[first], self._likelihoods().bernoulli(slots)
        else:
            terms = self._likelihoods().multinomial(slots, tfidf=self._tfidf)
        return keys, terms[SPAM] - terms[HAM]


def _by_field(keys: Keys, contributions: NDArray[np.floating]) -> dict[str, float]:
    fields = (keys >> HASH_BITS).astype(np.intp)
    sums, sizes = np.bincount(fields, contributions).tolist(), np.bincount(fields).tolist()
    return {label: total for label, total, size in zip(_LABELS, sums, sizes, strict=False) if size}
