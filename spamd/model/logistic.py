"""Logistic regression with a prior on the weights, for labels of which some are wrong."""

import math
from typing import NamedTuple

import numpy as np

from spamd.model.counts import Floats

_CONVERGED = 1e-2  # the gain, in log-likelihood, below which a step is not taken
_HALVINGS = 20
_TINY = 1e-12


class Flips(NamedTuple):
    """The shares of ham and of spam that are given the other label."""

    ham: float
    spam: float

    def evidence(self, spam: bool) -> float:
        """What a label adds to the log-odds that its message is spam."""
        if spam:
            return math.log((1 - self.spam) / self.ham)
        return math.log(self.spam / (1 - self.ham))


NO_FLIPS = Flips(_TINY, _TINY)


class Prior(NamedTuple):
    mean: Floats
    precision: Floats  # the inverse of the covariance matrix


class Samples(NamedTuple):
    values: Floats  # a row for each
    labels: Floats  # 1 for spam
    importance: Floats  # how many lessons each stands for


def probabilities(log_odds: Floats) -> Floats:
    found: Floats = 0.5 + 0.5 * np.tanh(log_odds / 2)
    return found


def really_spam(log_odds: Floats, labels: Floats, flips: Flips) -> Floats:
    """The chance that each message is spam, given both its score and its label."""
    return probabilities(log_odds + np.where(labels, flips.evidence(True), flips.evidence(False)))


def improve(weights: Floats, samples: Samples, prior: Prior, flips: Flips) -> Floats | None:
    """One step of Fisher's scoring method. None if there is nothing left to gain.

    The weights give the chance that a message is spam. That it is labelled so is a different chance,
    which never comes closer to 0 or 1 than the flips allow, so a confident score with the other label
    costs little and does not drag the weights.
    """
    values, labels, importance = samples
    kept = 1 - flips.ham - flips.spam

    def loss(candidate: Floats) -> float:
        labelled_spam = flips.ham + kept * probabilities(values @ candidate)
        likelihoods = np.where(labels, labelled_spam, 1 - labelled_spam)
        strayed = candidate - prior.mean
        return float(strayed @ prior.precision @ strayed / 2 - importance @ np.log(likelihoods))

    log_odds = values @ weights
    predicted = probabilities(log_odds)
    errors = predicted - really_spam(log_odds, labels, flips)
    gradient = values.T @ (importance * errors) + prior.precision @ (weights - prior.mean)
    labelled_spam = flips.ham + kept * predicted
    information = (kept * predicted * (1 - predicted)) ** 2 / (labelled_spam * (1 - labelled_spam))
    scaled = values * np.sqrt(importance * information)[:, None]
    step = np.linalg.solve(scaled.T @ scaled + prior.precision, gradient)
    if gradient @ step < _CONVERGED:
        return None
    current = loss(weights)
    for _ in range(_HALVINGS):  # a full step can overshoot
        if loss(weights - step) < current:
            return weights - step
        step /= 2
    return None
