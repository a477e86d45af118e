"""The textbook multinomial and Bernoulli likelihoods, over a table of counts.

The library's classifiers index the table by vocabulary and the daemon by hash slot. Either way the
vocabulary, for smoothing, is the columns that are occupied.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.integer]


class Likelihoods:
    """Log-likelihoods per class. Make a new one when the counts change."""

    def __init__(self, documents: Counts, containing: Counts, occurrences: Counts, alpha: float) -> None:
        """Per class: documents; per class and word: documents with it, and its occurrences."""
        self._documents = documents.astype(np.float64)
        self._containing = containing
        self._occurrences = occurrences
        self._alpha = alpha

    def multinomial(self, words: Counts, *, tfidf: bool = False) -> Floats:
        """A column per word: the log-probability of one occurrence. Unknown words give 0."""
        seen = self._occurrences[:, words]
        weight = self._idf(words) if tfidf else 1.0
        totals = self._weighted_totals if tfidf else self._totals
        smoothed = totals[:, None] + self._alpha * max(1, len(self._vocabulary))
        terms: Floats = np.log((seen * weight + self._alpha) / smoothed) * weight * seen.any(axis=0)
        return terms

    def bernoulli(self, words: Counts) -> Floats:
        """A column per word: what its presence adds to `all_absent`. Unknown words give 0."""
        seen = self._containing[:, words]
        odds = (seen + self._alpha) / (self._documents[:, None] - seen + self._alpha)
        terms: Floats = np.log(odds) * seen.any(axis=0)
        return terms

    @cached_property
    def all_absent(self) -> Floats:
        documents = self._documents[:, None]
        without = documents - self._containing.take(self._vocabulary, axis=1)
        total: Floats = np.log((without + self._alpha) / (documents + 2 * self._alpha)).sum(axis=1)
        return total

    @cached_property
    def _vocabulary(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.bitwise_or.reduce(self._occurrences) != 0)

    @cached_property
    def _totals(self) -> Floats:
        totals: Floats = self._occurrences.take(self._vocabulary, axis=1).sum(axis=1, dtype=np.float64)
        return totals

    @cached_property
    def _weighted_totals(self) -> Floats:
        return self._occurrences.take(self._vocabulary, axis=1) @ self._idf(self._vocabulary)

    def _idf(self, words: Counts) -> Floats:
        containing = self._containing.take(words, axis=1).sum(axis=0)
        idf: Floats = np.log((1 + self._documents.sum()) / (1 + containing)) + 1
        return idf
