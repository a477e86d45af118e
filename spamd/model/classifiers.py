"""The four textbook Naive Bayes classifiers, for any labels. All learn and unlearn incrementally."""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, islice
from typing import Generic, TypeVar

import numpy as np

from spamd.model.counts import Floats, Likelihoods

Sample = TypeVar("Sample")
Tokens = Sequence[str]

_CHUNK = 50_000


class _NaiveBayes(ABC, Generic[Sample]):
    def __init__(self) -> None:
        self._sizes: Counter[Hashable] = Counter()

    def learn(self, sample: Sample, label: Hashable) -> None:
        self.learn_many([sample], [label])

    def learn_many(self, samples: Iterable[Sample], labels: Iterable[Hashable]) -> None:
        labelled = zip(samples, labels, strict=True)
        while True:
            groups = defaultdict(list)
            for sample, label in islice(labelled, _CHUNK):
                groups[label].append(sample)
            if not groups:
                return
            for label, group in groups.items():
                self._count(group, label, +1)
                self._sizes[label] += len(group)

    def unlearn(self, sample: Sample, label: Hashable) -> None:
        """Raises ValueError, and changes nothing, if the counts show it was never learned."""
        if not self._sizes[label]:
            raise ValueError(f"nothing was learned as {label!r}")
        self._count([sample], label, -1)
        self._sizes -= Counter([label])

    def joint_log_likelihood(self, sample: Sample) -> dict[Hashable, float]:
        """log P(label) + log P(sample | label), for each label."""
        if not self._sizes:
            raise ValueError("nothing has been learned yet")
        total = self._sizes.total()
        return {
            label: math.log(self._sizes[label] / total) + likelihood
            for label, likelihood in self._log_likelihoods(sample).items()
        }

    def predict_proba(self, sample: Sample) -> dict[Hashable, float]:
        joints = self.joint_log_likelihood(sample)
        total = np.logaddexp.reduce(list(joints.values()))
        if total == -math.inf:
            raise ValueError("no label has been seen with these values; use alpha > 0")
        return {label: math.exp(joint - total) for label, joint in joints.items()}

    def predict(self, sample: Sample) -> Hashable:
        probabilities = self.predict_proba(sample)
        return max(probabilities, key=probabilities.__getitem__)

    @abstractmethod
    def _count(self, samples: list[Sample], label: Hashable, sign: int) -> None: ...

    @abstractmethod
    def _log_likelihoods(self, sample: Sample) -> dict[Hashable, float]: ...


class _TokenModel(_NaiveBayes[Tokens]):
    def __init__(self, alpha: float, *, counts_documents: bool, counts_repeats: bool) -> None:
        if not alpha > 0:
            raise ValueError("alpha must be above 0: one unseen word would rule out every label")
        super().__init__()
        self._alpha = alpha
        self._counts_documents, self._counts_repeats = counts_documents, counts_repeats
        self._rows: dict[Hashable, int] = {}
        self._columns: dict[str, int] = {}
        self._table = np.zeros((2, 0, 0), np.int64)  # documents containing, and occurrences
        self._likelihoods: Likelihoods | None = None

    def _count(self, samples: list[Tokens], label: Hashable, sign: int) -> None:
        if str in set(map(type, samples)):
            raise TypeError("a sample is a sequence of tokens, not a string")
        occurrences = Counter(chain.from_iterable(samples if self._counts_repeats else map(set, samples)))
        both = self._counts_documents and self._counts_repeats
        containing = Counter(chain.from_iterable(map(set, samples))) if both else occurrences
        row = self._rows.setdefault(label, len(self._rows))
        columns = [self._columns.setdefault(token, len(self._columns)) for token in occurrences]
        _, height, width = self._table.shape
        if row >= height or len(self._columns) > width:
            more = 2 * len(self._columns) - width if len(self._columns) > width else 0
            self._table = np.pad(self._table, [(0, 0), (0, len(self._rows) - height), (0, more)])
        change = np.array(
            [list(map(containing.__getitem__, occurrences)), list(occurrences.values())], np.int64
        )
        updated = self._table[:, row, columns] + sign * change
        if (updated < 0).any():
            raise ValueError(f"this sample was not learned as {label!r}")
        self._table[:, row, columns] = updated
        self._likelihoods = None

    def _log_likelihoods(self, sample: Tokens) -> dict[Hashable, float]:
        if isinstance(sample, str):
            raise TypeError("a sample is a sequence of tokens, not a string")
        if self._likelihoods is None:
            sizes = np.array([self._sizes[label] for label in self._rows])
            self._likelihoods = Likelihoods(sizes, self._table[0], self._table[1], self._alpha)
        known = [self._columns[token] for token in sample if token in self._columns]
        sums = self._sum(self._likelihoods, known)
        return {label: float(sums[self._rows[label]]) for label in self._sizes}

    @abstractmethod
    def _sum(self, likelihoods: Likelihoods, words: list[int]) -> Floats: ...


