"""The model kinds `multinomial` and `bernoulli`: textbook Naive Bayes on the daemon's tables."""

import numpy as np
from numpy.typing import NDArray

from spamd.evidence.features import Features
from spamd.evidence.tokens import Keys
from spamd.model.counts import Floats, Likelihoods
from spamd.model.tables import HAM, SPAM, Tables


class Textbook:
    """Multinomial or Bernoulli over the words of every field, exactly as in the books."""

    def __init__(self, tables: Tables, *, bernoulli: bool, alpha: float, tfidf: bool) -> None:
        self._tables = tables
        self.is_bernoulli, self._alpha, self._tfidf = bernoulli, alpha, tfidf
        self._cached: tuple[int, Likelihoods] | None = None

    def log_odds(self, message: Features) -> float:
        return self.baseline() + float(self.terms(message)[1].sum())

    def _likelihoods(self) -> Likelihoods:
        tables, revision = self._tables, self._tables.revision.item()
        if self._cached is None or self._cached[0] != revision:
            likelihoods = Likelihoods(tables.messages, tables.containing, tables.occurrences, self._alpha)
            self._cached = revision, likelihoods
        return self._cached[1]

    def baseline(self) -> float:
        """Return the log-odds of a message without words: the prior, and for Bernoulli what it lacks."""
        ham, spam = np.log(np.maximum(self._tables.messages, 1))
        absent = self._likelihoods().all_absent if self.is_bernoulli else np.zeros(2)
        return float(spam - ham + absent[SPAM] - absent[HAM])

    def terms(self, message: Features) -> tuple[Keys, Floats]:
        """Return the words that count, and what each adds to the log-odds."""
        keys, slots = message.words, _slots(self._tables, message.words)
        if self.is_bernoulli:
            slots, first = np.unique(slots, return_index=True)
            keys, terms = keys[first], self._likelihoods().bernoulli(slots)
        else:
            terms = self._likelihoods().multinomial(slots, tfidf=self._tfidf)
        return keys, terms[SPAM] - terms[HAM]

    def counts(self, keys: Keys) -> NDArray[np.int32]:
        """Return how many ham, and how many spam, had each of these words."""
        return self._tables.containing[:, _slots(self._tables, keys)]


def count(tables: Tables, message: Features, spam: bool, change: int) -> None:
    """Count a message's words, or with a `change` of -1 take them out."""
    slots = _slots(tables, message.words).astype(np.intp)  # or each indexing would convert them
    np.add.at(tables.occurrences[int(spam)], slots, np.int32(change))
    tables.containing[int(spam)][slots] += change  # a repeated index is added to only once
    tables.messages[int(spam)] += change
    tables.revision += 1


def _slots(tables: Tables, keys: Keys) -> Keys:
    return keys & np.uint32(tables.containing.shape[1] - 1)
