"""How good a run of scores is. `spam` holds the true labels, and has both kinds."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.evaluation.replay import Scores
from spamd.model import logistic
from spamd.model.counts import Floats

Labels = NDArray[np.bool_]

BINS = 10

_Z_95 = 1.96


class Measures(NamedTuple):
    """The fields are the keys of `spamd evaluate --json`."""

    kind: str
    ham: int
    spam: int
    one_minus_roca_percent: float
    one_minus_roca_interval: tuple[float, float]
    spam_missed_percent_at_ham_lost: dict[str, float]
    ham_lost: int
    ham_unsure: int
    spam_missed: int
    spam_unsure: int
    untrained: int
    log_loss: float
    calibration_error: float


def measure(scores: Scores) -> Measures:
    kind, spam, log_odds, verdicts = scores
    area, low, high = one_minus_roca(spam, log_odds)
    return Measures(
        kind=kind,
        ham=int((~spam).sum()),
        spam=int(spam.sum()),
        one_minus_roca_percent=100 * area,
        one_minus_roca_interval=(100 * low, 100 * high),
        spam_missed_percent_at_ham_lost={
            f"{rate:.1%}": 100 * missed_at(spam, log_odds, rate) for rate in (0.001, 0.01)
        },
        ham_lost=int((verdicts[~spam] == "spam").sum()),
        ham_unsure=int((verdicts[~spam] == "unsure").sum()),
        spam_missed=int(np.isin(verdicts[spam], ("ham", "unsure")).sum()),
        spam_unsure=int((verdicts[spam] == "unsure").sum()),
        untrained=int((verdicts == "untrained").sum()),
        # The mean of -log of the probability that was given to the true label.
        log_loss=float(np.logaddexp(0, np.where(spam, -log_odds, log_odds)).mean()),
        calibration_error=calibration_error(spam, log_odds),
    )


def one_minus_roca(spam: Labels, log_odds: Floats) -> tuple[float, float, float]:
    """The share of ham-spam pairs in the wrong order, and DeLong's 95% interval for it."""
    hams, spams = np.sort(log_odds[~spam]), np.sort(log_odds[spam])
    # For each message, the share of the other class that it is ranked wrongly against.
    per_ham, per_spam = _share_below(spams, hams), 1 - _share_below(hams, spams)
    area = float(per_ham.mean())
    if not 0 < area < 1:
        return area, area, area
    error = math.sqrt(per_ham.var() / max(1, len(hams) - 1) + per_spam.var() / max(1, len(spams) - 1))
    # On the logit scale, so that the interval stays above zero.
    odds, factor = area / (1 - area), math.exp(_Z_95 * error / (area * (1 - area)))
    return area, odds / (factor + odds), odds * factor / (1 + odds * factor)


def _share_below(ordered: Floats, values: Floats) -> Floats:
    """Ties count half."""
    below, not_above = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below + not_above) / (2 * len(ordered))


def highest_ham_kept(spam: Labels, log_odds: Floats, ham_lost: float) -> float:
    """Flagging only what scores above this loses at most that share of ham."""
    hams = np.sort(log_odds[~spam])[::-1]
    return float(hams[min(int(ham_lost * len(hams) + 1e-9), len(hams) - 1)])


def missed_at(spam: Labels, log_odds: Floats, ham_lost: float) -> float:
    return float((log_odds[spam] <= highest_ham_kept(spam, log_odds, ham_lost)).mean())


def reliability(spam: Labels, log_odds: Floats) -> tuple[Floats, Floats, Floats]:
    """Per bin of probability: messages, the spam predicted among them, and the spam found."""
    probabilities = logistic.probabilities(log_odds)
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    sizes, predicted, found = (
        np.bincount(bins, values, BINS).astype(float) for values in (None, probabilities, spam)
    )
    return sizes, predicted, found


def calibration_error(spam: Labels, log_odds: Floats) -> float:
    """The mean gap between probability and outcome, over the bins."""
    _, predicted, found = reliability(spam, log_odds)
    return float(np.abs(predicted - found).sum() / len(spam))