class MultinomialNB(_TokenModel):
    """Token counts, or with `tfidf` counts times smoothed IDF, without length normalisation."""

    def __init__(self, alpha: float = 1.0, *, tfidf: bool = False) -> None:
        super().__init__(alpha, counts_documents=tfidf, counts_repeats=True)
        self._tfidf = tfidf

    def _sum(self, likelihoods: Likelihoods, words: list[int]) -> Floats:
        sums: Floats = likelihoods.multinomial(np.array(words, np.intp), tfidf=self._tfidf).sum(axis=1)
        return sums


class BernoulliNB(_TokenModel):
    """Token presence. A known token that is absent is evidence too."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(alpha, counts_documents=True, counts_repeats=False)

    def _sum(self, likelihoods: Likelihoods, words: list[int]) -> Floats:
        present = likelihoods.bernoulli(np.unique(np.array(words, np.intp)))
        sums: Floats = likelihoods.all_absent + present.sum(axis=1)
        return sums


class CategoricalNB(_NaiveBayes[Sequence[Hashable]]):
    """One value per trait. A value that was never learned is no evidence."""

    def __init__(self, alpha: float = 1.0) -> None:
        if not alpha >= 0:
            raise ValueError("alpha must not be negative")
        super().__init__()
        self._alpha = alpha
        self._traits: list[dict[Hashable, Counter[Hashable]]] = []

    def _count(self, samples: list[Sequence[Hashable]], label: Hashable, sign: int) -> None:
        self._traits = self._traits or [{} for _ in samples[0]]
        cells = [cell for sample in samples for cell in zip(self._traits, sample, strict=True)]
        if sign < 0 and not all(label in trait.get(value, ()) for trait, value in cells):
            raise ValueError(f"this sample was not learned as {label!r}")
        for trait, value in cells:
            trait[value] = trait.get(value, Counter()) + Counter({label: sign})
            if not trait[value]:
                del trait[value]

    def _log_likelihoods(self, sample: Sequence[Hashable]) -> dict[Hashable, float]:
        sizes = np.array(list(self._sizes.values()))
        sums = np.zeros(len(sizes))
        for trait, value in zip(self._traits, sample, strict=True):
            if value in trait:
                seen = np.array([trait[value][label] for label in self._sizes])
                with np.errstate(divide="ignore"):
                    sums += np.log((seen + self._alpha) / (sizes + self._alpha * len(trait)))
        return dict(zip(self._sizes, sums.tolist(), strict=True))


class GaussianNB(_NaiveBayes[Sequence[float]]):
    """Numeric traits. `var_smoothing` times the largest variance is added to every variance."""

    def __init__(self, var_smoothing: float = 1e-9) -> None:
        if not var_smoothing > 0:
            raise ValueError("var_smoothing must be above 0")
        super().__init__()
        self._var_smoothing = var_smoothing
        self._moments: dict[Hashable, tuple[Floats, Floats]] = {}  # mean, summed squared deviation

    def _count(self, samples: list[Sequence[float]], label: Hashable, sign: int) -> None:
        values = np.array(samples, np.float64)
        if not np.isfinite(values).all():
            raise ValueError("traits must be finite numbers")
        before, change = self._sizes[label], sign * len(values)
        if before + change == 0:
            del self._moments[label]
            return
        mean, squares = self._moments.get(label, (np.zeros(values.shape[1]),) * 2)
        shift, share = values.mean(axis=0) - mean, change / (before + change)
        squares = squares + change * values.var(axis=0) + shift**2 * before * share
        self._moments[label] = mean + shift * share, np.maximum(squares, 0)

    def _log_likelihoods(self, sample: Sequence[float]) -> dict[Hashable, float]:
        sizes = np.array(list(self._sizes.values()))[:, None]
        means, squares = map(np.array, zip(*map(self._moments.__getitem__, self._sizes), strict=True))
        centre = (sizes * means).sum(axis=0) / sizes.sum()
        overall = (squares + sizes * (means - centre) ** 2).sum(axis=0) / sizes.sum()
        variances = squares / sizes + self._var_smoothing * (overall.max() or 1.0)
        terms = np.log(2 * np.pi * variances) + (np.array(sample) - means) ** 2 / variances
        return dict(zip(self._sizes, (-0.5 * terms.sum(axis=1)).tolist(), strict=True))
