"""Turns evidence into honest log-odds.

Two small logistic models are fitted to evidence that was gathered before each message was learned:
spam against ham, and spam padded with innocent words against ham. A message can be spam in either
way, so their odds add. Keeping them apart costs clean mail far less than mixing the two.
"""

import numpy as np

from spamd.evidence.fields import Field
from spamd.model import tables as column
from spamd.model.counts import Floats
from spamd.model.tables import EVIDENCE

HAM, SPAM, PADDED, _CORRECTIONS = range(4)
PADDED_SHARE = 0.25  # of spam gets a padded copy

_REMEMBERED = 4096
_ASSUMED_PADDED = 0.12
_MOST_CORRECTIONS = 0.1
_DOUBT = 4
# The share of spam among lessons says more about what was trained than about what will arrive.
_SPAM_SHARE = 0.25, 0.67


def _belief(votes: float, margins: float, bias: float, passages: float) -> Floats:
    values = np.full(EVIDENCE, float(passages))
    values[: len(Field)] = votes
    values[[column.TEXT_MARGIN, column.OTHER_MARGIN]] = margins
    values[column.BIAS] = bias
    return values


_START = np.array([_belief(0.3, 0.8, 0, 0), _belief(0.15, 0.5, -6, 0)])
# Until there is evidence, what a message says counts most.
_START[0, [Field.PAIRS, Field.WORDS]] = 1
# The first model's weights may also all grow or shrink together.
_PRECISION = [
    np.linalg.inv(np.diag(_belief(1, 0.2, 1, 1e-4) ** 2) + 0.25 * np.outer(_START[0], _START[0])),
    np.diag(_belief(1, 0.5, 2, 1) ** -2),
]


def log_odds(weights: Floats, evidence: Floats) -> Floats:
    both = evidence @ weights.T
    # Most mail is not padded, so a faint suspicion of padding must not add up over all the ham.
    padded = np.minimum(both[:, 1], _DOUBT * both[:, 1])
    total: Floats = np.logaddexp(both[:, 0], padded)
    return total


class Calibrator:
    def __init__(self) -> None:
        self.samples = np.zeros((3, _REMEMBERED, EVIDENCE), np.float32)
        self.seen = np.zeros(4, np.int64)

    @staticmethod
    def start() -> Floats:
        return _START.copy()

    @property
    def corrections(self) -> int:
        return int(self.seen[_CORRECTIONS])

    def is_typical(self, *, is_correction: bool) -> bool:
        """Counts a lesson. Corrections are mistakes by selection: a fair sample only among other mail."""
        self.seen[_CORRECTIONS] += is_correction
        return not is_correction or self.seen[_CORRECTIONS] <= _MOST_CORRECTIONS * self.seen[:PADDED].sum()

    def record(self, kind: int, evidence: Floats) -> None:
        self.samples[kind, self.seen[kind] % _REMEMBERED] = evidence
        self.seen[kind] += 1

    def fit(self, weights: Floats, steps: int) -> Floats:
        """Newton steps from `weights`."""
        ham, spam, padded = (self.samples[kind, : self.seen[kind]].astype(np.float64) for kind in range(3))
        share = float(np.clip((self.seen[SPAM] + 1) / (self.seen[:PADDED].sum() + 2), *_SPAM_SHARE))
        total = len(ham) + len(spam)
        fitted = weights.copy()
        for model, (positives, mass) in enumerate([(spam, share), (padded, share * _ASSUMED_PADDED)]):
            if len(ham) and len(positives):
                sizes = [len(ham), len(positives)]
                importance = np.repeat([total * (1 - share) / sizes[0], total * mass / sizes[1]], sizes)
                samples, labels = np.concatenate((ham, positives)), np.repeat([0.0, 1.0], sizes)
                fitted[model] = _newton(model, samples, labels, importance, fitted[model], steps)
        return fitted


def _newton(
    model: int, samples: Floats, labels: Floats, importance: Floats, weights: Floats, steps: int
) -> Floats:
    precision, start = _PRECISION[model], _START[model]

    def loss(candidate: Floats) -> float:
        misfit = np.logaddexp(0, (samples @ candidate) * (1 - 2 * labels))
        return float(importance @ misfit + (candidate - start) @ precision @ (candidate - start) / 2)

    current = loss(weights)
    for _ in range(steps):
        predicted = 0.5 + 0.5 * np.tanh(samples @ weights / 2)
        gradient = samples.T @ (importance * (predicted - labels)) + precision @ (weights - start)
        curvature = (samples.T * (importance * predicted * (1 - predicted))) @ samples + precision
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-3:
            break
        while (improved := loss(weights - step)) > current:  # a full step can overshoot
            step /= 2
        weights, current = weights - step, improved
    return weights
